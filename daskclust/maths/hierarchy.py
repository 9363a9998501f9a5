"""The cluster tree, whose leaves are small groups of cells, and the levels cut from it."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskclust.maths.groups import group_sums, indicator, members_by_group
from daskclust.maths.jit import kernel
from daskclust.maths.panels import to_panels
from daskclust.maths.rows import squared_distances
from daskclust.maths.ward import cut_tree

LEVEL_STEP = 2  # the fine level has this many times the clusters
SURE_SIZE = 1000
WEIGHED_CELLS = 20_000  # the sizes in a larger input are scaled to this sum
# Size counts to these powers in the cost of a merger, within a cluster and above.
SIZE_POWER_WITHIN = 0.5
SIZE_POWER_ABOVE = 0.25
MARGIN_STEEPNESS = 2.5
TILE_ROWS = 1024  # keeps a rows-by-centres product in the cache


@dataclass(frozen=True)
class Tree:
    linkage: np.ndarray  # as SciPy's
    sizes: np.ndarray
    centroids: np.ndarray
    # In format 1, clusters of one family may differ only in directions that the embedding lacks.
    families: np.ndarray
    natural_count: int

    def count_for(self, k: int | None, resolution: float) -> int:
        return k or int(np.clip(round(self.natural_count * resolution), 1, len(self.sizes)))

    def level(self, count: int) -> np.ndarray:
        """Return each leaf's cluster, 0 the largest."""
        labels = cut_tree(self.linkage, count)
        return np.argsort(np.argsort(-np.bincount(labels, self.sizes), kind="stable"))[labels]

    def with_sizes(self, sizes: np.ndarray) -> Tree:
        """Return the tree after cells have left.

        Leaves with none go, and the others join as they did.
        """
        kept = sizes > 0
        nodes = np.where(kept, kept.cumsum() - 1, -1).tolist()  # what each has become
        leaves = [1] * int(kept.sum())
        merges = []
        for left, right, height, _ in self.linkage:
            first, second = sorted((nodes[int(left)], nodes[int(right)]))
            nodes.append(second if first < 0 else len(leaves))
            if first >= 0:
                leaves.append(leaves[first] + leaves[second])
                merges.append((first, second, height, leaves[-1]))
        natural = len(np.unique(self.level(self.natural_count)[kept]))
        linkage = np.array(merges, float).reshape(-1, 4)
        return Tree(linkage, sizes[kept], self.centroids[kept], self.families[kept], natural)

    def coarse_count(self, count: int) -> int:
        """Return the level, from a fifth to two thirds of `count`, below the largest jump in
        height.
        """
        candidates = np.arange(max(2, count // 5), max(2, 2 * count // 3) + 1)
        if count <= 2:
            return count
        heights = self.linkage[::-1, 2]
        return int(candidates[(heights[candidates - 2] - heights[candidates - 1]).argmax()])

    def fine_count(self, count: int) -> int:
        return min(LEVEL_STEP * count, len(self.sizes))

    def centroids_and_rivals(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the centroids of `count` clusters, and which of them the embedding can
        tell apart.
        """
        level = self.level(count)
        natural = self.level(self.natural_count)
        sums = group_sums(self.centroids * self.sizes[:, None], level, count)
        # One leaf stands for all that agree in these three, so that no table spans all leaves.
        level_of, family, natural = np.unique([level, self.families, natural], axis=1)
        siblings = (family[:, None] == family) & (natural[:, None] != natural)
        members = indicator(level_of, count, np.float32)
        rivals = (members @ (members @ ~siblings).T > 0) & ~np.eye(count, dtype=bool)
        return (sums / np.bincount(level, self.sizes)[:, None]).astype(np.float32), rivals


def _agglomerate(
    centroids: np.ndarray, sizes: np.ndarray, power: float
) -> Iterator[tuple[float, int, int]]:
    """Return each merger's cost, the row that is kept and the row that is gone, until one
    is left.
    """
    count = len(sizes)
    centroids = centroids.copy()
    sizes = sizes.copy()
    alive = np.ones(count, bool)

    def costs(rows: np.ndarray) -> np.ndarray:
        harmonic = sizes[rows, None] * sizes / (sizes[rows, None] + sizes)
        trust = (harmonic / (harmonic + SURE_SIZE)) ** power
        cost = np.sqrt(squared_distances(centroids[rows], centroids)) * trust
        return np.where(alive & (rows[:, None] != np.arange(count)), cost, np.inf)

    table = costs(np.arange(count))
    least = table.min(axis=1)
    for _ in range(count - 1):
        kept = int(least.argmin())
        gone = int(table[kept].argmin())
        yield table[kept, gone], kept, gone
        pair = [kept, gone]
        stale = np.flatnonzero(np.isfinite(least) & (table[:, pair].min(axis=1) == least))
        centroids[kept] = np.average(centroids[pair], axis=0, weights=sizes[pair])
        sizes[kept] = sizes[pair].sum()
        alive[gone] = False
        table[gone] = table[:, gone] = np.inf
        table[kept] = table[:, kept] = costs(np.array([kept]))[0]
        least[stale] = table[stale].min(axis=1)
        least = np.minimum(least, table[kept])
        # Rounding leaves the table not quite symmetric, so these two may not count as stale.
        least[kept] = table[kept].min()
        least[gone] = np.inf


def nested_linkage(
    centroids: np.ndarray, sizes: np.ndarray, levels: list[np.ndarray]
) -> np.ndarray:
    """Agglomerate leaves so that each of `levels`, from the clusters up, is a cut of the tree.

    Within a cluster, size counts about as in Ward's rule, which takes the smallest leaves first;
    above, it counts for less, so that a rare type is not hung on whatever is nearest.
    """
    count = len(sizes)
    centroids = centroids.astype(float)
    sizes = sizes / max(1, sizes.sum() / WEIGHED_CELLS)
    nodes = np.arange(count)
    leaves = np.ones(count)
    alive = np.ones(count, bool)
    merges: list[tuple[float, ...]] = []
    height = 0.0
    for power, level in zip(
        [SIZE_POWER_WITHIN] + [SIZE_POWER_ABOVE] * len(levels), [*levels, np.zeros(count, int)]
    ):
        # Each group is agglomerated alone, so that no table spans all leaves.
        rows = np.flatnonzero(alive)
        floor = height
        groups = [
            [
                (cost, rows[at[kept]], rows[at[gone]])
                for cost, kept, gone in _agglomerate(centroids[rows[at]], sizes[rows[at]], power)
            ]
            for _, at in members_by_group(np.unique(level[rows], return_inverse=True)[1])
        ]
        for cost, kept, gone in heapq.merge(*groups):
            height = max(height, floor / 2 + cost) * (1 + 1e-9)
            pair = [kept, gone]
            centroids[kept] = np.average(centroids[pair], axis=0, weights=sizes[pair])
            sizes[kept] = sizes[pair].sum()
            leaves[kept] = leaves[pair].sum()
            alive[gone] = False
            merges.append((*sorted(nodes[pair]), height, leaves[kept]))
            nodes[kept] = count + len(merges) - 1
    return np.array(merges, float).reshape(-1, 4)


@kernel
def _least_leads(
    products: np.ndarray, own: np.ndarray, squares: np.ndarray, apart: np.ndarray
) -> np.ndarray:
    found = np.empty(len(own))
    for cell in range(len(own)):
        row = products[cell]
        gaps = apart[own[cell]]
        least = np.inf
        home = squares[own[cell]] - 2 * row[own[cell]]
        for other in range(len(gaps)):
            # 1 at a row's own centre, 0 halfway to the other.
            lead = squares[other] - 2 * row[other] - home
            if gaps[other] > 0 and lead < least * gaps[other]:
                least = lead / gaps[other]
        found[cell] = least
    return found


def margins(
    rows: np.ndarray, own: np.ndarray, centres: np.ndarray, rivals: np.ndarray
) -> np.ndarray:
    """Return 0 for a row at or beyond the border with any rival, rising to 1 well inside."""
    # Its import loads numba, which reading a result does not need.
    from daskclust.maths.products import dense_product

    panels = to_panels(centres.T)
    wide = centres.astype(float)
    found = np.empty(len(rows))
    squares = (wide**2).sum(axis=1)
    apart = (squared_distances(wide, wide) + 1e-12) * rivals
    for start in range(0, len(rows), TILE_ROWS):
        tile = slice(start, start + TILE_ROWS)
        products = dense_product(np.ascontiguousarray(rows[tile], np.float32), panels)
        found[tile] = _least_leads(products, own[tile], squares, apart)
    return np.tanh(MARGIN_STEEPNESS * np.maximum(found, 0))
