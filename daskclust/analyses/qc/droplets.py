"""EmptyDrops (Lun 2019): a barcode is a cell if its counts are unlike the ambient RNA's."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.entropy import benjamini_hochberg
from daskclust.maths.jit import kernel
from daskclust.maths.rows import indicator

FALSE_DISCOVERIES = 0.001
ITERATIONS = 10_000, 100_000
LEAST_DEEP_CELL = 200
MOST_TESTED = 5000  # counts; no empty droplet has more
NO_OVERDISPERSION = 1e8
LEADING_GENES = 50
LEADING_CONCENTRATION = 500  # at most: a few abundant genes, such as MT-, vary in real droplets


def surely_cells_above(totals: np.ndarray, shallow: float) -> float | None:
    """The total at the knee of the barcode rank plot; None if the barcodes look filtered.

    Above it a barcode is a cell untested, since the commonest type looks like the ambient RNA.
    """
    ordered = np.sort(totals[totals > 0])
    # Barcodes at least this deep hold a quarter of all counts, so they are real cells.
    deep = float(
        ordered[np.searchsorted(ordered.cumsum(dtype=float), 0.75 * ordered.sum(dtype=float))]
    )
    if (usual := np.median(ordered)) > shallow:
        usual = np.median(ordered[ordered <= shallow])
    if deep < max(LEAST_DEEP_CELL, 10 * usual):
        return None

    def above(levels: np.ndarray) -> np.ndarray:
        return len(ordered) - np.searchsorted(ordered, levels)

    levels = np.geomspace(max(usual, deep / 100, 5), deep / 3, 60)
    crowding = above(levels / 1.4) / above(levels * 1.4).clip(1)
    steepest = levels[crowding <= crowding.min() * 1.001]
    return float(min(max(steepest[len(steepest) // 2], deep / 10), MOST_TESTED))


def concentration_of(totals: np.ndarray, pairs: np.ndarray, depths: np.ndarray) -> float:
    """By the method of moments: how often two counts of a gene fall in one barcode."""
    chance = (depths * (depths - 1)).sum() / depths.sum() ** 2
    excess = (pairs / totals - (totals - 1) * chance).sum()
    room = ((totals - 1) / totals).sum() * chance * depths.sum()
    return float(room / excess) if excess > 0 else NO_OVERDISPERSION


@dataclass(frozen=True)
class Ambient:
    """A Dirichlet-multinomial: each gene's share, and how closely droplets keep to it."""

    shares: np.ndarray
    concentration: float

    @classmethod
    def of(cls, totals: np.ndarray, pairs: np.ndarray, depths: np.ndarray) -> Ambient:
        """From the ambient barcodes: each gene's sum of x and of x(x - 1), and their depths."""
        smoothed, frequencies = (
            totals.copy(),
            np.bincount(totals.clip(max=7).astype(int), minlength=8),
        )
        for count in range(5):  # Good and Turing's estimate, where it has enough to go on
            if count == 0 or min(frequencies[count : count + 2]) >= 50:
                smoothed[totals == count] = (
                    (count + 1) * max(frequencies[count + 1], 1) / max(frequencies[count], 1)
                )
        seen = totals > 1
        return cls(smoothed / smoothed.sum(), concentration_of(totals[seen], pairs[seen], depths))

    def leading(self) -> tuple[Ambient, sparse.csc_matrix]:
        """With all but the most abundant genes pooled; and the matrix that pools them.

        Over all genes, a small cell full of one hormone is as likely as a droplet, since it has
        fewer rare genes. Among the leading genes it stands out.
        """
        pools = np.argsort(np.argsort(-self.shares, kind="stable")).clip(max=LEADING_GENES)
        pooled = Ambient(
            np.bincount(pools, self.shares), min(self.concentration, LEADING_CONCENTRATION)
        )
        return pooled, indicator(pools, pools.max() + 1).T

    def log_chances(self, counts: sparse.csr_matrix) -> np.ndarray:
        """(barcode, 2): over all genes, and over the leading ones."""
        pooled, pooling = self.leading()
        return np.column_stack(
            [self._log_chances(counts), pooled._log_chances((counts @ pooling).tocsr())]
        )

    def _log_chances(self, counts: sparse.csr_matrix) -> np.ndarray:
        """Less the terms that depend only on a barcode's total."""
        from scipy.special import gammaln

        prior, values = self.concentration * self.shares[counts.indices], counts.data.astype(float)
        terms = gammaln(prior + values) - gammaln(prior) - gammaln(values + 1)
        return np.add.reduceat(terms, counts.indptr[:-1]) if len(terms) else np.empty(0)


@kernel
def _count_less_likely(
    shares: np.ndarray,
    concentration: float,
    firsts: np.ndarray,
    observed: np.ndarray,
    iterations: int,
    seed: int,
) -> np.ndarray:
    """Draws one droplet after another from Polya's urn, a count at a time, so that each serves
    every total. `observed` is sorted within each total, whose barcodes start at `firsts`."""
    np.random.seed(seed)
    edges, most = np.cumsum(shares), len(firsts) - 2
    guide = np.searchsorted(edges, np.arange(2**16) / 2**16)
    held, drawn = np.zeros(len(shares), np.int32), np.empty(most, np.int32)
    steps, first_logs = np.zeros(len(observed) + 1, np.int64), np.log(concentration * shares)
    for _ in range(iterations):
        chance = 0.0
        for total in range(most):
            lot = np.random.random() * (concentration + total)
            if lot < total:
                gene = drawn[int(lot)]
            else:
                lot = (lot - total) / concentration
                gene = guide[min(int(lot * 2**16), 2**16 - 1)]
                while gene < len(shares) - 1 and edges[gene] < lot:
                    gene += 1
            count = held[gene]
            chance += (
                np.log((concentration * shares[gene] + count) / (count + 1))
                if count
                else first_logs[gene]
            )
            drawn[total], held[gene] = gene, count + 1
            low, high = firsts[total + 1], firsts[total + 2]
            if low < high:
                steps[low + np.searchsorted(observed[low:high], chance - 1e-9)] += 1
                steps[high] -= 1
        held[drawn] = 0
    return np.cumsum(steps)[:-1]


def monte_carlo_p_values(
    ambient: Ambient, totals: np.ndarray, log_chances: np.ndarray, iterations: int, seed: int
) -> np.ndarray:
    order, p_values = np.lexsort((log_chances, totals)), np.empty(len(totals))
    firsts = np.searchsorted(totals[order], np.arange(totals.max() + 2))
    arguments = ambient.shares, ambient.concentration, firsts, log_chances[order], iterations, seed
    p_values[order] = (_count_less_likely(*arguments) + 1) / (iterations + 1)
    return p_values


def are_cells(
    ambient: Ambient, totals: np.ndarray, log_chances: np.ndarray, sure: int, seed: int
) -> np.ndarray:
    """For the tested barcodes; `sure` more are cells by their totals, and count as discoveries."""
    # The least p-value must be able to pass.
    iterations = int(
        np.clip(3 * (len(totals) + sure) / (FALSE_DISCOVERIES * max(sure, 1)), *ITERATIONS)
    )
    tests = zip((ambient, ambient.leading()[0]), log_chances.T)
    each = [
        monte_carlo_p_values(own, totals.astype(np.int64), x, iterations, seed) for own, x in tests
    ]
    p_values = np.minimum(2 * np.minimum(*each), 1)  # Bonferroni's
    return benjamini_hochberg(np.r_[p_values, np.zeros(sure)])[: len(totals)] <= FALSE_DISCOVERIES
