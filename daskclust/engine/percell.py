"""Values for each cell, such as labels or the embedding, that stay in storage until read."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from daskclust.engine.location import REQUESTS_AT_ONCE
from daskclust.engine.ranges import overlaps, ranges
from daskclust.engine.spans import Span
from daskclust.engine.workstore import WorkStore

DERIVED_ROWS = 2**18  # worked out at a time

_task = threading.local()


class PerCell(Protocol):
    """An array with a row for each input cell."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> Any: ...

    @property
    def is_local(self) -> bool:
        """Whether it rests on this process's memory, so that tasks are given slices of it."""

    def read(self, start: int, stop: int) -> Any: ...


def read_rows(values: PerCell, rows: np.ndarray) -> Any:
    """These sorted rows, read in runs short enough to hold whole."""
    height = min(2**22 // int(np.prod(values.shape[1:])), 2**18)
    if rows[-1] - rows[0] < len(rows):
        return values.read(int(rows[0]), int(rows[-1]) + 1)
    runs = np.split(rows, np.flatnonzero(np.diff((rows - rows[0]) // height)) + 1)
    found = [values.read(int(at[0]), int(at[-1]) + 1)[at - at[0]] for at in runs]
    return (
        np.concatenate(found)
        if isinstance(found[0], np.ndarray)
        else found[0]._concat_same_type(found)
    )


def read_all(values: PerCell) -> Any:
    if isinstance(values, Derived) and values.shape[0] > DERIVED_ROWS:  # its sources may be wide
        return np.concatenate([values.read(*x) for x in ranges(0, values.shape[0], DERIVED_ROWS)])
    return values.read(0, values.shape[0])


@dataclass(frozen=True)
class Held:
    values: Any
    is_local = True

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def read(self, start: int, stop: int) -> Any:
        return self.values[start:stop]


@dataclass(frozen=True)
class Derived:
    """`function` of the same rows of its sources."""

    function: Callable[..., Any]
    sources: tuple[PerCell, ...]
    width: tuple[int, ...] = ()
    dtype: np.dtype = np.dtype(np.float32)

    @property
    def is_local(self) -> bool:
        return any(source.is_local for source in self.sources)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sources[0].shape[0], *self.width

    def read(self, start: int, stop: int) -> Any:
        return self.function(*(source.read(start, stop) for source in self.sources))


@dataclass(frozen=True)
class Labelled:
    """Codes as a categorical; with `lookup`, each code is first replaced by its entry there."""

    codes: PerCell
    categories: tuple[str, ...]
    lookup: np.ndarray | None = None

    @property
    def dtype(self) -> np.dtype:
        """Of the codes."""
        return np.min_scalar_type(-len(self.categories) - 1)

    @property
    def is_local(self) -> bool:
        return self.codes.is_local

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def read(self, start: int, stop: int) -> Any:
        import pandas as pd

        codes = self.codes.read(start, stop)
        codes = getattr(codes, "codes", codes)
        codes = codes if self.lookup is None else np.append(self.lookup, -1)[codes]
        return pd.Categorical.from_codes(codes, pd.Index(self.categories, dtype=object))


@contextmanager
def loading_once() -> Iterator[None]:
    """Within it, this thread fetches each object once, however many columns it holds."""
    is_outermost = not hasattr(_task, "loaded")
    _task.loaded = getattr(_task, "loaded", {})
    try:
        yield
    finally:
        if is_outermost:
            del _task.loaded


@dataclass(frozen=True)
class SpanTable:
    """Arrays that tasks write: an object a span, with the input rows that it covers."""

    store: WorkStore
    name: str
    sizes: np.ndarray  # input rows from the start of each span to the start of the next

    @classmethod
    def over(cls, store: WorkStore, name: str, spans: list[Span], cells: int) -> SpanTable:
        return cls(store, name, np.diff([0, *(span.first_row for span in spans[1:]), cells]))

    def save(self, span: Span, **arrays: Any) -> None:
        self.store.save(f"{self.name}/{span.number}", (span, arrays))

    def load(self, span: Span) -> dict[str, np.ndarray]:
        return self.fetch([span.number])[0][1]

    def fetch(self, numbers: Sequence[int]) -> list[tuple[Span, dict[str, Any]]]:
        loaded = getattr(_task, "loaded", {})
        keys = [f"{self.name}/{number}" for number in numbers]
        new = [key for key in keys if (self.store, key) not in loaded]
        found = self.store.root.for_each(self.store.load, new)
        loaded.update(zip(((self.store, key) for key in new), found))
        return [loaded[self.store, key] for key in keys]

    def each(self, numbers: Sequence[int]) -> Iterator[tuple[Span, dict[str, Any]]]:
        """As `fetch`, with few in memory at once."""
        step = 1 if self.store.root.is_local else REQUESTS_AT_ONCE
        for first in range(0, len(numbers), step):
            yield from self.fetch(numbers[first : first + step])

    def column(self, field: str, absent: Any, dtype: Any, *width: int) -> SpanColumn:
        """One array over all input rows, with `absent` for those that no span covers."""
        return SpanColumn(self, field, absent, np.dtype(dtype), width)


@dataclass(frozen=True)
class SpanColumn:
    table: SpanTable
    field: str
    absent: Any
    dtype: np.dtype
    width: tuple[int, ...]
    is_local = False

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.table.sizes.sum()), *self.width

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.full((stop - start, *self.width), self.absent, self.dtype)
        numbers = [number for number, _, _ in overlaps(self.table.sizes, start, stop)]
        for span, arrays in self.table.each(numbers):
            low, high = np.searchsorted(rows := span.rows, [start, stop])
            at = rows[low:high] - start
            is_run = span.mask is None and low < high
            values[slice(at[0], at[-1] + 1) if is_run else at] = arrays[self.field][low:high]
        return values
