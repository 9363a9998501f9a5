"""Dask's threaded scheduler, for inputs that are small or already in this process."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

from threadpoolctl import ThreadpoolController

Graph = dict[Any, Any]


class Scheduler(Protocol):
    """What a run needs of Dask, in this process or on a cluster."""

    in_process: bool

    def compute(
        self, graph: Graph, keys: Sequence[Any], counted: set[Any], advance: Callable[[], None]
    ) -> list[Any]:
        """The values of `keys`. `advance` is called as each of the `counted` tasks ends."""

    def keep(self, graph: Graph, key: Any) -> Any:
        """Compute a key, and return what later tasks may be given in place of its value."""

    def constant(self, value: Any, name: str) -> Graph:
        """Tasks that make `value`, as the key `name`."""

    def argument(self, value: Any) -> Any:
        """A task's own argument, as it should travel."""

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        """The answer or the error of each worker that is another process."""


@functools.lru_cache(1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and only an import can add one."""
    return ThreadpoolController()


def _set_threads(library: Any, count: int) -> None:
    # threadpoolctl lets the first thread to set OpenBLAS's limit own it, and ignores the others.
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(count)
    disown(force=True)


class _OneBlasThread:
    """Rounding follows the number of BLAS threads, so every task and the driver use one.

    Some libraries keep the limit for the process and some for each thread, and an import can add
    a library. So everyone who enters sets it, and the last one out restores what each found.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._before: dict[str, tuple[Any, int]] = {}

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            for library in _thread_pools(len(sys.modules)).lib_controllers:
                self._before.setdefault(library.filepath, (library, library.num_threads))
                _set_threads(library, 1)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            while self._before and not self._users:
                _set_threads(*self._before.popitem()[1])


one_blas_thread = _OneBlasThread()


class Threads:
    in_process = True

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool

    def compute(
        self, graph: Graph, keys: Sequence[Any], counted: set[Any], advance: Callable[[], None]
    ) -> list[Any]:
        import dask.threaded
        from dask.callbacks import Callback

        def ended(key: Any, *_: object) -> None:
            if key in counted:
                advance()

        callbacks = [(None, None, None, ended, None), *Callback.active]
        return list(dask.threaded.get(graph, list(keys), pool=self._pool, callbacks=callbacks))

    def keep(self, graph: Graph, key: Any) -> Any:
        return self.compute(graph, [key], set(), lambda: None)[0]

    def constant(self, value: Any, name: str) -> Graph:
        from dask.task_spec import DataNode

        return {name: DataNode(name, value)}

    def argument(self, value: Any) -> Any:
        return value

    def on_each_worker(self, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        return {}


@contextmanager
def threads(count: int) -> Iterator[Threads]:
    pool = ThreadPoolExecutor(count, "daskclust")
    try:
        yield Threads(pool)
    finally:
        pool.shutdown(cancel_futures=True)
