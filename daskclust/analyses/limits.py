"""The user's limits on each cell's counts, genes and mitochondrial share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.fields import DYING, EMPTY, KEPT, NO_COUNTS, REASONS


@dataclass(frozen=True)
class Filter:
    min_counts: float | None = None
    min_genes: int | None = None
    max_mito: float | None = None
    max_counts: float | None = None
    max_genes: int | None = None

    def reasons(self, cells: dict[str, np.ndarray], empty: Any, droplets: Any) -> np.ndarray:
        """Return why each cell is left out, as a position in REASONS, or KEPT."""

        def above(values: np.ndarray, limit: float | None) -> np.ndarray:
            return values > np.float32(np.inf if limit is None else limit)

        failures = {
            NO_COUNTS: empty,
            EMPTY: droplets,
            "too few counts": cells["totals"] < (self.min_counts or -np.inf),
            "too few genes": cells["genes"] < (self.min_genes or 0),
            DYING: above(cells["mito"], self.max_mito),
            "too many counts": above(cells["totals"], self.max_counts),
            "too many genes": above(cells["genes"], self.max_genes),
        }
        conditions = np.broadcast_arrays(*failures.values())
        return np.select(conditions, list(map(REASONS.index, failures)), KEPT).astype(np.int8)
