"""Outliers in one sample. A cell is judged beside its own type, so that no type is lost whole."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskclust.fields import DYING, KEPT, OUTLIER_DEVIATIONS, REASONS
from daskclust.maths.groups import group_sums, members_by_group, renumber
from daskclust.maths.kmeans import k_means
from daskclust.maths.pca import principal_components
from daskclust.maths.products import multiply
from daskclust.maths.rows import unit_rows

LEAST_SPREAD = 0.25  # of a log total; and so a cell is within 2.7-fold of the usual, or stays
MAD_TO_DEVIATION = 1.4826  # for a normal distribution
LEAST_MITO = 0.1  # no lower share is an outlier
# This share of a sample, with the fewest mitochondrial counts, is taken to be alive.
SURELY_ALIVE = 0.1
MOST_ROUNDS = 20
# A type may be rich in mitochondria if this share more of its cells are so than of all others.
OF_A_TYPE = 0.5
# Its other counts must be this share of a poor healthy cell's, and in each part of it this share.
INTACT = 0.75
PART_INTACT = 0.5
POOR_CELL = 0.25  # the quantile
# Rough types are found among so many cells, and a type's profile leans on so many counts of all.
FITTED_CELLS = 4000
COMPONENTS = 15
PRIOR_COUNTS = 100
CELLS_PER_GROUP = 50
MOST_GROUPS = 30
FEWEST_PEERS = 8


class Limits(NamedTuple):
    """These are one sample's limits. A cell beyond them stays if its whole type is."""

    fewest_counts: float
    most_counts: float
    fewest_genes: float
    most_genes: float
    most_mito: float


class RoughTypes(NamedTuple):
    groups: np.ndarray  # of each cell
    likeness: np.ndarray  # At [a, b], it is the log-likelihood of a's counts under b's profile.


def _log_profiles(totals: np.ndarray) -> np.ndarray:
    prior = PRIOR_COUNTS * (totals.sum(axis=0) + 1) / (totals.sum() + totals.shape[1])
    totals = totals + prior
    return np.log(totals / totals.sum(axis=1, keepdims=True)).astype(np.float32)


def rough_types(counts: sparse.csr_matrix, rng: np.random.Generator) -> RoughTypes:
    """Return a rough type for cells in random order.

    They go by likelihood in the end, since in an embedding shallow cells gather whatever their
    type.
    """
    some = counts[:FITTED_CELLS]
    rows = unit_rows(principal_components([some], COMPONENTS, True, rng).scores)
    groups = k_means(rows, int(np.clip(len(rows) // CELLS_PER_GROUP, 2, MOST_GROUPS)), rng)
    for cells in some, counts:
        logs = _log_profiles(group_sums(some, groups))
        groups = renumber(multiply(cells, logs.T).argmax(axis=1))
    totals = group_sums(counts, groups)
    return RoughTypes(groups, totals @ _log_profiles(totals).T)


def usual_range(values: np.ndarray, least_spread: float = LEAST_SPREAD) -> tuple[float, float]:
    middle = np.median(values)
    reach = OUTLIER_DEVIATIONS * max(
        MAD_TO_DEVIATION * np.median(np.abs(values - middle)), least_spread
    )
    return middle - reach, middle + reach


def _mito_limit(mito: np.ndarray) -> float:
    """Find the limit from the lowest shares up, since most of a sample may be dying."""
    limit = max(float(np.quantile(mito, SURELY_ALIVE)), LEAST_MITO)
    for _ in range(MOST_ROUNDS):
        if (wider := usual_range(mito[mito <= limit], 0)[1]) <= limit:
            break
        limit = wider
    return limit


def _are_dying(
    totals: np.ndarray,
    mito: np.ndarray,
    limit: float,
    types: list[np.ndarray],
    likeness: np.ndarray,
) -> np.ndarray:
    """Cells of any type may be torn, and then keep their mitochondria and lose the rest. Heart
    muscle is one type, and has plenty of both."""
    is_rich = mito > limit
    others = totals * (1 - mito)
    poor_cell = np.quantile(others[~is_rich], POOR_CELL)
    in_doubt = np.zeros(len(mito), bool)
    for own in types:
        if len(rich := own[is_rich[own]]) >= max(FEWEST_PEERS, OF_A_TYPE * len(own)):
            in_doubt[own] = np.median(others[rich]) >= PART_INTACT * poor_cell
    elsewhere = is_rich[~in_doubt].sum() / (~in_doubt).sum().clip(1)
    for own in types:
        in_doubt[own] &= is_rich[own].mean() >= elsewhere + OF_A_TYPE
    # Torn cells gather for being shallow, so a shallow group shares its nearest type's fate.
    is_intact = np.array([np.median(others[own]) >= INTACT * poor_cell for own in types])
    nearest = np.where(is_intact, likeness, -np.inf).argmax(axis=1)
    for number in np.flatnonzero(~is_intact):
        in_doubt[types[number]] &= in_doubt[types[nearest[number]][0]]
    if (doubted := in_doubt & is_rich).any() and np.median(others[doubted]) >= INTACT * poor_cell:
        is_rich[doubted] = mito[doubted] > usual_range(mito[doubted], 0)[1]
    return is_rich


def find_outliers(
    totals: np.ndarray, genes: np.ndarray, mito: np.ndarray, types: RoughTypes
) -> tuple[np.ndarray, Limits]:
    """Return each cell's position in REASONS, or KEPT. It must be odd in its sample and in its
    type.
    """
    groups = [own for _, own in members_by_group(types.groups)]
    most_mito = _mito_limit(mito)
    is_alive = ~_are_dying(totals, mito, most_mito, groups, types.likeness)
    reasons = np.full(len(totals), KEPT, np.int8)
    ranges = {}
    for noun, values in ("genes", np.log(genes)), ("counts", np.log(totals)):
        ranges[noun] = usual_range(values[is_alive])
        low, high = (np.full(len(values), x) for x in ranges[noun])
        for own in groups:
            if len(peers := own[is_alive[own]]) >= FEWEST_PEERS:
                own_low, own_high = usual_range(values[peers])
                low[own] = np.minimum(low[own], own_low)
                high[own] = np.maximum(high[own], own_high)
        reasons[values < low] = REASONS.index(f"too few {noun}")
        reasons[values > high] = REASONS.index(f"too many {noun}")
    reasons[~is_alive] = REASONS.index(DYING)
    return reasons, Limits._make(np.r_[np.exp([*ranges["counts"], *ranges["genes"]]), most_mito])
