"""Views of a matrix with other rows: a subset of them, or random copies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.counts import narrowest_dtype
from daskclust.steps.run import Run, Span, per_span, stream
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.pieces import wanted_pieces
from daskclust.storage.ranges import ranges
from daskclust.storage.rowstore import PART_NONZEROS, RowStore

THINNED_TOGETHER = 64  # rows that share a random stream


@dataclass(frozen=True)
class Subset:
    matrix: RowMatrix
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.matrix.shape[1]

    @property
    def nonzeros(self) -> int:
        return self.matrix.nonzeros * len(self.rows) // self.matrix.shape[0]

    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        for piece, wanted in wanted_pieces(self.matrix, self.rows[start:stop]):
            yield piece[wanted]


@dataclass(frozen=True)
class Copies:
    """Row i is row draws[i] of the store, with each count kept with probability `keep`."""

    store: RowStore
    draws: np.ndarray
    keep: float
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.draws), self.store.shape[1]

    @property
    def nonzeros(self) -> int:
        return self.store.nonzeros * len(self.draws) // self.store.shape[0]

    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        group = THINNED_TOGETHER
        step = max(PART_NONZEROS * len(self.draws) // max(self.nonzeros, 1) // group, 1) * group
        for low, high in ranges(start, stop, step):
            if self.keep == 1:
                yield self.store.take(self.draws[low:high])
                continue
            first = low // group * group
            rows = self.store.take(self.draws[first : -(-high // group) * group])
            for a, b in ranges(0, rows.shape[0], group):
                values = rows.data[rows.indptr[a] : rows.indptr[b]]
                values[:] = stream(self.seed, "thinning", first + a).binomial(
                    values.astype(np.int64), self.keep
                )
            rows.eliminate_zeros()
            yield rows[low - first : high - first]


def draw_rows(available: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Every row once and the rest at random, shuffled; or a subsample, if fewer are wanted."""
    extra = rng.integers(0, available, max(wanted - available, 0), np.int32)
    return rng.permutation(np.r_[np.arange(available, dtype=np.int32), extra])[:wanted]


@dataclass(frozen=True)
class _Measure:
    matrix: RowMatrix

    def __call__(self, span: Span) -> tuple[np.ndarray, np.dtype]:
        found = [
            (np.diff(p.indptr), narrowest_dtype(p.data))
            for p in self.matrix.pieces(span.start, span.stop)
        ]
        return _joined(found)


def _joined(found: list[tuple[np.ndarray, np.dtype]]) -> tuple[np.ndarray, np.dtype]:
    return np.concatenate([lengths for lengths, _ in found]), np.result_type(
        *{dtype for _, dtype in found}
    )


def measure_rows(run: Run, matrix: RowMatrix) -> tuple[np.ndarray, np.dtype]:
    """Each row's number of nonzeros, and the narrowest dtype that holds all values exactly."""
    cells = matrix.shape[0]
    return _joined(run.map("Measuring rows", _Measure(matrix), per_span(cells), cells))
