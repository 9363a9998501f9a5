"""SHARP's block step: K random projections, hclust and wMetaC on cells that are alike."""

from dataclasses import dataclass

import numpy as np

from daskclust.analyses.atlas import settings
from daskclust.engine.spans import even_slices
from daskclust.maths.ensemble import Centroids, cluster_projection, wmetac
from daskclust.maths.rows import group_sums, members_by_group, renumber

PROJECTED_WIDTH = 32
CENTROIDS_PER_CLUSTER = 128  # beyond which sMetaC merges them, on the way to the driver


def draw_projections(count: int, width: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((count, width, PROJECTED_WIDTH), np.float32)


def cluster_blocks(
    rows: np.ndarray, projections: np.ndarray, share: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's block cluster, and its cluster in each projection (projection, cell).

    There are far more clusters than types, so that rare ones survive; at least `share` a cell.
    """
    labels, votes = np.zeros(len(rows), np.int64), np.zeros((len(projections), len(rows)), np.int64)
    first = 0
    for block in even_slices(len(rows), settings.BLOCK_CELLS):
        size = block.stop - block.start
        count = max(size // settings.CELLS_PER_BLOCK_CLUSTER, 2, int(np.ceil(share * size)))
        own = [cluster_projection(rows[block] @ matrix, count) for matrix in projections]
        labels[block], votes[:, block] = first + wmetac(own, count)[0], first + np.array(own)
        first += count
    return labels, votes


@dataclass(frozen=True)
class ClusterCentroids:
    """The block clusters' centroids, each within one cluster. Adding merges them by sMetaC."""

    sums: np.ndarray
    sizes: np.ndarray
    clusters: np.ndarray
    most: int

    @classmethod
    def of(
        cls, rows: np.ndarray, labels: np.ndarray, clusters: np.ndarray, most: int
    ) -> "ClusterCentroids":
        pairs = np.unique(labels * (clusters.max() + 1) + clusters, return_inverse=True)[1]
        owners = np.zeros(pairs.max() + 1, np.int32)
        owners[pairs] = clusters
        return cls(group_sums(rows, pairs, len(owners)), np.bincount(pairs), owners, most)

    def __add__(self, other: "ClusterCentroids") -> "ClusterCentroids":
        sums, sizes = np.vstack([self.sums, other.sums]), np.r_[self.sizes, other.sizes]
        both = ClusterCentroids(sums, sizes, np.r_[self.clusters, other.clusters], self.most)
        held = np.bincount(both.clusters)
        return both.merged(np.where(held > self.most, self.most // 2, held))

    def merged(self, counts: np.ndarray) -> "ClusterCentroids":
        """At most so many centroids for each cluster."""
        labels = np.arange(len(self.sizes))
        for cluster, own in members_by_group(self.clusters):
            if len(own) > counts[cluster]:
                centroids = Centroids(self.sums[own], self.sizes[own], np.arange(len(own)))
                labels[own] = own[centroids.merged(counts[cluster], centred=True).fates]
        labels = renumber(labels)
        owners = np.zeros(labels.max() + 1, np.int32)
        owners[labels] = self.clusters
        sums, sizes = group_sums(self.sums, labels, len(owners)), np.bincount(labels, self.sizes)
        return ClusterCentroids(sums, sizes.astype(np.int64), owners, self.most)
