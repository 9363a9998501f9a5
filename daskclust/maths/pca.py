"""PCA of sparse cells: a random projection, sharpened by power iterations (Halko 2011).

scikit-learn's takes several times as long on these matrices, holds the GIL, and takes a second to
import.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.counts import scale_to_total
from daskclust.maths.products import PANEL, multiply, multiply_transposed
from daskclust.maths.totals import column_moments

POWER_ITERATIONS = 3
SPARE_DIRECTIONS = 8
WHITENING = 0.15


def root_shares(counts: sparse.csr_matrix) -> sparse.csr_matrix:
    """Square roots of each cell's shares: depth cancels, and Poisson noise is about even."""
    shares = scale_to_total(counts, 1)
    np.sqrt(shares.data, out=shares.data)
    return shares


@dataclass(frozen=True)
class Projection:
    weights: np.ndarray
    offset: np.ndarray
    of_counts: bool

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    def __call__(self, rows: sparse.csr_matrix) -> np.ndarray:
        return multiply(root_shares(rows) if self.of_counts else rows, self.weights) - self.offset

    def scaled(self, factors: np.ndarray) -> "Projection":
        """Each direction times its factor; those without one are dropped."""
        factors = factors.astype(np.float32)
        kept = slice(len(factors))
        return Projection(
            self.weights[:, kept] * factors, self.offset[kept] * factors, self.of_counts
        )


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """As QR, from the small Gram matrix; directions that rounding has swamped become zero."""
    wide = columns.astype(np.float64)
    values, vectors = np.linalg.eigh(wide.T @ wide)
    real = values > 1e-13 * max(values[-1], 1e-200)
    return (wide @ (vectors * real / np.sqrt(np.where(real, values, 1)))).astype(np.float32)


def principal_components(
    bands: Sequence[sparse.csr_matrix],
    count: int,
    of_counts: bool,
    rng: np.random.Generator,
) -> tuple[Projection, np.ndarray, np.ndarray]:
    """The projection on up to `count` components, their variances, and the rows' scores.

    Each gene is divided by the
    square root of its standard deviation: full scaling gives noisy rare genes too much say, and
    none gives rare types too little.
    """
    cells, genes = sum(band.shape[0] for band in bands), bands[0].shape[1]
    bands = list(map(root_shares if of_counts else lambda band: band.astype(np.float32), bands))
    mean, squares = np.sum(list(map(column_moments, bands)), axis=0) / cells
    scale = np.ones((genes, 1), np.float32)
    if of_counts:
        variance = squares - mean**2
        scale[:, 0] = (variance > 1e-12) * np.maximum(variance, 1e-12) ** -0.25
    mean = mean.astype(np.float32)
    # Whole panels cost no more than parts of them.
    width = min(-(-(count + SPARE_DIRECTIONS) // PANEL) * PANEL, genes)

    def scores_of(band: sparse.csr_matrix) -> np.ndarray:
        return multiply(band, basis * scale) - mean @ (basis * scale)

    def sharpened(band: sparse.csr_matrix) -> np.ndarray:
        return multiply_transposed(band, scores_of(band))  # centred scores need no centred rows

    basis = rng.standard_normal((genes, width), np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = _orthonormal(sum(map(sharpened, bands)) * scale)
    scores = np.concatenate(list(map(scores_of, bands)))
    variances, rotation = np.linalg.eigh((scores.T @ scores).astype(float) / cells)
    count = max(1, min(count, genes, cells - 1))
    variances, rotation = variances[::-1][:count].clip(0), rotation[:, ::-1][:, :count].astype("f4")
    weights = basis @ rotation * scale
    return Projection(weights, mean @ weights, of_counts), variances, scores @ rotation


def signal_weights(variances: np.ndarray, genes: int) -> np.ndarray:
    """Fade each direction by its share of noise, so that no number of them has to be chosen.

    The last direction stands for the noise, unless there are so few genes that it may be signal.
    A little whitening keeps the largest lineages from drowning the rest.
    """
    variances = np.maximum(variances, max(variances[0] * 1e-6, 1e-30))
    noise = variances[-1] if 10 <= len(variances) < genes else 0
    return (
        np.sqrt(np.maximum(1 - noise / variances, 1e-4)) * (variances / variances[0]) ** -WHITENING
    )
