"""Sparse rows times a dense matrix, several times as fast as SciPy's and without the GIL.

The dense side is taken in panels of one fixed width, so that a row of a panel is a few whole
vector registers. Positions are unsigned, which spares numba its check for negative ones.
"""

from collections.abc import Iterator

import numpy as np
from numpy import uint64
from scipy import sparse

from daskclust.maths.jit import kernel

PANEL = 32
CACHE_LINE = 64


@kernel
def _multiply(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, panel: np.ndarray, out: np.ndarray
) -> None:
    sums, width = np.empty(PANEL, panel.dtype), uint64(PANEL)
    for cell in range(len(out)):
        genes, values = indices[indptr[cell] : indptr[cell + 1]], data[indptr[cell] :]
        whole = len(genes) // 4 * 4
        sums[:] = 0
        for at in range(0, whole, 4):  # four at once, to wait for `sums` a quarter as often
            i, j, k, m = uint64(at), uint64(at + 1), uint64(at + 2), uint64(at + 3)
            a, b = uint64(genes[i]) * width, uint64(genes[j]) * width
            c, d = uint64(genes[k]) * width, uint64(genes[m]) * width
            p, q, r, s = values[i], values[j], values[k], values[m]
            for n in range(width):
                sums[n] += (p * panel[a + n] + q * panel[b + n]) + (
                    r * panel[c + n] + s * panel[d + n]
                )
        for at in range(whole, len(genes)):
            a, p = uint64(genes[at]) * width, values[at]
            for n in range(width):
                sums[n] += p * panel[a + n]
        for column in range(out.shape[1]):
            out[cell, column] = sums[column]


@kernel
def _multiply_transposed(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, panel: np.ndarray, out: np.ndarray
) -> None:
    cells = len(indptr) - 1
    width = uint64(len(panel) // max(cells, 1))  # as a constant, it is unrolled and not vectorised
    for cell in range(cells):
        row = uint64(cell) * width
        for at in range(uint64(indptr[cell]), uint64(indptr[cell + 1])):
            first, value = uint64(indices[at]) * width, data[at]
            for n in range(width):
                out[first + n] += value * panel[row + n]


def _empty_panel(rows: int, dtype: np.dtype) -> np.ndarray:
    """Zeros, flat, with each row at the start of a cache line."""
    room = np.zeros(rows * PANEL + CACHE_LINE, dtype)
    first = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[first : first + rows * PANEL]


def _panels(dense: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    for left in range(0, dense.shape[1], PANEL):
        columns, panel = dense[:, left : left + PANEL], _empty_panel(len(dense), dense.dtype)
        panel.reshape(-1, PANEL)[:, : columns.shape[1]] = columns
        yield slice(left, left + columns.shape[1]), panel


def multiply(block: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """block @ dense. A row's result does not depend on the rows beside it, as with BLAS it may."""
    data, found = block.data.astype(dense.dtype, copy=False), []
    for columns, panel in _panels(dense):
        found.append(np.empty((block.shape[0], columns.stop - columns.start), dense.dtype))
        _multiply(data, block.indices, block.indptr, panel, found[-1])
    return found[0] if len(found) == 1 else np.hstack(found)


def multiply_transposed(block: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """block.T @ dense."""
    data = block.data.astype(dense.dtype, copy=False)
    product = np.empty((block.shape[1], dense.shape[1]), dense.dtype)
    for columns, panel in _panels(dense):
        sums = _empty_panel(len(product), dense.dtype)
        _multiply_transposed(data, block.indices, block.indptr, panel, sums)
        product[:, columns] = sums.reshape(-1, PANEL)[:, : columns.stop - columns.start]
    return product
