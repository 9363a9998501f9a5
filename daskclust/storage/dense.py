"""Dense per-cell arrays, such as the embedding, that stay in storage until a range is read."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from daskclust.storage.container import Container
from daskclust.storage.matrix import RowMatrix, stack
from daskclust.storage.ranges import overlaps
from daskclust.storage.workstore import WorkStore


class DenseRows(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...
    def read(self, start: int, stop: int) -> np.ndarray: ...


def read_rows(dense: DenseRows, rows: np.ndarray) -> np.ndarray:
    """These sorted rows, read in runs short enough to hold whole."""
    runs = np.split(
        rows, np.flatnonzero(np.diff((rows - rows[0]) // (2**22 // dense.shape[1]))) + 1
    )
    return np.concatenate([dense.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])


@dataclass(frozen=True)
class HeldArray:
    values: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.values[start:stop]


@dataclass(frozen=True)
class SpanRows:
    """One object a span, holding the input rows that it covers and their values; 0 elsewhere."""

    store: WorkStore
    name: str
    sizes: list[int]  # input rows from the start of each span to the start of the next
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.width

    def save(self, span: int, rows: np.ndarray, values: np.ndarray) -> None:
        self.store.save(f"{self.name}/{span}", (rows, values.astype(np.float32, copy=False)))

    def load(self, span: int) -> tuple[np.ndarray, np.ndarray]:
        return self.store.load(f"{self.name}/{span}")

    def read(self, start: int, stop: int) -> np.ndarray:
        dense = np.zeros((stop - start, self.width), np.float32)
        for span, _, _ in overlaps(self.sizes, start, stop):
            rows, values = self.load(span)
            low, high = np.searchsorted(rows, [start, stop])
            dense[rows[low:high] - start] = values[low:high]
        return dense


@dataclass(frozen=True)
class StoredRows:
    container: Container
    path: str
    shape: tuple[int, int]

    def read(self, start: int, stop: int) -> np.ndarray:
        with self.container.open() as root:
            return np.asarray(root[self.path][start:stop])


@dataclass(frozen=True)
class MatrixRows:
    matrix: RowMatrix
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def read(self, start: int, stop: int) -> np.ndarray:
        return (
            stack(list(self.matrix.pieces(start, stop)), self.shape[1]).toarray().astype(self.dtype)
        )
