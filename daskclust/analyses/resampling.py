"""Random copies of cells, as a matrix of their own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.engine.ranges import ranges
from daskclust.engine.run import Blocks, Run, stream
from daskclust.engine.spans import Span
from daskclust.inputs.rowstore import PART_NONZEROS, RowStore

THINNED_TOGETHER = 64  # rows that share a random stream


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


def _measure(span: Span, counts: sparse.csr_matrix) -> tuple[np.ndarray, np.dtype]:
    return np.diff(counts.indptr), counts.dtype


def measure_rows(run: Run, blocks: Blocks) -> tuple[np.ndarray, np.dtype]:
    """Each row's number of nonzeros; and float32, unless some value needs float64."""
    lengths, dtypes = zip(*run.map("Measuring rows", _measure, blocks.each()))
    return np.concatenate(lengths), np.result_type(*set(dtypes))
