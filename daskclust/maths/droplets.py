"""Recognise an unfiltered droplet matrix, and where its cells end."""

import numpy as np

EMPTY_MEDIAN = 100
LEAST_DEEP_CELL = 200


def empty_droplet_threshold(totals: np.ndarray) -> float:
    """The least total of a real cell, or 0 where the barcodes look filtered already.

    Unfiltered means that most barcodes are nearly empty, and far below the deep ones. The
    threshold is the cliff of the barcode rank plot: the total that the fewest barcodes are near.
    """
    if len(totals) < 100 or np.median(totals) > EMPTY_MEDIAN:
        return 0
    ordered = np.sort(totals)
    # Barcodes at least this deep hold a quarter of all counts, so they are real cells.
    deep = float(
        ordered[np.searchsorted(ordered.cumsum(dtype=float), ordered.sum(dtype=float) * 0.75)]
    )
    if deep < max(LEAST_DEEP_CELL, 20 * np.median(totals)):
        return 0

    def above(levels: np.ndarray) -> np.ndarray:
        return len(ordered) - np.searchsorted(ordered, levels)

    levels = np.geomspace(max(np.median(totals), deep / 100, 5), deep / 3, 60)
    crowding = above(levels / 1.4) / above(levels * 1.4).clip(1)
    steepest = levels[crowding <= crowding.min() * 1.001]
    return float(steepest[len(steepest) // 2])
