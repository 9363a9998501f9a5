"""Choose genes for some cells by scEC's heterogeneity I(g)."""

from functools import reduce
from operator import add

import numpy as np

from daskclust.maths.compact import BAND_CELLS, CompactRows
from daskclust.maths.entropy import add_other_terms, depth_heterogeneity, histogram_of, top_genes
from daskclust.maths.totals import add_rows

BATCH_GROUPS = 32  # more batches are pooled: no single one then has much say


def informative_genes(
    cells: CompactRows, count: int, allowed: np.ndarray, batches: np.ndarray | None = None
) -> np.ndarray:
    """Rank by the I(g) that neither batch nor depth explains, times the root of the gene's total.

    Unweighted, I(g) is highest for genes seen in a handful of cells.
    """
    groups = np.zeros(len(cells), np.int64)
    if batches is not None:
        groups = np.unique(batches, return_inverse=True)[1] % BATCH_GROUPS
    starts = range(0, len(cells), BAND_CELLS)
    histogram = reduce(add, (histogram_of(cells[at : at + BAND_CELLS]) for at in starts))
    shrinkage, of_others = histogram.shrinkage(), np.zeros(cells.genes)
    if not histogram.is_complete:
        for _, band in cells.bands():
            add_other_terms(band, shrinkage, of_others)
    within, totals = histogram.heterogeneity(shrinkage, of_others), shrinkage.totals
    if groups.max() > 0:
        add_rows(cells, groups, by_batch := np.zeros((groups.max() + 1, cells.genes)))
        within -= shrinkage.inter_cluster(by_batch, np.bincount(groups))
    excess = np.maximum(within - depth_heterogeneity(cells.totals, groups), 0) + 1e-3 * within
    return top_genes(np.where(allowed & (totals > 0), excess * np.sqrt(totals), -np.inf), count)
