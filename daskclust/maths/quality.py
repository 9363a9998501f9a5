"""Each cell's totals, and a fingerprint by which to find its copies."""

import numpy as np
from scipy import sparse

from daskclust.maths.jit import kernel


@kernel
def _measure(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    cells = len(indptr) - 1
    sums, prints = np.zeros((cells, 3)), np.zeros(cells, np.uint64)
    for cell in range(cells):
        total = shared = mito = mixed = 0.0
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, value = np.uint32(indices[at]), np.float64(data[at])
            total += value
            shared += value * weights[gene, 0]
            mito += value * weights[gene, 1]
            mixed += value * weights[gene, 2]
        sums[cell, 0], sums[cell, 1], sums[cell, 2] = total, shared, mito
        prints[cell] = np.float64(mixed).view(np.uint64)
    return sums, prints


def measure_weights(shared: np.ndarray, mito: np.ndarray) -> np.ndarray:
    """What `measure_cells` adds up. The last column is arbitrary, to tell cells apart."""
    arbitrary = np.random.default_rng(0).random(len(shared))
    return np.column_stack([shared, mito, arbitrary * shared]).astype(np.float64)


def measure_cells(block: sparse.csr_matrix, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's total over all, shared and mitochondrial genes; and its fingerprint."""
    return _measure(block.data, block.indices, block.indptr, weights)
