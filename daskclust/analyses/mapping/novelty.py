"""Notice the query's types that the reference lacks."""

import numpy as np
from scipy import sparse

from daskclust.maths.counts import scale_to_total
from daskclust.maths.kmeans import k_means
from daskclust.maths.rows import (
    group_means,
    members_by_group,
    shrunken_whitening,
    squared_distances,
    unit_rows,
)
from daskclust.maths.totals import group_totals

# A fit is a cosine; these two are shares of the best fit among the query's types.
POOR_FIT, GOOD_FIT = 2 / 3, 0.8
POOR_LONE_FIT = 0.35
FAR = 2.2  # times the squared distance of the farthest type that fits well
STEADY_PROFILE_CELLS, NOISY_CELLS = 30, 1.0
OUTSKIRTS = 0.4  # no cell counts as farther than this share of its own cluster does
UNFAMILIAR = 1.5, 1.5  # a piece this many times as far as is usual, and this much farther


def profiles(counts: sparse.csr_matrix, labels: np.ndarray, count: int) -> np.ndarray:
    """The root of each group's mean shares, which unlike the mean root is free of depth."""
    return unit_rows(np.sqrt(group_totals(scale_to_total(counts, 1), labels, count)))


def _centres(
    query: np.ndarray, sizes: np.ndarray, reference: np.ndarray, matches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The middle of the types that match well, in the query and in the reference."""
    if len(set(matches)) == 1:  # one match cannot tell a shift from a different type
        return reference.mean(axis=0), reference.mean(axis=0)
    trust, matched = np.ones(len(query)), reference[matches]
    for _ in range(3):
        best = np.zeros(len(reference))
        np.maximum.at(best, matches, trust)
        # Each reference type counts once, shared among the query types that chose it.
        weights = trust * sizes / np.bincount(matches, trust * sizes)[matches] * best[matches]
        centres = weights @ query / weights.sum(), weights @ matched / weights.sum()
        fit = (unit_rows(query - centres[0]) * unit_rows(matched - centres[1])).sum(axis=1)
        trust = np.maximum(fit / max(fit.max(), 1e-9), 0.01) ** 4
    return centres


def unmatched_types(
    query: np.ndarray,
    sizes: np.ndarray,
    reference: np.ndarray,
    known_sizes: np.ndarray,
    chances: np.ndarray,
) -> np.ndarray:
    """Which of the query's types are like no reference type, nor a blend of their likeliest two.

    Distance alone cannot tell, since a platform moves every type. So each side is centred on the
    types that do match, and two profiles must point the same way from there.
    """
    scale = (
        np.vstack([query, reference]).mean(axis=0) + 0.005
    ) ** -0.25  # a few genes hold most counts
    query, reference = query * scale, reference * scale
    first, second = np.argsort(-chances, axis=1)[:, :2].T
    query_centre, centre = _centres(query, sizes, reference, first)
    directions = unit_rows(query - query_centre)
    fit = directions @ unit_rows(reference - centre).T
    # The profile of a few cells is partly noise, with which nothing correlates.
    fit = np.minimum(fit * np.sqrt(1 + NOISY_CELLS / known_sizes), fit.max()).max(axis=1)
    for share in 0.2, 0.4, 0.6, 0.8:
        blend = np.sqrt(share * reference[first] ** 2 + (1 - share) * reference[second] ** 2)
        fit = np.maximum(fit, (directions * unit_rows(blend - centre)).sum(axis=1))
    distance, good = (
        squared_distances(query - query_centre, reference - centre).min(axis=1),
        fit >= GOOD_FIT * fit.max(),
    )
    far = ~good & (distance > FAR * distance[good].max(initial=0)) & (sizes >= STEADY_PROFILE_CELLS)
    return far | (fit < max(POOR_LONE_FIT, POOR_FIT * fit.max()))


def familiarity(
    known: np.ndarray,
    labels: np.ndarray,
    query: np.ndarray,
    pieces: np.ndarray,
    guessed: np.ndarray,
    types: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each piece of an aligned query, near 0 if the lineage has no cells like it.

    A piece's distance from the reference is in the cells' own standard deviations along that line,
    and is held against that of others with its `guessed` label, since a platform moves them all.
    """
    own = k_means(known, int(np.clip(len(known) // 40, 1, 60)), rng)
    own = np.unique(own * (labels.max() + 1) + labels, return_inverse=True)[1]
    sizes, theirs = np.bincount(pieces), np.bincount(own)
    middles, centres = group_means(query, pieces, len(sizes)), group_means(known, own, len(theirs))
    residuals = np.vstack([query - middles[pieces], known - centres[own]])
    whitening, width = (
        shrunken_whitening(residuals.T @ residuals / len(residuals), 0.2),
        known.shape[1],
    )
    squares = squared_distances(middles @ whitening, centres @ whitening)
    squares = np.maximum(squares - width * (1 / sizes[:, None] + 1 / theirs), 0)
    distances = np.sqrt(np.where(theirs >= min(3, int(theirs.max())), squares, np.inf).min(axis=1))
    by_cell = distances[pieces]
    for _, cells in members_by_group(types):  # every cluster has its outskirts
        by_cell[cells] = np.minimum(by_cell[cells], np.quantile(by_cell[cells], OUTSKIRTS))
    distances = np.bincount(pieces, by_cell) / sizes
    nearest_fits = np.zeros(labels.max() + 1)
    for label, cells in members_by_group(guessed):
        nearest_fits[label] = np.quantile(distances[pieces[cells]], 0.25)
    usual = np.bincount(pieces, nearest_fits[guessed]) / sizes
    usual = np.maximum(usual, np.quantile(distances[pieces], 0.35))
    limit = np.maximum(UNFAMILIAR[0] * usual, usual + UNFAMILIAR[1])
    return 1 / (1 + np.exp(np.minimum(4 * (distances - limit), 50)))
