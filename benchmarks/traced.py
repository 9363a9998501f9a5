"""Run a daskclust command, and save what would limit a large cluster: traced.py OUT.json ARGS..."""

import json
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

START = time.perf_counter()

if __name__ == "__main__":
    from distributed.comm import tcp

    from daskclust.app.cli import program
    from daskclust.engine.progress import Reporter

    seen: Counter[str] = Counter()
    stage, to_frames, from_frames = Reporter.stage, tcp.to_frames, tcp.from_frames

    @contextmanager
    def timed_stage(self, label, tasks, cells):
        start = time.perf_counter()
        with stage(self, label, tasks, cells) as advance:
            yield advance
        seen.update(tasks=tasks, in_stages=time.perf_counter() - start)

    async def weighed_out(message, *rest, **options):
        frames = await to_frames(message, *rest, **options)
        if "update-graph" in str(
            [part.get("op") for part in message] if type(message) is list else ""
        ):
            seen.update(graph_mb=sum(memoryview(frame).nbytes for frame in frames) / 1e6)
        return frames

    async def weighed_in(frames, *rest, **options):
        message = await from_frames(frames, *rest, **options)
        # The scheduler, in this process too, passes results on undecoded.
        if options.get("deserialize") and type(message) is dict and "data" in message:
            seen.update(to_driver_mb=sum(memoryview(frame).nbytes for frame in frames) / 1e6)
        return message

    Reporter.stage, tcp.to_frames, tcp.from_frames = timed_stage, weighed_out, weighed_in
    target = Path(sys.argv.pop(1))
    try:
        program()
    except SystemExit as end:
        if end.code:
            raise
    seen["driver_alone"] = time.perf_counter() - START - seen.pop("in_stages")
    target.write_text(json.dumps(seen | Counter(driver_cpu=time.process_time())))
