"""Sparse rows times a dense matrix, several times as fast as SciPy's and without the GIL."""

import numpy as np
from scipy import sparse

from daskclust.maths.jit import kernel

VECTOR_WIDTH = 32  # rows this wide are all vector instructions, with no scalar tail


@kernel
def _multiply(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, dense: np.ndarray
) -> np.ndarray:
    product = np.zeros((len(indptr) - 1, dense.shape[1]), dense.dtype)
    for cell in range(len(product)):
        out, at, stop = product[cell], indptr[cell], indptr[cell + 1]
        while at + 4 <= stop:  # four at once, to load and store `out` a quarter as often
            a, b = dense[indices[at]], dense[indices[at + 1]]
            c, d = dense[indices[at + 2]], dense[indices[at + 3]]
            p, q, r, s = data[at], data[at + 1], data[at + 2], data[at + 3]
            for column in range(len(out)):
                out[column] += (p * a[column] + q * b[column]) + (r * c[column] + s * d[column])
            at += 4
        for rest in range(at, stop):
            a, p = dense[indices[rest]], data[rest]
            for column in range(len(out)):
                out[column] += p * a[column]
    return product


@kernel
def _multiply_transposed(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, dense: np.ndarray, columns: int
) -> np.ndarray:
    product = np.zeros((columns, dense.shape[1]), dense.dtype)
    for cell in range(len(dense)):
        row = dense[cell]
        for at in range(indptr[cell], indptr[cell + 1]):
            out, value = product[indices[at]], data[at]
            for column in range(len(row)):
                out[column] += value * row[column]
    return product


def _padded(block: sparse.csr_matrix, dense: np.ndarray) -> tuple[np.ndarray, ...]:
    padded = np.zeros((len(dense), -(-dense.shape[1] // VECTOR_WIDTH) * VECTOR_WIDTH), dense.dtype)
    padded[:, : dense.shape[1]] = dense
    return block.data.astype(dense.dtype, copy=False), block.indices, block.indptr, padded


def multiply(block: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """block @ dense. A row's result does not depend on the rows beside it, as with BLAS it may."""
    return np.ascontiguousarray(_multiply(*_padded(block, dense))[:, : dense.shape[1]])


def multiply_transposed(block: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """block.T @ dense."""
    product = _multiply_transposed(*_padded(block, dense), block.shape[1])
    return np.ascontiguousarray(product[:, : dense.shape[1]])
