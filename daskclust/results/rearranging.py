"""A result's values in the order of other rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskclust.engine.percell import PerCell, read_all, read_rows
from daskclust.inputs.cells import as_labels
from daskclust.results.names import overlaid
from daskclust.results.table import BATCHES

# What a cell has in these columns where it has no value; in others, it has NaN.
_ABSENT = {"detected_genes": -1, "cluster_leaf": -1, BATCHES: -1, "doublet": False}


def taken(values: Any, rows: np.ndarray, key: str = "") -> Any:
    """These rows of a column, with -1 for a cell that has none."""
    if isinstance(values, np.ndarray) and key in _ABSENT:
        return np.where(rows >= 0, values[rows], _ABSENT[key]).astype(values.dtype)
    if values.dtype == bool and (rows < 0).any():
        values = pd.array(values, "boolean")
    return pd.api.extensions.take(values, rows, allow_fill=True)


def gathered(parts: list[tuple[Any, np.ndarray]], key: str) -> Any:
    """One column from several, each with its row for every cell. The first with a row counts."""
    (values, rows), *others = parts
    column, free = taken(values, rows, key), rows < 0
    for values, rows in others:
        if not (filled := free & (rows >= 0)).any():
            continue
        more = taken(values, rows, key)
        if column.dtype.kind in "iufb" and more.dtype.kind in "iufb":
            column = pd.Series(column).where(~filled, pd.Series(more)).values
        else:
            column = overlaid(as_labels(column), as_labels(more), filled)
        free &= ~filled
    return column


@dataclass(frozen=True)
class Rearranged:
    """As `gathered`, for entries of obsm. The driver reads it a range at a time."""

    parts: tuple[tuple[PerCell, np.ndarray], ...]
    absent: float
    is_local = True

    @property
    def shape(self) -> tuple[int, ...]:
        values, rows = self.parts[0]
        return len(rows), *values.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(np.float32, *(values.dtype for values, _ in self.parts))

    @cached_property
    def _shuffled(self) -> dict[int, np.ndarray]:
        """Rows in another order are loaded whole, or every range would read every chunk."""
        return {
            number: read_all(values)
            for number, (values, rows) in enumerate(self.parts)
            if (np.diff(rows[rows >= 0]) < 0).any()
        }

    def read(self, start: int, stop: int) -> np.ndarray:
        found = np.full((stop - start, *self.shape[1:]), self.absent, self.dtype)
        for number, (values, rows) in reversed(list(enumerate(self.parts))):
            own = rows[start:stop]
            if (has := own >= 0).any():
                whole = self._shuffled.get(number)
                found[has] = read_rows(values, own[has]) if whole is None else whole[own[has]]
        return found
