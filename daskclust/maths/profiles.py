"""Groups' expression profiles, and the genes that tell two groups apart."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.jit import kernel

DETECTED, SHARE, SQUARE, ROOT = range(4)
SURE = 4  # standard errors; about one gene in 15,000 gets there by chance


@kernel
def _add_profiles(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    groups: np.ndarray,
    depths: np.ndarray,
    sums: np.ndarray,
) -> None:
    for cell in range(len(groups)):
        own, scale = sums[groups[cell]], 1 / max(depths[cell], 1e-30)
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            gene, share = np.uint32(indices[at]), data[at] * scale
            own[gene, DETECTED] += 1
            own[gene, SHARE] += share
            own[gene, SQUARE] += share * share
            own[gene, ROOT] += np.sqrt(share)


@dataclass(frozen=True)
class Profiles:
    sizes: np.ndarray  # (group,)
    sums: np.ndarray  # (group, gene, statistic), of each gene's share of a cell's counts

    @classmethod
    def zeros(cls, groups: int, genes: int) -> "Profiles":
        return cls(np.zeros(groups), np.zeros((groups, genes, 4), np.float32))

    def add(self, counts: sparse.csr_matrix, groups: np.ndarray, depths: np.ndarray) -> "Profiles":
        groups, depths = groups.astype(np.int64), depths.astype(np.float32)
        _add_profiles(counts.data, counts.indices, counts.indptr, groups, depths, self.sums)
        self.sizes[:] += np.bincount(groups, minlength=len(self.sizes))
        return self

    def merge(self, kept: int, gone: int) -> None:
        self.sizes[kept] += self.sizes[gone]
        self.sums[kept] += self.sums[gone]

    def means(self, groups: np.ndarray | int, statistic: int) -> np.ndarray:
        return self.sums[groups, :, statistic] / self.sizes[groups, None].clip(1).astype("f4")

    def switches(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(pair, gene): 1 for a gene that every cell of the first group has and none of the
        second, -1 for the reverse, and 0 where they do not surely differ."""
        means, error = [], 1e-30
        for groups in first, second:
            means.append(self.means(groups, SHARE))
            spread = np.maximum(self.means(groups, SQUARE) - means[-1] ** 2, 0)
            error = error + spread / self.sizes[groups, None].astype("f4")
        gap, detected = means[0] - means[1], [self.means(g, DETECTED) for g in (first, second)]
        step = detected[0] - detected[1]
        sure = (gap**2 > SURE**2 * error) & (gap * step > 0)
        return sure * step * np.abs(step) / np.maximum(np.maximum(*detected), 1e-9)


def mean_of_highest(values: np.ndarray, count: int) -> np.ndarray:
    """Along the last axis; negative values, and any that are lacking, count as 0."""
    cut = max(values.shape[-1] - count, 0)
    return np.partition(values, cut, axis=-1)[..., cut:].clip(0).sum(axis=-1) / count
