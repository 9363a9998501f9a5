"""Outliers in one sample. A cell is judged beside its own type, so that no type is lost whole."""

import numpy as np
from scipy import sparse

from daskclust.inputs.reasons import KEPT, REASONS
from daskclust.maths.kmeans import k_means
from daskclust.maths.pca import principal_components
from daskclust.maths.products import multiply
from daskclust.maths.rows import members_by_group, renumber, unit_rows
from daskclust.maths.totals import group_totals

DEVIATIONS = 4.0  # median absolute deviations, scaled as standard deviations
LEAST_SPREAD = 0.25  # of a log total; and so a cell is within 2.7-fold of the usual, or stays
LEAST_MITO = 0.1  # no lower share is an outlier
HEALTHY_GENES = 0.7  # of the sample's median: a type with these may be rich in mitochondria
CELLS_PER_GROUP, MOST_GROUPS, FEWEST_PEERS = 50, 30, 8


def rough_types(counts: sparse.csr_matrix, rng: np.random.Generator) -> np.ndarray:
    """By likelihood in the end, since in an embedding shallow cells gather whatever their type."""
    rows = unit_rows(principal_components([counts], 15, True, rng).scores)
    groups = k_means(rows, int(np.clip(len(rows) // CELLS_PER_GROUP, 2, MOST_GROUPS)), rng)
    for _ in range(2):
        totals = group_totals(counts, groups, groups.max() + 1)
        totals += 100 * (totals.sum(axis=0) + 1) / (totals.sum() + totals.shape[1])
        logs = np.log(totals / totals.sum(axis=1, keepdims=True)).astype(np.float32)
        groups = renumber(multiply(counts, logs.T).argmax(axis=1))
    return groups


def _limits(values: np.ndarray, least_spread: float) -> tuple[float, float]:
    middle = np.median(values)
    reach = DEVIATIONS * max(1.4826 * np.median(np.abs(values - middle)), least_spread)
    return middle - reach, middle + reach


def find_outliers(
    totals: np.ndarray, genes: np.ndarray, mito: np.ndarray, types: np.ndarray
) -> np.ndarray:
    """Each cell's position in REASONS, or KEPT. It must be odd in its sample and in its type."""
    reasons, groups = np.full(len(totals), KEPT, np.int8), members_by_group(types)
    limit, rich = max(_limits(mito, 0)[1], LEAST_MITO), np.zeros(len(mito), bool)
    for _, own in groups:
        is_healthy = (
            np.median(genes[own]) >= HEALTHY_GENES * np.median(genes) and np.median(mito[own]) < 0.5
        )
        is_type = is_healthy and len(own) >= FEWEST_PEERS and np.median(mito[own]) < 4 * limit
        rich[own] = mito[own] > (max(_limits(mito[own], 0)[1], limit) if is_type else limit)
    for noun, values in ("genes", np.log(genes)), ("counts", np.log(totals)):
        low, high = (np.full(len(values), x) for x in _limits(values, LEAST_SPREAD))
        for own in (own for _, own in groups if len(own) >= FEWEST_PEERS):
            own_low, own_high = _limits(values[own], LEAST_SPREAD)
            low[own], high[own] = np.minimum(low[own], own_low), np.maximum(high[own], own_high)
        reasons[values < low] = REASONS.index(f"too few {noun}")
        reasons[values > high] = REASONS.index(f"too many {noun}")
    reasons[rich] = REASONS.index("too many mitochondrial counts")
    return reasons
