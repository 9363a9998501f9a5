"""Look inside one cluster for subtypes that a deep density valley separates."""

import numpy as np

from daskclust.maths.joining import Moments, join_while_close
from daskclust.maths.rows import nearest, reassign, seed_centres

PIECES = 16
FEWEST_CELLS = 10
# At this separation, the density between two equal groups falls to a fifth of their peaks.
DEEP_VALLEY = 4.3
# Directions and pieces are fitted to the same cells, which flatters small groups most.
OPTIMISM = 13.0
ABOVE_NOISE = 1.3


def signal_count(variances: np.ndarray, cells: int, genes: int) -> int:
    """How many leading directions stand out; in the others, any cut of few cells looks deep."""
    noise = variances[: max(cells // 2, 1)][-1] if len(variances) < genes else 0
    return min(int((variances > ABOVE_NOISE * noise + 1e-12).sum()), cells // FEWEST_CELLS)


def find_subtypes(scores: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's piece, and each piece's subtype."""
    count = int(np.clip(len(scores) // (2 * FEWEST_CELLS), 2, PIECES))
    pieces = reassign(scores, nearest(scores, seed_centres(scores, count, rng)), 8)
    moments = Moments(scores, pieces)

    def apartness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        smaller = np.minimum(moments.sizes[first], moments.sizes[second])
        separation = moments.separation(first, second)
        deep = (separation >= DEEP_VALLEY + OPTIMISM / np.sqrt(smaller)) & (smaller >= FEWEST_CELLS)
        return deep + separation / (1 + separation)

    return pieces, join_while_close(pieces.max() + 1, apartness, moments.merge)


def follows_batches(subtypes: np.ndarray, batches: np.ndarray) -> bool:
    """Whether the batch all but gives away the subtype: then it is what correction left over."""
    ways = subtypes.max() + 1
    table = np.bincount(
        batches.astype(np.int64) * ways + subtypes, minlength=(int(batches.max()) + 1) * ways
    )
    table = table.reshape(-1, ways).astype(float)
    # For each subtype, the chance that another cell of the same batch is of that subtype too.
    same = (table * (table - 1) / np.maximum(table.sum(axis=1, keepdims=True) - 1, 1)).sum(axis=0)
    return bool((same / table.sum(axis=0) > 0.8).all())
