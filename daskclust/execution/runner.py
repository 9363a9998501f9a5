"""Map and reduce over tasks, the same way in this process and on a Dask cluster."""

import functools
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

from daskclust.errors import RunError
from daskclust.execution.progress import Reporter
from daskclust.version import __version__

FAN_IN = 8
MOST_DRIVER_THREADS = 4
POLL_SECONDS = 1.0


@functools.lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


class _OneBlasThread:
    """The limit is per process, so the first task in sets it and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limits = _thread_pools(len(sys.modules)).limit(limits=1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limits.restore_original_limits()


one_blas_thread = _OneBlasThread()


def run_task(version: str, step: Callable[[Any], Any], items: list[Any], combine: Any) -> Any:
    if version != __version__:
        raise RunError(f"A worker has daskclust {__version__}, not {version}. Install the same.")
    with one_blas_thread:
        return functools.reduce(combine, map(step, items)) if combine else list(map(step, items))


def fold(combine: Callable[[Any, Any], Any], *partials: Any) -> Any:
    with one_blas_thread:
        return functools.reduce(combine, partials)


class Runner:
    """Keeps a bounded number of tasks in flight, and combines their results in a fixed order."""

    in_process: bool

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter

    @property
    def threads(self) -> int:
        raise NotImplementedError

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError

    def _submit_task(self, *arguments: Any, **options: Any) -> Any:
        return self._submit(run_task, __version__, *arguments, **options)

    def _task_done(self, future: Any) -> None:
        """Called once for each task from `_submit_task`."""

    def _share(self, step: Any) -> Any:
        """What to pass to every task in place of `step`."""
        return step

    def _has_failed(self, future: Any) -> bool:
        return future.exception() is not None

    def _as_argument(self, future: Any) -> Any:
        return future.result()

    def _result(self, future: Any) -> Any:
        return future.result()

    def _check(self) -> None:
        """Called while nothing finishes; raises if nothing ever will."""

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        """The values of a caller's own Dask graph."""
        raise NotImplementedError

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The answer or the error of each worker that is another process."""
        return {}

    @property
    def driver_threads(self) -> int:
        from dask.system import CPU_COUNT

        return min(self.threads, CPU_COUNT, MOST_DRIVER_THREADS)

    def on_driver(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Map in this process, over what is too quick or too large to be worth sending."""
        with ThreadPoolExecutor(self.driver_threads, "daskclust-driver") as pool:
            return list(pool.map(function, items))

    def _next_done(self, done: "queue.Queue[Any]") -> Any:
        while True:
            try:
                return done.get(timeout=POLL_SECONDS)
            except queue.Empty:
                self._check()

    def _finished(
        self, label: str, step: Any, items: Sequence[Any], combine: Any, cells: int | None
    ) -> Iterator[tuple[range, Any]]:
        """Each task as it ends, with the items that it covered."""
        shared, sent = self._share(step), 0
        done: queue.Queue[range] = queue.Queue()
        running: dict[range, Any] = {}
        with self.reporter.stage(label, len(items), cells) as advance:
            while running or sent < len(items):
                while sent < len(items) and len(running) < 2 * self.threads:
                    # While plenty is left, a task takes a whole branch of the tree of results.
                    plenty = (
                        cells
                        and sent % FAN_IN == 0
                        and len(items) - sent > 1.5 * FAN_IN * self.threads
                    )
                    covered = range(sent, sent + (FAN_IN if plenty else 1))
                    future = self._submit_task(
                        shared, [items[n] for n in covered], combine, priority=-sent
                    )
                    future.add_done_callback(lambda _, covered=covered: done.put(covered))
                    running[covered], sent = future, covered.stop
                covered = self._next_done(done)
                future = running.pop(covered)
                self._task_done(future)
                if self._has_failed(future):
                    self._result(future)
                for _ in covered:
                    advance()
                yield covered, future

    def map(
        self, label: str, step: Callable[[Any], Any], items: Sequence[Any], cells: int | None = None
    ) -> list[Any]:
        """`cells` says that the items are equal spans of this many cells in all."""
        results: dict[int, Any] = {}
        for covered, future in self._finished(label, step, items, None, cells):
            results.update(zip(covered, self._result(future)))
        return [results[number] for number in range(len(items))]

    def reduce(
        self,
        label: str,
        step: Callable[[Any], Any],
        items: Sequence[Any],
        combine: Callable[[Any, Any], Any],
        cells: int | None = None,
    ) -> Any:
        """Combine on the workers, in a tree whose shape depends only on the number of items."""
        waiting: dict[tuple[int, int], dict[int, Any]] = {}
        for covered, future in self._finished(label, step, items, combine, cells):
            number, width = covered.start // len(covered), -(-len(items) // len(covered))
            while width > 1:
                parent = number // FAN_IN
                siblings = waiting.setdefault((width, parent), {})
                siblings[number] = future
                if len(siblings) < min(FAN_IN, width - parent * FAN_IN):
                    break
                del waiting[width, parent]
                partials = [self._as_argument(siblings.pop(n)) for n in sorted(siblings)]
                future = self._submit(fold, combine, *partials, priority=1)
                number, width = parent, -(-width // FAN_IN)
                del partials
        return self._result(future)


class ThreadRunner(Runner):
    """For inputs that are small or already in this process. The kernels release the GIL."""

    in_process = True

    def __init__(self, reporter: Reporter, pool: ThreadPoolExecutor, threads: int) -> None:
        super().__init__(reporter)
        self._pool, self._threads = pool, threads

    @property
    def threads(self) -> int:
        return self._threads

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self._pool.submit(function, *arguments)

    def compute(self, delayed: Sequence[Any]) -> list[Any]:
        import dask

        return list(dask.compute(*delayed, scheduler="threads", num_workers=self._threads))


@contextmanager
def thread_runner(reporter: Reporter, threads: int) -> Iterator[Runner]:
    pool = ThreadPoolExecutor(threads, "daskclust")
    try:
        yield ThreadRunner(reporter, pool, threads)
    finally:
        pool.shutdown(cancel_futures=True)
