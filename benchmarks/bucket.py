"""Commands with input, work store and output in a distant bucket, beside the same on a local disk.

The bucket is MinIO (`make test-servers` installs it) behind a loopback proxy that adds latency.
"""

import argparse
import asyncio
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import s3fs
from measure import DASKCLUST, WORK, measure, show
from scale import start_cluster

MINIO = Path(__file__).parents[1] / ".tools/bin/minio"
KEY, SECRET = "dummy-key", "not-a-real-secret-key"
COMMANDS = {
    "cluster": "cluster AT/in.zarr -o AT/clusters.zarr",
    "markers": "markers AT/in.zarr --groupby label --top 50 -o AT/markers.csv",
    "map": "map AT/in.zarr --reference AT/reference.npz -o AT/mapped.zarr",
    "convert": "convert AT/in.zarr -o AT/copy.zarr",
    "--scheduler": "cluster AT/in.zarr -o AT/scheduled.zarr --scheduler FILE",
}
seen: Counter[str] = Counter()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def proxy(port: int, target: int, delay: float) -> None:
    async def pipe(
        source: asyncio.StreamReader, sink: asyncio.StreamWriter, direction: str
    ) -> None:
        due: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(64)

        async def send() -> None:
            while (packet := await due.get())[1]:
                await asyncio.sleep(packet[0] - time.monotonic())
                sink.write(packet[1])
                await sink.drain()
            sink.close()

        sender = asyncio.create_task(send())
        while data := await source.read(2**20):
            seen.update(
                {direction: len(data) / 1e6, "requests": bool(re.match(rb"[A-Z]{3,6} /", data))}
            )
            await due.put((time.monotonic() + delay, data))
        await due.put((0, b""))
        await sender

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far = await asyncio.open_connection("127.0.0.1", target, limit=2**20)
        with suppress(OSError):
            await asyncio.gather(pipe(reader, far[1], "mb_up"), pipe(far[0], writer, "mb_down"))

    await (await asyncio.start_server(connect, "127.0.0.1", port, limit=2**20)).serve_forever()


def start_bucket(stack: ExitStack, folder: Path, milliseconds: float) -> s3fs.S3FileSystem:
    """Commands go through the proxy; the file system that is returned does not."""
    near, far = free_port(), free_port()
    login = {
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [MINIO, "server", folder, "--address", f"127.0.0.1:{near}", "--quiet"]
    stack.callback(stack.enter_context(subprocess.Popen(command, env=os.environ | login)).terminate)
    threading.Thread(
        target=asyncio.run, args=[proxy(far, near, milliseconds / 2000)], daemon=True
    ).start()
    os.environ.update(
        AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_EC2_METADATA_DISABLED="true"
    )
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{far}", AWS_DEFAULT_REGION="us-east-1")
    time.sleep(2)
    return s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{near}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help='an input with obs["label"]')
    parser.add_argument("--milliseconds", type=float, default=30, help="of a round trip")
    parser.add_argument("--cases", type=lambda text: text.split(","), default=list(COMMANDS))
    arguments, rows, local = parser.parse_args(), [], WORK / "bucket/local"
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, local.parent)
        measure(*DASKCLUST, "convert", arguments.file, "-o", local / "in.zarr", "--quiet")
        measure(
            *DASKCLUST,
            "reference",
            arguments.file,
            "--labels",
            "label",
            "-o",
            local / "reference.npz",
            "--quiet",
        )
        print(
            "The store is "
            f"{sum(x.stat().st_size for x in (local / 'in.zarr').rglob('*')) / 1e6:.0f} MB"
        )
        bucket = start_bucket(stack, local.parent / "server", arguments.milliseconds)
        bucket.mkdir("atlas")
        bucket.put(f"{local}/", "atlas", recursive=True)
        for case in arguments.cases:
            file = start_cluster(stack, 2) if "FILE" in COMMANDS[case] else ""
            row = {"case": case}
            for name, place in ("local", local), ("bucket", "s3://atlas"):
                seen.clear()
                words = [
                    x.replace("AT", str(place)).replace("FILE", str(file))
                    for x in COMMANDS[case].split()
                ]
                row[name] = measure(*DASKCLUST, *words, "--quiet").seconds
            rows.append(row | seen)
    show(rows)
