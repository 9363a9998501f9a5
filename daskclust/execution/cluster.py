"""Running on a Dask cluster, ours or the user's."""

import logging
import os
import pickle
import time
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib import metadata
from typing import Any

import dask
import distributed

from daskclust.errors import InputError, RunError, redact
from daskclust.execution.progress import Reporter
from daskclust.execution.runner import POLL_SECONDS, Runner
from daskclust.version import __version__

PIECE_BYTES = 2**22
STRAGGLER_SECONDS = 10
FETCH_SECONDS = 60


def _assemble(*pieces: bytes) -> Any:
    return pickle.loads(zlib.decompress(b"".join(pieces)))


class ClusterRunner(Runner):
    in_process = False

    def __init__(
        self,
        reporter: Reporter,
        client: distributed.Client,
        wait: float,
        tend: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(reporter)
        self._client, self._wait, self._tend = client, wait, tend
        self._counted = self._staffed = time.monotonic()
        self._workers: dict[str, int] = client.nthreads()
        self._load: Counter[str] = Counter()
        self._assigned: dict[str, str] = {}

    @property
    def threads(self) -> int:
        if time.monotonic() - self._counted > POLL_SECONDS:
            self._check()
        return max(sum(self._workers.values()), 2)

    def _check(self) -> None:
        self._tend()
        try:
            if self._client.status != "running":
                raise OSError(f"the connection is {self._client.status}")
            self._workers = self._client.nthreads(callback_timeout=max(self._wait, 30))
        except (OSError, TimeoutError) as error:
            raise RunError(f"Lost the Dask scheduler ({error}).") from None
        self._counted = time.monotonic()
        if self._workers:
            self._staffed = self._counted
        elif self._counted - self._staffed > self._wait:
            raise RunError(
                f"The Dask cluster has had no workers for {self._wait:g} s. Start some, or allow "
                "longer with --wait."
            )

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        key = f"daskclust-{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        try:
            return self._client.submit(function, *arguments, key=key, **options)
        except Exception:
            self._check()
            raise

    def _submit_task(self, *arguments: Any, **options: Any) -> Any:
        """To the least busy worker. Dask would send all to the one that holds the step."""
        if not self._workers:
            return super()._submit_task(*arguments, **options)
        worker = min(self._workers, key=lambda name: self._load[name] / self._workers[name])
        future = super()._submit_task(
            *arguments, workers=[worker], allow_other_workers=True, **options
        )
        self._load[worker] += 1
        self._assigned[future.key] = worker
        return future

    def _task_done(self, future: Any) -> None:
        if worker := self._assigned.pop(future.key, None):
            self._load[worker] -= 1

    def _share(self, step: Any) -> Any:
        """Built by tasks, which the scheduler can repeat; scattered data dies with its worker."""
        packed = zlib.compress(pickle.dumps(step, protocol=5), 1)
        starts = range(0, len(packed), PIECE_BYTES)
        pieces = [self._submit(bytes, packed[start : start + PIECE_BYTES]) for start in starts]
        return self._submit(_assemble, *pieces)

    def _has_failed(self, future: Any) -> bool:
        return future.status in ("error", "cancelled")

    def _as_argument(self, future: Any) -> Any:
        return future

    def _result(self, future: Any) -> Any:
        while True:
            try:
                # A result that is lost with its worker is computed again, which takes workers.
                return future.result(timeout=FETCH_SECONDS if future.done() else POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                self._check()
            except distributed.KilledWorker:
                raise RunError(
                    "One task ended several workers in a row. They may be out of memory: allow "
                    "1 GB for each worker thread."
                ) from None
            except CancelledError:
                self._check()
                raise RunError("The Dask scheduler cancelled the run's tasks.") from None

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        return [self._result(future) for future in self._client.compute(list(delayed))]

    def await_workers(self, count: int) -> None:
        while len(self._workers) < count:
            time.sleep(0.01)
            self._check()

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """Each worker's answer or error. One that is busy or frozen is not waited for."""
        started, futures = time.monotonic(), dict[str, Any]()
        while True:
            self._check()
            for worker in self._workers.keys() - futures.keys():
                futures[worker] = self._submit(function, *arguments, workers=[worker], priority=9)
            ready = {worker: future for worker, future in futures.items() if future.done()}
            waited = time.monotonic() - started
            if ready and (ready.keys() >= self._workers.keys() or waited > STRAGGLER_SECONDS):
                return {w: f.exception() or self._result(f) for w, f in ready.items()}
            if self._workers and waited > self._wait + STRAGGLER_SECONDS:
                raise RunError(f"No worker answered in {self._wait:g} s. Allow longer with --wait.")
            time.sleep(0.02 if self._workers else 0.25)

    def require_matching_workers(self) -> None:
        advice = f"Install daskclust {__version__} on the scheduler and on every worker."
        for worker, found in self.on_each_worker(metadata.version, "daskclust").items():
            if found != __version__:
                has = "no daskclust" if isinstance(found, Exception) else f"daskclust {found}"
                raise InputError(f"The worker {worker} has {has}. {advice}")
        for found in self.on_each_worker(_assemble, zlib.compress(pickle.dumps(None))).values():
            if found is not None:
                raise InputError(f"The cluster cannot load daskclust ({found}). {advice}")


@contextmanager
def silenced() -> Iterator[None]:
    """On a connection of our own, what goes wrong is raised by the run and need not be logged."""
    with ExitStack() as stack:
        for name in "distributed", "distributed.client":  # Dask gives each a level of its own
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def connect(scheduler: str, wait: float) -> Iterator[distributed.Client]:
    """A client for an address or a scheduler file. TLS comes from Dask's own configuration."""
    if redact(scheduler) != scheduler:
        raise InputError(f"The scheduler address {redact(scheduler)} must not hold a login.")
    is_file = "://" not in scheduler and (scheduler.endswith(".json") or os.path.isfile(scheduler))
    deadline = time.monotonic() + wait
    while is_file and not os.path.isfile(scheduler):  # Dask would wait for ever
        if time.monotonic() > deadline:
            raise InputError(f"The scheduler file {scheduler} did not appear in {wait:g} s.")
        time.sleep(0.2)
    where = {"scheduler_file" if is_file else "address": scheduler}
    try:
        with dask.config.set({"scheduler-address": None}):
            client = distributed.Client(**where, timeout=wait, set_as_default=False)
    except Exception as error:
        cause = error.__cause__ or error
        raise RunError(
            f"Cannot reach the Dask scheduler at {scheduler} ({cause}). Check the address and "
            "Dask's TLS settings, or allow longer with --wait."
        ) from None
    try:
        yield client
    finally:
        client.close(timeout=5)
