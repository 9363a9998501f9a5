"""One run: each pass as a Dask graph, with its checkpoints and its random streams."""

import functools
import re
import uuid
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import add
from typing import Any

import numpy as np

from daskclust.engine.digests import digest
from daskclust.engine.location import retrying
from daskclust.engine.progress import Reporter
from daskclust.engine.spans import Span
from daskclust.engine.threads import Graph, Scheduler, one_blas_thread
from daskclust.engine.workstore import WorkStore
from daskclust.errors import RunError
from daskclust.version import __version__

FAN_IN = 8
SAVED_TOGETHER = 8  # tasks of a reduction whose sum is one checkpoint


@dataclass(frozen=True)
class Blocks:
    """A Dask array of CSR row blocks, with the cells that each block holds."""

    array: Any
    spans: list[Span]
    matrix: Any  # what the blocks are read from

    @functools.cached_property
    def digested(self) -> str:
        return digest(self.matrix, self.spans)

    def __len__(self) -> int:
        return int(self.array.shape[0])

    @property
    def genes(self) -> int:
        return int(self.array.shape[1])

    def each(self, *per_cell: np.ndarray | None) -> list[tuple[Any, ...]]:
        """Arguments for a pass: each span, its block, and its slice of each array."""
        return [
            (span, _Block(self, span.number), *rest)
            for span, *rest in per_span(self.spans, *per_cell)
        ]


@dataclass(frozen=True)
class _Block:
    blocks: Blocks
    number: int


@dataclass(frozen=True)
class Kept:
    """A value that stays on the workers, and that later tasks may have among their arguments."""

    value: Any = field(compare=False)
    checkpoint: str  # which says how it was made


def per_span(spans: list[Span], *per_cell: Any) -> list[tuple[Any, ...]]:
    """Arguments for a pass that reads no counts."""
    return [(span, *(None if x is None else x[span.ranks] for x in per_cell)) for span in spans]


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *numbers])


def _call[T](version: str, step: Callable[..., T], *arguments: Any) -> T:
    if version != __version__:
        raise RunError(f"A worker has daskclust {__version__}, not {version}. Install the same.")
    with one_blas_thread:
        return retrying(lambda: step(*arguments))


def _add_up[T](*partials: T) -> T:
    with one_blas_thread:
        return functools.reduce(add, partials)


def _saving[T](store: WorkStore, key: str, value: T) -> T:
    store.save(key, value)
    return value


class Run:
    """A stage's name is shown as progress, and names its Dask tasks. Its checkpoints are named
    after the step and all its arguments, so a rerun loads only what it would compute."""

    def __init__(
        self,
        scheduler: Scheduler,
        reporter: Reporter,
        seed: int = 0,
        open_store: Callable[[], WorkStore] | None = None,
        resumable: bool = False,
    ) -> None:
        self.scheduler, self.reporter, self.seed = scheduler, reporter, seed
        self._open_store, self._resumable = open_store, resumable

    @functools.cached_property
    def store(self) -> WorkStore:
        assert self._open_store is not None, "this run has no work store"
        return self._open_store()

    @functools.cached_property
    def _done(self) -> set[str]:
        """What an earlier run finished, from one listing."""
        return self.store.keys("done") if self._resumable else set()

    @property
    def digested(self) -> int:
        return self.seed

    def _checkpoint(self, step: Callable[..., Any], arguments: Any) -> str:
        if not self._resumable:
            return ""
        name = getattr(step, "__name__", type(step).__name__).strip("_")
        return f"done/{name}-{digest(step, arguments)}"

    def note(self, message: str) -> None:
        self.reporter.note(message)

    def stream(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, purpose)

    def map[T](
        self,
        stage: str,
        step: Callable[..., T],
        items: Sequence[tuple[Any, ...]],
        save: bool = True,
        shown: bool = True,
    ) -> list[T]:
        """`step(*item)` for each item. With `save`, a rerun loads what was finished."""
        graph = _Pass(self, stage, step, items, save)
        return graph.compute([graph.task(n, save) for n in range(len(items))], shown)

    def reduce[T](
        self,
        stage: str,
        step: Callable[..., T],
        items: Sequence[tuple[Any, ...]],
        large: bool = False,
    ) -> T:
        """The sum of the results, added on the workers in a tree whose shape follows from their
        number. `large` results are added in pairs, and saved more rarely."""
        graph = _Pass(self, stage, step, items, True)
        fan_in, saved = (2, 8 * SAVED_TOGETHER) if large else (FAN_IN, SAVED_TOGETHER)
        width = 1
        while width < len(items):
            width *= fan_in
        saved = 0 if large and width < saved else min(saved, width)
        return graph.compute([graph.total(0, width, fan_in, saved)])[0]

    def keep(self, stage: str, step: Callable[..., Any], *arguments: Any) -> Kept:
        graph = _Pass(self, stage, step, [arguments], False)
        key = graph.task(0, False)
        return Kept(self.scheduler.keep(graph.graph, key), self._checkpoint(step, arguments))

    def remember[T](self, step: Callable[..., T], *arguments: Any) -> T:
        """Work on the driver that later checkpoints depend on, so a resumed run must reuse it."""
        key = self._checkpoint(step, arguments)
        if key in self._done:
            return self.store.load(key)  # type: ignore[no-any-return]
        value = step(*arguments)
        return _saving(self.store, key, value) if self._resumable else value


def _slug(stage: str) -> str:
    return re.sub(r"\W+", "-", stage.lower())


class _Pass:
    """The graph of one stage, as it is built."""

    def __init__(
        self,
        run: Run,
        stage: str,
        step: Callable[..., Any],
        items: Sequence[tuple[Any, ...]],
        save: bool,
    ) -> None:
        self._run, self._stage, self._items, self._step = run, stage, items, step
        self._slug, self._token = _slug(stage), uuid.uuid4().hex
        self._done = run._done if save else set()
        self._folder = run._checkpoint(step, items) if save else ""
        self._constant = f"settings-of-{self._slug}-{self._token}"
        self._sources: dict[str, Graph] = {}
        self._counted: set[Any] = set()
        self.graph: Graph = {}

    def _add(self, name: str, label: str, save: bool, make: Callable[[], tuple[Any, ...]]) -> Any:
        from dask.task_spec import Task

        key, checkpoint = (f"{name}-{self._token}", label), f"{self._folder}/{label}"
        if checkpoint in self._done:
            self.graph[key] = Task(key, self._run.store.load, checkpoint)
        elif save and self._run._resumable:
            self.graph[key] = Task(key, _saving, self._run.store, checkpoint, Task(None, *make()))
        else:
            self.graph[key] = Task(key, *make())
        return key

    def task(self, number: int, save: bool) -> Any:
        from dask.task_spec import TaskRef

        def make() -> tuple[Any, ...]:
            if self._constant not in self.graph:
                self.graph |= self._run.scheduler.constant(self._step, self._constant)
            arguments = map(self._argument, self._items[number])
            return _call, __version__, TaskRef(self._constant), *arguments

        self._counted.add(key := self._add(self._slug, str(number), save, make))
        return key

    def total(self, first: int, width: int, fan_in: int, saved: int) -> Any:
        from dask.task_spec import TaskRef

        def make() -> tuple[Any, ...]:
            starts = range(first, min(first + width, len(self._items)), width // fan_in)
            parts = (self.total(start, width // fan_in, fan_in, saved) for start in starts)
            return _add_up, *map(TaskRef, parts)

        if width == 1:
            return self.task(first, saved == 1)
        return self._add(f"{self._slug}-sum", f"{first}+{width}", width == saved, make)

    def _argument(self, value: Any) -> Any:
        """A block's own task is fused into the task that uses it, so no block is ever sent."""
        if not isinstance(value, _Block):
            return self._run.scheduler.argument(value.value if isinstance(value, Kept) else value)
        array = value.blocks.array
        if array.name not in self._sources:
            self._sources[array.name] = dict(array.__dask_graph__())
        source = self._sources[array.name]
        read = source[array.name, value.number, 0]
        needed = list(read.dependencies)
        while needed:
            if (key := needed.pop()) not in self.graph and key in source:
                self.graph[key] = source[key]
                needed += getattr(source[key], "dependencies", ())
        return read

    def compute(self, keys: list[Any], shown: bool = True) -> list[Any]:
        spans = [item[0] for item in self._items if item and isinstance(item[0], Span)]
        cells = sum(map(len, spans)) * len(self._counted) // len(spans) if spans else None
        reporter = self._run.reporter if shown else Reporter(quiet=True)
        with reporter.stage(self._stage, len(self._counted), cells) as advance:
            if not keys:
                return []
            return self._run.scheduler.compute(self.graph, keys, self._counted, advance)
