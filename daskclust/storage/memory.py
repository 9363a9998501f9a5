"""Matrices that a Python caller holds: NumPy, SciPy and Dask arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.maths.counts import shift_columns
from daskclust.storage.cleaning import to_clean_csr
from daskclust.storage.matrix import ColumnMajor, Matrix, compressed_pieces, dense_pieces, stack
from daskclust.storage.ranges import ranges

ORIGIN = "the AnnData"


@dataclass(frozen=True)
class Held:
    """Read in place by threads. For a cluster, the driver stages it in the work store."""

    array: Any

    @property
    def shape(self) -> tuple[int, int]:
        return tuple(self.array.shape)

    @property
    def nonzeros(self) -> int:
        if sparse.issparse(self.array) or isinstance(self.array, np.ndarray):
            return int(self.array.size)
        return self.shape[0] * self.shape[1] // 10  # not known yet; counts are about this sparse


@dataclass(frozen=True)
class HeldRows(Held):
    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        if not sparse.issparse(self.array):
            return dense_pieces(self.array, start, stop, ORIGIN)
        arrays = {name: getattr(self.array, name) for name in ("data", "indices", "indptr")}
        return compressed_pieces(arrays, start, stop, self.shape[1], ORIGIN)


@dataclass(frozen=True)
class BackedView(Held):
    """A view of a backed AnnData, whose X would load all of its rows at once."""

    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        whole, rows = (
            self.array._adata_ref,
            np.arange(self.array._adata_ref.n_obs)[self.array._oidx],
        )
        for low, high in ranges(start, stop, 1000):
            wanted, order = np.unique(rows[low:high], return_inverse=True)
            yield to_clean_csr(whole.X[wanted][order][:, self.array._vidx], ORIGIN)


@dataclass(frozen=True)
class HeldColumns(Held, ColumnMajor):
    def gene_indptr(self) -> np.ndarray:
        return self.array.indptr

    def gene_rows(self, start: int, stop: int) -> sparse.csr_matrix:
        return stack(list(HeldRows(self.array.T).pieces(start, stop)), self.shape[0])


@dataclass(frozen=True)
class DaskMatrix(Held):
    """The caller's graph, computed once, a chunk to a task."""

    def chunks(self) -> list[tuple[int, int, Any]]:
        """Each chunk as a Delayed, with its first cell and first gene."""
        rows, columns = (np.cumsum([0, *sizes]) for sizes in self.array.chunks)
        blocks = self.array.to_delayed()
        return [(int(rows[i]), int(columns[j]), blocks[i, j]) for i, j in np.ndindex(blocks.shape)]

    def probe(self) -> sparse.csr_matrix:
        return to_clean_csr(self.array[:384].compute(), ORIGIN)


def place_chunk(chunk: Any, first_gene: int, genes: int) -> sparse.csr_matrix:
    return shift_columns(to_clean_csr(chunk, ORIGIN), first_gene, genes)


def held_matrix(array: Any) -> Matrix:
    if hasattr(array, "__dask_graph__"):
        return DaskMatrix(array)
    if not sparse.issparse(array):
        return HeldRows(np.asarray(array))
    return HeldColumns(array) if array.format == "csc" else HeldRows(array.tocsr())
