"""Decide which small clusters of a sample are parts of one cell type."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.neighbours import shared_neighbour_graph
from daskclust.maths.rows import group_means, group_sums, indicator, number_by_appearance

CELLS_PER_FINE_CLUSTER = 30
MOST_FINE_CLUSTERS = 160
NEIGHBOURS = 15
COMMUNITY_RESOLUTION = 2.0
TOUCHING = 0.002  # of the smaller cluster's links
SURE_SIZE = 1000
DISTINCT = 0.65
# Cutting one Gaussian population in half gives a separation of 2.65.
ONE_POPULATION = 3.0


def links_between(graph: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    members = indicator(labels, labels.max() + 1).tocsr()
    return (members @ graph @ members.T).toarray()


def _move_nodes(links: np.ndarray, resolution: float) -> np.ndarray:
    volumes = links.sum(axis=1)
    gains = links - resolution * np.outer(volumes, volumes) / max(volumes.sum(), 1e-9)
    np.fill_diagonal(gains, 0)
    labels, moved = np.arange(len(links)), True
    while moved:
        moved = False
        for node in range(len(links)):
            pull = np.bincount(labels, gains[node], len(links))
            if pull.max() > pull[labels[node]] + 1e-9:
                labels[node], moved = pull.argmax(), True
    return number_by_appearance(labels)


def communities(graph: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    """Louvain's modularity with whole clusters as nodes; then each cell follows its neighbours."""
    while True:
        joined = _move_nodes(links_between(graph, labels), COMMUNITY_RESOLUTION)
        if joined.max() == labels.max():
            break
        labels = joined[labels]
    for _ in range(3):
        votes = (graph @ indicator(labels, labels.max() + 1, np.float32).T).toarray()
        votes[np.arange(len(labels)), labels] += 1e-6
        labels = np.unique(votes.argmax(axis=1), return_inverse=True)[1]
    return labels


class Moments:
    """The size, mean and covariance of each group, kept up to date as groups merge."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray) -> None:
        rows = rows.astype(float)
        self.sizes = np.bincount(labels).astype(float)
        self.sums = group_sums(rows, labels, len(self.sizes))
        self.squares = np.array(
            [rows[labels == g].T @ rows[labels == g] for g in range(len(self.sizes))]
        )

    def merge(self, kept: int, gone: int) -> None:
        for values in self.sizes, self.sums, self.squares:
            values[kept] += values[gone]

    def means(self, groups: np.ndarray) -> np.ndarray:
        return self.sums[groups] / self.sizes[groups, None]

    def _covariances(self, groups: np.ndarray) -> np.ndarray:
        means = self.means(groups)
        return (
            self.squares[groups] / self.sizes[groups, None, None]
            - means[:, :, None] * means[:, None]
        )

    def separation(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The gap between two groups along Fisher's axis, in their own standard deviations."""
        gap, width = self.means(first) - self.means(second), self.sums.shape[1]
        spreads = self._covariances(first), self._covariances(second)
        sizes = self.sizes[first, None, None], self.sizes[second, None, None]
        pooled = (sizes[0] * spreads[0] + sizes[1] * spreads[1]) / (sizes[0] + sizes[1])
        # With few cells for its size, a covariance is pulled towards a sphere.
        doubt = width / (width + sizes[0] + sizes[1])
        sphere = np.trace(pooled, axis1=1, axis2=2)[:, None, None] / width
        pooled = (1 - doubt) * pooled + (doubt * sphere + 1e-12) * np.eye(width)
        axis = np.linalg.solve(pooled, gap[:, :, None])[:, :, 0]
        # A small group's own spread is doubted in the same way.
        own = [(n * spread + width * pooled) / (n + width) for n, spread in zip(sizes, spreads)]
        variance = np.einsum("pi,pij,pj->p", axis, (own[0] + own[1]) / 2, axis)
        return np.einsum("pi,pi->p", axis, gap) / np.sqrt(variance + 1e-30)


def join_while_close(
    count: int,
    apartness: Callable[[np.ndarray, np.ndarray], np.ndarray],
    merge: Callable[[int, int], None],
) -> np.ndarray:
    """Merge the two groups least apart until all are at least 1 apart; returns each one's fate."""
    fate, table = np.arange(count), np.full((count, count), np.inf)
    first, second = np.triu_indices(count, 1)
    while len(first):
        table[first, second] = apartness(first, second)
        kept, gone = map(int, np.unravel_index(table.argmin(), table.shape))
        if table[kept, gone] >= 1:
            break
        merge(kept, gone)
        fate[fate == gone] = kept
        table[gone] = table[:, gone] = np.inf
        others = np.setdiff1d(fate, [kept])
        first, second = np.minimum(others, kept), np.maximum(others, kept)
    return number_by_appearance(fate)


def size_weight(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far a gap between groups of these sizes is believed; it levels off, unlike Ward's."""
    harmonic = first * second / (first + second)
    return (harmonic / (harmonic + SURE_SIZE)) ** 0.25


def join_into_types(scores: np.ndarray, graph: sparse.csr_matrix, labels: np.ndarray) -> np.ndarray:
    """The cell type of each community.

    Two that touch stay apart if their gap is large for this data set, more so the fewer links
    cross it, and if they are more separate than the halves of one population would be.
    """
    moments, links = Moments(scores, labels), links_between(graph, labels)
    spread = np.sqrt(scores.var(axis=0, dtype=float).sum()) + 1e-30

    def apartness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        volumes, apart = links.sum(axis=1) + 1e-9, np.full(len(first), np.inf)
        touch = links[first, second] > TOUCHING * np.minimum(volumes[first], volumes[second])
        first, second = first[touch], second[touch]
        gap = np.linalg.norm(moments.means(first) - moments.means(second), axis=1) / spread
        crossing = links[first, second] / np.sqrt(volumes[first] * volumes[second])
        distinct = gap * size_weight(moments.sizes[first], moments.sizes[second]) / crossing**0.15
        apart[touch] = np.minimum(
            distinct / DISTINCT, moments.separation(first, second) / ONE_POPULATION
        )
        return apart

    def merge(kept: int, gone: int) -> None:
        moments.merge(kept, gone)
        links[kept] += links[gone]
        links[:, kept] += links[:, gone]
        links[gone] = links[:, gone] = 0

    return join_while_close(len(links), apartness, merge)


def fine_count(cells: int) -> int:
    return int(
        np.clip(cells // CELLS_PER_FINE_CLUSTER, min(20, cells // 8 + 2), MOST_FINE_CLUSTERS)
    )


def neighbour_count(cells: int) -> int:
    return int(np.clip(cells // 12, 6, NEIGHBOURS))


@dataclass(frozen=True)
class Prototypes:
    """Small groups of the sample, each within one community; cells take the nearest."""

    centres: np.ndarray
    types: np.ndarray


def find_prototypes(
    scores: np.ndarray, rows: np.ndarray, fine: np.ndarray, neighbours: np.ndarray, fewest: int = 3
) -> Prototypes:
    """Join the `fine` clusters of a sample into types. `rows` are its `scores` at unit length."""
    graph = shared_neighbour_graph(neighbours)
    groups = communities(graph, fine)
    types = join_into_types(scores, graph, groups)
    _, first, parts, sizes = np.unique(
        groups * (fine.max() + 1) + fine, return_index=True, return_inverse=True, return_counts=True
    )
    largest = np.zeros(groups.max() + 1, int)
    np.maximum.at(largest, groups[first], sizes)
    solid = sizes >= np.minimum(fewest, largest[groups[first]])
    return Prototypes(group_means(rows, parts, len(sizes))[solid], types[groups[first][solid]])
