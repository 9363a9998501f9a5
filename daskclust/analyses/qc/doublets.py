"""Doublets in one sample, from artificial ones and a classifier, as in scDblFinder (Germain
2022)."""

import numpy as np
from scipy import sparse

from daskclust.maths.counts import row_totals
from daskclust.maths.logistic import fit_binary_logistic
from daskclust.maths.neighbours import link_matrix, nearest_neighbours
from daskclust.maths.pca import principal_components, signal_weights
from daskclust.maths.products import multiply

RATE_PER_CELL = 0.008 / 1000  # 10x Genomics' figure for its 3' chemistry
MOST_RATE = 0.3
ARTIFICIAL = 0.4, 3000, 15_000  # for each real cell, but at least and at most
MOST_COMPARED = 20_000  # real cells, among which neighbours are looked for
COMPONENTS = 14
NEIGHBOURS = 10, 30, 80
ROUNDS = 4
CLEAREST = 0.4  # of the artificial doublets
PRIOR_CELLS = 200  # the weight of the expected rate, against the sample's own evidence


def expected_rate(cells: int) -> float:
    return min(RATE_PER_CELL * cells, MOST_RATE)


def _features(
    scores: np.ndarray,
    sizes: np.ndarray,
    links: list[sparse.csr_matrix],
    artificial: np.ndarray,
    single: np.ndarray,
) -> np.ndarray:
    """The share of doublets among each cell's neighbours, and its size beside the singlets'."""
    peers = single + 1e-3
    known = np.column_stack([artificial, artificial | single, peers, peers[:, None] * sizes])
    sums = [multiply(own, known.astype(np.float32)) for own in links]
    shares = [(own[:, 0] + 0.5) / (own[:, 1] + 1) for own in sums]
    usual = sums[-1][:, 3:] / sums[-1][:, 2:3]
    odds, larger = np.log(shares / (1 - np.array(shares))).T, sizes - usual
    plain = np.column_stack([odds, larger, sizes])
    features = np.column_stack([plain, larger**2, odds[:, -1:] * plain, scores[:, :10]])
    standard = (features - features.mean(axis=0)) / features.std(axis=0).clip(1e-6)
    return np.column_stack([standard, np.ones(len(standard), np.float32)])


def score_doublets(
    counts: sparse.csr_matrix, totals: np.ndarray, rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Each cell's probability of being a doublet. `counts` has the informative genes only."""
    cells = counts.shape[0]
    made = int(np.clip(ARTIFICIAL[0] * cells, *ARTIFICIAL[1:]))
    first = rng.integers(0, cells, made)
    second = (first + rng.integers(1, cells, made)) % cells
    both = [counts, counts[first] + counts[second]]
    _, variances, scores, _ = principal_components(both, COMPONENTS, True, rng)
    scores *= signal_weights(variances, counts.shape[1]).astype(np.float32)
    detected = np.concatenate([np.diff(block.indptr) for block in both])
    own = np.concatenate([row_totals(block) for block in both])
    sizes = np.log1p(
        np.column_stack([np.r_[totals, totals[first] + totals[second]], detected, own])
    ).astype("f4")
    artificial = np.arange(cells + made) >= cells
    compared = np.r_[np.sort(rng.permutation(cells)[:MOST_COMPARED]), np.flatnonzero(artificial)]
    near = compared[nearest_neighbours(scores, scores[compared], NEIGHBOURS[-1] + 1)]
    near = np.where(near[:, :-1] == np.arange(len(near))[:, None], near[:, -1:], near[:, :-1])
    links = [link_matrix(near[:, :count]) for count in NEIGHBOURS]
    single, chances = ~artificial, np.zeros(cells)
    weights = None
    for _ in range(ROUNDS):
        # Real cells that look like doublets are left out, or they would teach the opposite.
        features, trained = _features(scores, sizes, links, artificial, single), artificial | single
        weights = fit_binary_logistic(features[trained], artificial[trained], 0.5, weights)
        odds = features @ weights - np.log(made / single.sum())
        # Where the clearest artificial doublets lie, nearly every real cell is a doublet too.
        among = np.count_nonzero(odds[:cells] > np.quantile(odds[cells:], 1 - CLEAREST))
        share = min(
            (among / CLEAREST + PRIOR_CELLS * rate) / (cells + PRIOR_CELLS), max(3 * rate, 0.15)
        )
        chances = 1 / (1 + (1 - share) / share * np.exp(-odds[:cells].clip(-30, 30)))
        single[:cells] = odds[:cells] <= np.quantile(odds[:cells], 1 - 0.8 * share)
    return chances.astype(np.float32)
