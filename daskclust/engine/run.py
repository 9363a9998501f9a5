"""One run, which is all that an analysis needs of Dask, checkpoints and random numbers."""

import functools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from daskclust.engine.blocks import Blocks
from daskclust.engine.digests import digest
from daskclust.engine.graphs import fused, keys_of
from daskclust.engine.passes import Checkpoints, Pass
from daskclust.engine.progress import Reporter
from daskclust.engine.scheduler import Kept, Scheduler
from daskclust.engine.spans import per_span
from daskclust.engine.workstore import WorkStore

if TYPE_CHECKING:
    from dask.array import Array

CHECKPOINTS = "done"  # This is their folder in the work store.
FEWEST_AT_ONCE = 4  # blocks, of those that are taken in order


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    """Return random numbers that follow from these alone, and not from the order of tasks."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *numbers])


class Run:
    """Each method takes the name of a `stage`, which is shown as progress and names its tasks.

    Checkpoints are named after the step and all its arguments, so a rerun loads only what it would
    compute. A step that is sent to tasks must be a function, a partial or a frozen dataclass.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        reporter: Reporter,
        seed: int = 0,
        open_store: Callable[[], WorkStore] | None = None,
        resumable: bool = False,
    ) -> None:
        self.scheduler = scheduler
        self.reporter = reporter
        self.seed = seed
        self._open_store = open_store
        self._resumable = resumable

    @functools.cached_property
    def store(self) -> WorkStore:
        assert self._open_store is not None, "this run has no work store"
        return self._open_store()

    @property
    def digested(self) -> int:
        return self.seed

    def note(self, message: str) -> None:
        self.reporter.note(message)

    def stream(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, purpose)

    def map_blocks[T](
        self, stage: str, step: Callable[..., T], blocks: Blocks, *values: Any, save: bool = True
    ) -> list[T]:
        """Return `step(span, counts, *values)` of each block. `per_span` deals out the values."""
        items = per_span(blocks.spans, *values)
        return self._each(self._pass(stage, step, items, blocks, save))

    def reduce_blocks[T](
        self, stage: str, step: Callable[..., T], blocks: Blocks, *values: Any, large: bool = False
    ) -> T:
        """Add up what `map_blocks` would give, with `+`, on the workers."""
        items = per_span(blocks.spans, *values)
        return self._total(self._pass(stage, step, items, blocks, True), large)  # type: ignore[no-any-return]

    def map[T](
        self,
        stage: str,
        step: Callable[..., T],
        items: Sequence[tuple[Any, ...]],
        save: bool = True,
    ) -> list[T]:
        """Return `step(*item)` of each item, for work that reads no block of counts."""
        return self._each(self._pass(stage, step, items, None, save)) if items else []

    def reduce[T](self, stage: str, step: Callable[..., T], items: Sequence[tuple[Any, ...]]) -> T:
        """Add up what `map` would give, with `+`, on the workers."""
        return self._total(self._pass(stage, step, items, None, True), False)  # type: ignore[no-any-return]

    def call[T](self, stage: str, step: Callable[..., T], *arguments: Any) -> T:
        """Return `step(*arguments)`, from one task."""
        return self.map(stage, step, [arguments])[0]

    def keep(self, stage: str, step: Callable[..., Any], *arguments: Any) -> Kept:
        """Leave `step(*arguments)` on the workers, for later tasks to take as an argument."""
        result = self._pass(stage, step, [arguments], None, False).each()
        value = self.scheduler.keep(fused(result), keys_of(result)[0])
        return Kept(value, self._checkpoints(step, arguments).folder)

    def remember[T](self, step: Callable[..., T], *arguments: Any) -> T:
        """Do work on the driver that later checkpoints depend on, so a rerun must reuse it."""
        checkpoints = self._checkpoints(step, arguments)
        if checkpoints.key(0) in self._done:
            return checkpoints.load(0)  # type: ignore[no-any-return]
        value = step(*arguments)
        checkpoints.save(0, value)
        return value

    def compute(self, stage: str, *arrays: Array) -> list[Any]:
        """Return the blocks of any Dask arrays, one array after another."""
        keys = [key for array in arrays for key in keys_of(array)]
        with self.reporter.stage(stage, len(keys)) as advance:
            return self.scheduler.compute(fused(*arrays), keys, set(keys), advance)

    def in_order(self, stage: str, array: Array) -> Iterator[Any]:
        """Return an array's blocks one by one, while every worker thread computes one ahead."""
        graph = fused(array)
        keys = keys_of(array)
        with self.reporter.stage(stage, len(keys)) as advance:
            while keys:
                count = max(self.scheduler.threads, FEWEST_AT_ONCE)
                wanted = keys[:count]
                del keys[:count]
                for block in self.scheduler.one_by_one(graph.cull(set(wanted)), wanted):
                    yield block
                    advance()

    @functools.cached_property
    def _done(self) -> set[str]:
        """List what an earlier run finished, once."""
        return self.store.keys(CHECKPOINTS) if self._resumable else set()

    def _checkpoints(self, step: Callable[..., Any], *arguments: Any) -> Checkpoints:
        if not self._resumable:
            return Checkpoints()
        function = getattr(step, "func", step)
        name = getattr(function, "__name__", type(function).__name__).strip("_")
        return Checkpoints(self.store, f"{CHECKPOINTS}/{name}-{digest(step, arguments)}")

    def _pass(
        self,
        stage: str,
        step: Callable[..., Any],
        items: Sequence[tuple[Any, ...]],
        blocks: Blocks | None,
        save: bool,
    ) -> Pass:
        if not save:
            return Pass(self.scheduler, stage, step, items, blocks, Checkpoints(), set())
        checkpoints = self._checkpoints(step, items, blocks)
        return Pass(self.scheduler, stage, step, items, blocks, checkpoints, self._done)

    def _each(self, own: Pass) -> list[Any]:
        return self._compute(own, own.each())

    def _total(self, own: Pass, large: bool) -> Any:
        return self._compute(own, own.total(large))[0].value

    def _compute(self, own: Pass, results: Array) -> list[Any]:
        graph = fused(results)
        keys = graph.get_all_external_keys()
        counted = {key for key in keys if key[0] == own.name}
        if not counted:  # A step that was fused into the next layer goes by that layer's name.
            counted = {key for key in keys if key[0] in results.dask.dependents[own.name]}
        cells = len(own.blocks) * len(counted) // len(own.items) if own.blocks else None
        with self.reporter.stage(own.stage, len(counted), cells) as advance:
            return self.scheduler.compute(graph, keys_of(results), counted, advance)
