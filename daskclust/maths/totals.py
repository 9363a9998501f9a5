"""Sums of sparse rows by group."""

import numpy as np
from scipy import sparse

from daskclust.maths.counts import (
    sparsify,
)
from daskclust.maths.jit import kernel
from daskclust.maths.rows import indicator

DENSE_TOTALS = 2**22


@kernel
def _add_rows(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    for cell in range(len(groups)):
        if groups[cell] >= 0:
            row = sums[groups[cell]]
            for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                row[np.uint32(indices[at])] += data[at]


def add_rows(block: sparse.csr_matrix, groups: np.ndarray, sums: np.ndarray) -> None:
    """Add each row to sums[its group]; a group of -1 is left out."""
    _add_rows(block.data, block.indices, block.indptr, groups.astype(np.int64, copy=False), sums)


def group_totals(block: sparse.csr_matrix, groups: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, block.shape[1]))
    add_rows(block, groups, sums)
    return sums


@kernel
def _column_moments(data: np.ndarray, indices: np.ndarray, columns: int) -> np.ndarray:
    moments = np.zeros((2, columns))
    for at in range(len(data)):
        moments[0, np.uint32(indices[at])] += data[at]
        moments[1, np.uint32(indices[at])] += np.float64(data[at]) ** 2
    return moments


def column_moments(block: sparse.csr_matrix) -> np.ndarray:
    """Each column's sum, and its sum of squares."""
    return _column_moments(block.data, block.indices, block.shape[1])


class GroupTotals:
    """Sums by group over a span of cells: dense while that is small, and sparse beyond."""

    def __init__(self, groups: np.ndarray, count: int, genes: int) -> None:
        self._present = np.unique(groups[groups >= 0])
        self._sparse = sparse.csr_matrix((count, genes))
        small = len(self._present) * genes <= DENSE_TOTALS
        self._dense = np.zeros((len(self._present), genes)) if small else None

    def add(self, block: sparse.csr_matrix, groups: np.ndarray) -> None:
        if self._dense is not None:
            local = np.where(groups >= 0, np.searchsorted(self._present, groups), -1)
            add_rows(block, local, self._dense)
        else:
            members = indicator(groups[groups >= 0], self._sparse.shape[0]).tocsr()
            self._sparse += members @ block[groups >= 0]

    def total(self) -> sparse.csr_matrix:
        if self._dense is None:
            return self._sparse
        return indicator(self._present, self._sparse.shape[0]).tocsr() @ sparsify(self._dense)
