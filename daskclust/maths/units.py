"""Tell counts from normalised, logged and scaled values."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

LARGEST_LOG = 21  # log2 of a million, and a little
LOG_BASES = (np.e, 2.0, 10.0)


@dataclass(frozen=True)
class Units:
    name: str
    rank: int  # lower is nearer to the counts
    are_counts: bool = False
    log_base: float | None = None
    signed: bool = False

    def undo_log(self, values: np.ndarray) -> np.ndarray:
        assert self.log_base is not None
        restored = np.expm1(values * np.log(self.log_base), dtype=np.float64)
        return restored.round() if self.are_counts else restored.astype(np.float32)


def _is_normalised(rows: sparse.csr_matrix, values: np.ndarray) -> bool:
    """Whether these are counts scaled per cell: equal totals, or multiples of a cell's least."""
    lengths = np.diff(rows.indptr)
    starts = rows.indptr[:-1][lengths > 0]
    totals = np.add.reduceat(values, starts)
    ratios = values / np.minimum.reduceat(values, starts).repeat(lengths[lengths > 0])
    larger = ratios[ratios > 1.001]
    multiples = len(larger) > 0 and np.isclose(larger, larger.round(), rtol=1e-4).mean() > 0.5
    return bool(multiples or (len(totals) > 2 and totals.std() < 1e-3 * totals.mean()))


def recognise_units(rows: sparse.csr_matrix, stated_base: float | None = None) -> Units:
    values = rows.data.astype(np.float64)
    if (values < 0).any():
        return Units("scaled values", 4, signed=True)
    whole = values == values.round()
    if whole.all():
        return Units("counts", 0, are_counts=True)
    linear = Units("fractional counts or normalised values", 2, are_counts=True)
    if values.max() > LARGEST_LOG:
        return linear
    restored = {base: np.expm1(values * np.log(base)) for base in LOG_BASES}
    for base, plain in restored.items():
        if np.allclose(plain, plain.round(), rtol=1e-5, atol=0) and plain.min() < 1e3:
            return Units("logged counts", 1, are_counts=True, log_base=base)
    if _is_normalised(rows, values):
        return linear
    for base, plain in restored.items():
        if _is_normalised(rows, plain):
            return Units("log-normalised values", 3, log_base=base)
    # Estimated counts, as from alevin or kallisto, are mostly whole; logs hardly ever are.
    if whole.mean() > 0.2:
        return linear
    likely = np.e if values.max() < np.log(2e6) else 2.0
    return Units("log-normalised values", 3, log_base=stated_base or likely)
