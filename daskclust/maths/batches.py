"""Batch correction in the manner of Harmony, fitted on a sample and applied cell by cell."""

from dataclasses import dataclass

import numpy as np

from daskclust.maths.rows import (
    members_by_group,
    nearest,
    reassign,
    seed_centres,
    softmax,
    unit_rows,
)

SOFTNESS = 0.1
DIVERSITY = 2.0
RIDGE = 3.0
SLACK = 0.05
ROUNDS = 8
BALANCING_STEPS = 4
CELLS_PER_CLUSTER = 30


@dataclass(frozen=True)
class Correction:
    """Soft clusters of cell states, and how far each batch lies off each of them."""

    batches: np.ndarray
    centres: np.ndarray  # cluster, direction
    offsets: np.ndarray  # batch, cluster, direction
    log_shares: np.ndarray  # batch, cluster

    def __call__(self, scores: np.ndarray, batches: np.ndarray) -> np.ndarray:
        corrected = scores.copy()
        for batch, rows in members_by_group(batches):
            at = np.searchsorted(self.batches, batch)
            if at < len(self.batches) and self.batches[at] == batch:
                centres = unit_rows(self.centres + self.offsets[at])
                logits = unit_rows(scores[rows]) @ centres.T * np.float32(2 / SOFTNESS)
                corrected[rows] -= softmax(logits + self.log_shares[at]) @ self.offsets[at]
        return corrected


def _balanced_memberships(
    rows: np.ndarray, centres: np.ndarray, members: list[np.ndarray], batch_of: np.ndarray
) -> np.ndarray:
    """Soft clusters, with a penalty on a batch that has more than its share of one."""
    closeness = softmax(rows @ centres.T * np.float32(2 / SOFTNESS))
    shares = np.bincount(batch_of)[:, None] / len(rows)
    slack = np.minimum(SLACK * shares * len(rows) / len(centres), 1)  # small batches count too
    memberships, penalty = closeness, np.zeros((len(members), len(centres)), np.float32)
    for _ in range(BALANCING_STEPS):
        observed = np.array([memberships[rows].sum(axis=0) for rows in members])
        expected = shares * observed.sum(axis=0)
        wanted = DIVERSITY * np.log((expected + slack) / (observed + slack))
        penalty += (wanted - penalty).astype(np.float32) / (1 + DIVERSITY)  # undamped, it swings
        memberships = closeness * np.exp(penalty)[batch_of]
        memberships /= memberships.sum(axis=1, keepdims=True)
    return memberships


def _offsets(
    scores: np.ndarray, memberships: np.ndarray, members: list[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Cluster centres, batch offsets, and batch sizes in each cluster.

    Where a batch has few cells in a cluster, its offset leans on its offset over all clusters.
    """
    sizes = np.array([memberships[rows].sum(axis=0) for rows in members])[:, :, None]
    sums = np.array([memberships[rows].T @ scores[rows] for rows in members])
    overall = np.zeros_like(sums[:, :1])
    for _ in range(3):
        trust = sizes / (sizes + RIDGE)
        residuals = (sums - sizes * overall) / (sizes + RIDGE)
        centres = residuals.sum(axis=0) / (trust.sum(axis=0) + 1e-9)
        overall = (sums - sizes * centres).sum(axis=1, keepdims=True) / (
            sizes.sum(axis=1, keepdims=True) + 1
        )
    offsets = overall + (sums - sizes * (centres + overall)) / (sizes + RIDGE)
    return centres, offsets, sizes[:, :, 0]


def fit_correction(
    scores: np.ndarray, batches: np.ndarray, most_clusters: int, rng: np.random.Generator
) -> Correction:
    present, batch_of = np.unique(batches, return_inverse=True)
    members = [rows for _, rows in members_by_group(batches)]
    count = int(np.clip(len(scores) // CELLS_PER_CLUSTER, 1, most_clusters))
    rows = unit_rows(scores)
    labels = reassign(rows, nearest(rows, seed_centres(rows, count, rng)), 3)
    memberships = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    for _ in range(ROUNDS):
        for _ in range(2):
            centres = unit_rows(memberships.T @ rows)
            memberships = _balanced_memberships(rows, centres, members, batch_of)
        centres, offsets, sizes = _offsets(scores, memberships, members)
        corrected = scores.copy()
        for own, offset in zip(members, offsets):
            corrected[own] -= memberships[own] @ offset
        rows = unit_rows(corrected)
    expected = sizes.sum(axis=0) / sizes.sum()
    return Correction(
        present, centres, offsets, np.log(sizes + RIDGE * len(expected) * expected * 0.1 + 1e-6)
    )
