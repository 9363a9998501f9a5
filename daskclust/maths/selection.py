"""Choose genes for some cells by scEC's heterogeneity I(g)."""

import numpy as np
from scipy.special import xlogy

from daskclust.maths.compact import CompactRows
from daskclust.maths.entropy import Shrinkage, depth_heterogeneity, top_genes
from daskclust.maths.jit import kernel
from daskclust.maths.totals import add_rows

TALLIED = 8  # counts below this are tallied, so that few logs are taken
BATCH_GROUPS = 32  # more batches are pooled: no single one then has much say


@kernel
def _tally(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, table: np.ndarray, depths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    values, genes, used = np.empty(len(data), np.float32), np.empty(len(data), np.int32), 0
    for cell in range(len(depths)):
        depth = 0.0
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            value = data[at]
            depth += value
            if value < TALLIED and value == np.floor(value):
                table[np.uint32(indices[at]), np.uint32(value)] += 1
            else:
                values[used], genes[used] = value, indices[at]
                used += 1
        depths[cell] = depth
    return values[:used].copy(), genes[:used].copy()


def informative_genes(
    cells: CompactRows, count: int, allowed: np.ndarray, batches: np.ndarray | None = None
) -> np.ndarray:
    """Rank by the I(g) that neither batch nor depth explains, times the root of the gene's total.

    Unweighted, I(g) is highest for genes seen in a handful of cells.
    """
    size, width = len(cells), cells.genes
    groups = np.zeros(size, np.int64)
    if batches is not None:
        groups = np.unique(batches, return_inverse=True)[1] % BATCH_GROUPS
    table, depths, others = np.zeros((width, TALLIED), np.int32), np.empty(size), []
    by_batch = np.zeros((groups.max() + 1, width))
    totals, squares, detected = np.zeros((3, width))
    for band, block in cells.bands():
        others.append(_tally(block.data, block.indices, block.indptr, table, depths[band]))
        if len(by_batch) > 1:
            add_rows(block, groups[band], by_batch)
    for values, genes in others:
        detected += np.bincount(genes, minlength=width)
        totals += np.bincount(genes, values, width)
        squares += np.bincount(genes, np.square(values, dtype=float), width)
    levels = np.arange(TALLIED)
    totals, squares = totals + table @ levels, squares + table @ levels**2
    table[:, 0] = size - detected - table.sum(axis=1)
    shrinkage = Shrinkage.of(size, totals, squares)
    floor, slope = shrinkage.floor, shrinkage.slope
    gene, level = np.nonzero(table * (totals > 0)[:, None])
    shares = floor[gene] + slope[gene] * level
    within = np.bincount(gene, table[gene, level] * xlogy(shares, size * shares), width)
    for values, genes in others:
        shares = floor[genes] + slope[genes] * values
        within += np.bincount(genes, shares * np.log(size * shares), width)
    if len(by_batch) > 1:
        within -= shrinkage.inter_cluster(by_batch, np.bincount(groups))
    excess = np.maximum(within - depth_heterogeneity(depths, groups), 0) + 1e-3 * within
    return top_genes(np.where(allowed & (totals > 0), excess * np.sqrt(totals), -np.inf), count)
