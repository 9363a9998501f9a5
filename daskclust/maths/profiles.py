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
        own, scale = sums[groups[cell]].ravel(), np.float32(1 / max(depths[cell], 1e-30))
        for at in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
            first, share = np.uint64(4) * np.uint64(indices[at]), data[at] * scale
            own[first + np.uint64(DETECTED)] += np.float32(1)
            own[first + np.uint64(SHARE)] += share
            own[first + np.uint64(SQUARE)] += share * share
            own[first + np.uint64(ROOT)] += np.sqrt(share)


@dataclass(frozen=True)
class Profiles:
    sizes: np.ndarray  # (group,)
    sums: np.ndarray  # (group, gene, statistic), of each gene's share of a cell's counts

    @classmethod
    def zeros(cls, groups: int, genes: int) -> Profiles:
        return cls(np.zeros(groups), np.zeros((groups, genes, 4), np.float32))

    def add(self, counts: sparse.csr_matrix, groups: np.ndarray, depths: np.ndarray) -> Profiles:
        groups, depths = groups.astype(np.int64), depths.astype(np.float32)
        _add_profiles(counts.data, counts.indices, counts.indptr, groups, depths, self.sums)
        self.sizes[:] += np.bincount(groups, minlength=len(self.sizes))
        return self

    def merge(self, kept: int, gone: int) -> None:
        self.sizes[kept] += self.sizes[gone]
        self.sums[kept] += self.sums[gone]

    def means(self, groups: np.ndarray | int, statistic: int) -> np.ndarray:
        return self.sums[groups, :, statistic] / self.sizes[groups, None].clip(1).astype("f4")

    def switches(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pair, the mean switch of the best 5 genes on its weaker side, and of the best
        20 on either. A switch is 1 if all cells of one group have the gene, and no others."""
        best = _best_switches(
            self.sums, self.sizes, first.astype(np.int64), second.astype(np.int64)
        )
        return best[:, :2, :5].mean(axis=2).min(axis=1), best[:, 2].mean(axis=1)


@kernel
def _insert(falling: np.ndarray, value: float) -> None:
    for at in range(len(falling) if value > falling[-1] else 0):
        falling[at], value = max(falling[at], value), min(falling[at], value)


@kernel
def _best_switches(
    sums: np.ndarray, sizes: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """(pair, side, rank): the first group's, the second's, and both together."""
    best = np.zeros((len(first), 3, 20))
    for pair in range(len(first)):
        a, b = sums[first[pair]], sums[second[pair]]
        per_a, per_b = 1 / max(sizes[first[pair]], 1), 1 / max(sizes[second[pair]], 1)
        for gene in range(len(a)):
            mean_a, mean_b = a[gene, SHARE] * per_a, b[gene, SHARE] * per_b
            within_a = max(a[gene, SQUARE] * per_a - mean_a**2, 0)
            within_b = max(b[gene, SQUARE] * per_b - mean_b**2, 0)
            error = within_a * per_a + within_b * per_b
            if (mean_a - mean_b) ** 2 > SURE**2 * (error + 1e-30):
                in_a, in_b = a[gene, DETECTED] * per_a, b[gene, DETECTED] * per_b
                if (mean_a - mean_b) * (in_a - in_b) > 0:
                    switch = (in_a - in_b) ** 2 / max(in_a, in_b)
                    _insert(best[pair, int(in_b > in_a)], switch)
                    # A few cells may all lack a gene by chance, which the pooled error allows for.
                    pooled = within_a * per_b + within_b * per_a
                    if (mean_a - mean_b) ** 2 > SURE**2 * pooled:
                        _insert(best[pair, 2], switch)
    return best
