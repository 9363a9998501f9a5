"""One run: its tasks, their checkpoints, and its random streams."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import add
from typing import Any, TypeVar

import numpy as np

from daskclust.execution.runner import Runner
from daskclust.storage.location import retrying
from daskclust.storage.workstore import WorkStore

T = TypeVar("T")
BLOCK_CELLS = 500  # hclust costs each cell in proportion to this
SPAN_CELLS = 1000
WORTH_SAVING = 400_000  # cells, below which the large results of long spans are quicker made again


@dataclass(frozen=True)
class Span:
    """The cells of one task, by their rank among the kept cells."""

    number: int
    start: int
    stop: int

    def blocks(self) -> list["Span"]:
        return even_spans(self.start, self.stop, BLOCK_CELLS)


def even_spans(start: int, stop: int, most: int) -> list[Span]:
    count = -(-(stop - start) // most)
    edges = [start + (stop - start) * n // max(count, 1) for n in range(count + 1)]
    return [Span(n, low, high) for n, (low, high) in enumerate(zip(edges, edges[1:]))]


def spans_of(cells: int) -> list[Span]:
    """Spans follow from the number of cells alone, so workers and memory cannot change a result."""
    multiple = max(min(cells // 24_000, 8), min(cells // 300_000, 32), 1)
    return even_spans(0, cells, multiple * SPAN_CELLS)


def per_span(cells: int, *arrays: np.ndarray | None, long: bool = False) -> list[tuple[Any, ...]]:
    """Task arguments: each span, with its slice of each per-cell array.

    `long` spans are for tasks whose result is large however few cells they cover.
    """
    spans = (
        even_spans(0, cells, min(max(cells // 12, 25_000), 200_000)) if long else spans_of(cells)
    )
    return [
        (span, *(None if array is None else array[span.start : span.stop] for array in arrays))
        for span in spans
    ]


def stream(seed: int, purpose: str, *numbers: int) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), *numbers])


@dataclass(frozen=True)
class _Task:
    step: Callable[..., Any]
    store: WorkStore | None
    key: str

    def __call__(self, item: tuple[int, tuple[Any, ...]]) -> Any:
        number, arguments = item
        compute = partial(retrying, partial(self.step, *arguments))
        return (
            compute()
            if self.store is None
            else self.store.remember(f"{self.key}/{number}", compute)
        )


def _key(label: str) -> str:
    return re.sub(r"\W+", "-", label.lower())


class Run:
    """Labels name checkpoints, so each is used once a run."""

    def __init__(
        self,
        runner: Runner,
        open_store: Callable[[], WorkStore] | None = None,
        seed: int = 0,
        resumable: bool = False,
    ) -> None:
        self.runner, self.seed = runner, seed
        self._open_store, self._resumable, self._keys = open_store, resumable, set[str]()
        self.note = runner.reporter.note

    @cached_property
    def store(self) -> WorkStore:
        assert self._open_store is not None, "this run has no work store"
        return self._open_store()

    def stream(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, purpose)

    def _checkpoints(self, label: str, wanted: bool = True) -> tuple[WorkStore | None, str]:
        assert _key(label) not in self._keys, f"{label!r} is used twice"
        self._keys.add(_key(label))
        return self.store if self._resumable and wanted else None, f"done/{_key(label)}"

    def map(
        self,
        label: str,
        step: Callable[..., T],
        items: Sequence[tuple[Any, ...]],
        cells: int | None = None,
        checkpoint: bool = True,
    ) -> list[T]:
        task = _Task(step, *self._checkpoints(label, checkpoint))
        return self.runner.map(label, task, list(enumerate(items)), cells)

    def reduce(
        self,
        label: str,
        step: Callable[..., T],
        items: Sequence[tuple[Any, ...]],
        cells: int | None = None,
        checkpoint: bool = True,
    ) -> T:
        """The sum of the tasks' results."""
        task = _Task(step, *self._checkpoints(label, checkpoint))
        return self.runner.reduce(label, task, list(enumerate(items)), add, cells)

    def map_writes(
        self, step: Callable[[Any], Any], items: Sequence[Any], label: str = "Writing"
    ) -> None:
        """Tasks that fill a draft output, which no later run continues."""
        self.map(label, step, [(item,) for item in items], checkpoint=False)

    def remember(self, label: str, compute: Callable[[], T]) -> T:
        """Work on the driver that later checkpoints depend on, so a resumed run must reuse it."""
        store, key = self._checkpoints(label)
        return (
            retrying(compute) if store is None else store.remember(key, partial(retrying, compute))
        )
