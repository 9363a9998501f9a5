"""Choosing genes by their heterogeneity."""

import numpy as np

from daskclust.errors import InputError
from daskclust.maths.entropy import depth_heterogeneity, top_genes
from daskclust.steps.survey import Survey

SCEC_GENES = 500
SCEC_LEAST_COUNTS = 100
BATCH_GROUPS = 64  # more batches are pooled for gene selection: no single one then has much say


def informative_genes(
    surveyed: Survey,
    heterogeneity: np.ndarray,
    shared: np.ndarray,
    batches: np.ndarray | None,
    count: int,
) -> np.ndarray:
    """Rank by the I(g) that neither batch nor depth explains, times the root of the gene's total.

    Unweighted, I(g) is highest for genes seen in a handful of cells.
    """
    depths, totals = surveyed.kept(surveyed.quality.depths), surveyed.shrinkage.totals
    groups = np.zeros(len(depths), np.int8) if batches is None else batches % BATCH_GROUPS
    within = heterogeneity
    if batches is not None:
        sizes = np.bincount(groups, minlength=surveyed.group_totals.shape[0])
        within = within - surveyed.shrinkage.inter_cluster(surveyed.group_totals, sizes)
    excess = np.maximum(within - depth_heterogeneity(depths, groups), 0) + 1e-3 * within
    return top_genes(np.where(shared & (totals > 0), excess * np.sqrt(totals), -np.inf), count)


def scec_genes(
    scores: np.ndarray, totals: np.ndarray, count: int | None, threshold: float | None = None
) -> np.ndarray:
    """The paper's rule: among genes with 100 counts, the top `count`, or all above `threshold`.

    NaN scores are never chosen. Where no gene has 100 counts, any that is seen will do.
    """
    enough = totals >= SCEC_LEAST_COUNTS
    allowed = (enough if enough.any() else totals > 0) & (scores > (threshold or -np.inf))
    if not allowed.any():
        raise InputError(f"No gene has a heterogeneity above {threshold or 0}. Lower --threshold.")
    count = count or (SCEC_GENES if threshold is None else len(scores))
    return top_genes(np.where(allowed, scores, -np.inf), count)
