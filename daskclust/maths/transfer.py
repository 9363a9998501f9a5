"""Transfer labels from a reference, and notice the query's types that it lacks."""

import numpy as np
from scipy import sparse

from daskclust.maths.counts import group_totals, scale_to_total
from daskclust.maths.rows import unit_rows

INVERSE_PENALTY = 10.0
POOR_FIT = 0.65  # of the best-fitting query type's
POOR_LONE_FIT = 0.35


def fit_classifier(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and intercepts of a multinomial logistic regression."""
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=INVERSE_PENALTY, max_iter=500).fit(scores.astype(float), labels)
    weights, intercepts = model.coef_.T, model.intercept_
    if weights.shape[1] == 1:  # two classes get one column, for the second
        weights, intercepts = np.pad(weights, ((0, 0), (1, 0))), np.pad(intercepts, (1, 0))
    return weights.astype(np.float32), intercepts.astype(np.float32)


def profiles(counts: sparse.csr_matrix, labels: np.ndarray, count: int) -> np.ndarray:
    """The root of each group's mean shares, which unlike the mean root is free of depth."""
    return unit_rows(np.sqrt(group_totals(scale_to_total(counts, 1), labels, count)))


def unmatched_types(
    query: np.ndarray, sizes: np.ndarray, reference: np.ndarray, matches: np.ndarray
) -> np.ndarray:
    """Which of the query's types are unlike the reference type that most of their cells chose.

    Distance alone cannot tell, since a platform moves every type. So each side is centred on the
    types that do match, and the two profiles must point the same way from there.
    """
    matched = reference[matches]
    if len(set(matches)) == 1:  # nothing to centre on but the reference itself
        centre = reference.mean(axis=0)
        fit = (unit_rows(query - centre) * unit_rows(matched - centre)).sum(axis=1)
        return fit < max(POOR_LONE_FIT, POOR_FIT * fit.max())
    trust = np.ones(len(query))
    for _ in range(3):
        best = np.zeros(len(reference))
        np.maximum.at(best, matches, trust)
        # Each reference type counts once, shared among the query types that chose it.
        weights = trust * sizes / np.bincount(matches, trust * sizes)[matches] * best[matches]
        weights /= weights.sum()
        fit = (unit_rows(query - weights @ query) * unit_rows(matched - weights @ matched)).sum(
            axis=1
        )
        trust = np.maximum(fit / max(fit.max(), 1e-9), 0.01) ** 4
    return fit < max(POOR_LONE_FIT, POOR_FIT * fit.max())
