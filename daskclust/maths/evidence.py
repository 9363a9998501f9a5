"""What speaks for a cluster: the genes that set it apart, and how often its cells stay together."""

from dataclasses import dataclass, replace

import numpy as np

from daskclust.maths.profiles import SURE
from daskclust.maths.rows import group_sums, squared_distances

TELLING = 0.5  # standard deviations, by which a gene that is doubled must also differ
SUPPORTING_GENES = 3  # or one, in a panel
PANEL = 200  # genes
LISTED_GENES = 5
SHARING_PENALTY = 0.5  # COSG's mu; at 1, a marker that a few related types share falls too far


def specificity(sums: np.ndarray, squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(group, gene): COSG's score (Dai 2022), from 0 to 1.

    It is a gene's cosine with a group's indicator, lessened by its cosines with the others.
    """
    cosines = sums / np.sqrt(sizes.clip(1e-30)[:, None] * squares.clip(1e-30))
    others = (cosines**2).sum(axis=0) - cosines**2
    return cosines**3 / (cosines**2 + SHARING_PENALTY * others).clip(1e-30)


@dataclass(frozen=True)
class Contrasts:
    """Each cluster against the one most like it."""

    nearest: np.ndarray
    effects: np.ndarray  # (cluster, gene): standard deviations, or 0 unless sure and twofold
    specificities: np.ndarray

    @classmethod
    def of(cls, roots: np.ndarray, shares: np.ndarray, sampled: np.ndarray) -> Contrasts:
        """From the clusters' mean shares and mean roots of shares, and their cells in the
        sample."""
        distances = squared_distances(*[np.sqrt(shares)] * 2)
        distances[np.eye(len(roots), dtype=bool) | (sampled == 0)] = np.inf
        near, variances = distances.argmin(axis=1), np.maximum(shares - roots**2, 0)
        gap, errors = roots - roots[near], variances / sampled.clip(1)[:, None]
        # A few cells may agree by chance, so a small group is given the other's variance too.
        pooled = (variances + variances[near]) / 2
        errors = np.maximum(errors, pooled / sampled.clip(1)[:, None] * (sampled < 30)[:, None])
        errors = errors + variances[near] / sampled[near].clip(1)[:, None]
        effects = gap / np.sqrt(pooled + 1e-20)
        twofold = np.maximum(shares, shares[near]) >= 2 * np.minimum(shares, shares[near])
        telling = (gap**2 > SURE**2 * errors) & twofold & (np.abs(effects) > TELLING)
        telling &= (np.minimum(sampled, sampled[near]) > 2)[:, None]
        weights = sampled[:, None]
        scores = specificity(weights * roots, (weights * shares).sum(axis=0), sampled)
        return cls(near, effects * telling, scores)

    def supported(self, measured_genes: int) -> np.ndarray:
        needed = SUPPORTING_GENES if measured_genes > PANEL else 1
        return (np.count_nonzero(self.effects, axis=1) >= needed) | (len(self.nearest) == 1)

    def worth_keeping(self, each: int) -> np.ndarray:
        """The genes that say most of some cluster."""
        best = []
        for scores, count in (self.effects, each), (self.specificities, each), (-self.effects, 3):
            least = np.sort(scores, axis=1)[:, -count:][:, :1]
            best.append(((scores >= least) & (scores > 0)).any(axis=0))
        return np.flatnonzero(np.any(best, axis=0))


@dataclass(frozen=True)
class Evidence:
    """By leaf, so that it serves any cut of the tree."""

    genes: np.ndarray  # names
    measured_genes: int
    sampled: np.ndarray  # cells of each leaf
    roots: np.ndarray  # (leaf, gene): the mean root of counts per 10,000
    shares: np.ndarray  # (leaf, gene): the root of their mean, which float16 holds as well
    pairs: np.ndarray  # (2, n) leaves whose cells were companions in a projection
    companions: np.ndarray  # for each pair, the first's cells times the second's share of them

    def with_shares(self, shares: np.ndarray) -> Evidence:
        """After each leaf has kept this share of its cells. Those with none go."""
        kept = shares > 0
        paired, numbers = kept[self.pairs].all(axis=0), (kept.cumsum() - 1).astype(self.pairs.dtype)
        companions = self.companions * shares[self.pairs[0]].astype(np.float32)
        return replace(
            self,
            sampled=self.sampled[kept],
            roots=self.roots[kept],
            shares=self.shares[kept],
            pairs=numbers[self.pairs[:, paired]],
            companions=companions[paired],
        )

    def followed_by(self, other: Evidence) -> Evidence:
        """With the other's leaves after its own, and as yet no cell of theirs in the sample."""
        more = (0, len(other.sampled)), (0, 0)
        return replace(
            self,
            sampled=np.pad(self.sampled, more[0]),
            roots=np.pad(self.roots, more),
            shares=np.pad(self.shares, more),
            pairs=np.hstack([self.pairs, other.pairs + len(self.sampled)]),
            companions=np.r_[self.companions, other.companions],
        )

    def contrasts(self, level: np.ndarray) -> Contrasts:
        count, weights = level.max() + 1, self.sampled[:, None].astype(np.float32)
        sampled = np.bincount(level, self.sampled, count)
        roots, shares = (
            group_sums(weights * values, level, count) / sampled.clip(1)[:, None]
            for values in (self.roots.astype("f4"), self.shares.astype("f4") ** 2)
        )
        return Contrasts.of(roots, shares, sampled)

    def stability(self, level: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The share of a cell's companions that are in its cluster, as a mean over the cluster."""
        first, second = level[self.pairs]
        within = np.bincount(first, self.companions * (first == second), level.max() + 1)
        return (within / np.bincount(level, sizes)).clip(0, 1)

    def best_genes(self, scores: np.ndarray) -> list[str]:
        order = np.argsort(-scores, axis=1, kind="stable")[:, :LISTED_GENES]
        return [", ".join(self.genes[own[row[own] > 0]]) for own, row in zip(order, scores)]
