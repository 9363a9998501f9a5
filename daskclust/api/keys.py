"""KEYs: obs columns of the input or of a result, as groups and as selections."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskclust.api.result import Result, read_result
from daskclust.errors import InputError, listing, unknown
from daskclust.storage.cells import Cells, as_labels
from daskclust.storage.ranges import ranges
from daskclust.storage.tables import TABLE_ROWS

MOST_GROUPS = 20_000
MOST_KEYS = 10


class Keys:
    def __init__(self, cells: Cells, result: Any) -> None:
        self._cells, self._given_result = cells, result

    @cached_property
    def result(self) -> Result | None:
        given = self._given_result
        return None if given is None else self.matching(given)

    def matching(self, result: Any) -> Result:
        """The result, once it is known to be of these cells in this order."""
        result = result if isinstance(result, Result) else read_result(result)
        mine, theirs = self._cells.names, result.checked_names()
        if len(mine) != len(theirs):
            raise InputError(
                f"The result has {len(theirs):,} cells and the input {len(mine):,}. Give the same "
                "inputs that made the result."
            )
        for span in ranges(0, len(mine), TABLE_ROWS):
            ours, others = mine.read(*span), theirs.read(*span)
            if (differ := ours != others).any():
                raise InputError(
                    f"The input has the cell {ours[differ][0]!r} where the result has "
                    f"{others[differ][0]!r}. Give the same inputs, in the same order."
                )
        return result

    def values(self, key: Any) -> pd.Series:
        """A column by name, a result's labels, or the caller's own value for each cell."""
        if isinstance(key, Result):
            return pd.Series(self.matching(key).labels)
        if self.is_several(key) and len(key) == 1:
            return self.values(key[0])
        if self.is_several(key):
            labels = pd.DataFrame(
                {n: as_labels(self.values(own)).codes for n, own in enumerate(key)}
            )
            return labels.groupby(list(labels)).ngroup()
        if not isinstance(key, str):
            return self._own_values(key)
        extra = self.result.columns if self.result else {}
        if key in extra:
            return pd.Series(extra[key])
        if key not in self._cells.columns:
            error = unknown("obs column", key, [*extra, *self._cells.columns], str(self._cells))
            needs_result = key.startswith(("cluster", "mapped")) and not extra
            raise (
                InputError(f"{error} For a result's columns, add --result.")
                if needs_result
                else error
            )
        return self._cells.column(key)

    def is_several(self, key: Any) -> bool:
        """Whether this is a list of keys, and not of a label for each cell."""
        if not isinstance(key, list | tuple) or not 0 < len(key) < MOST_KEYS:
            return False
        return len(key) != len(self._cells) or all(
            isinstance(x, str) and x in self._cells.columns for x in key
        )

    def name(self, key: Any) -> str:
        if self.is_several(key):
            return " + ".join(map(self.name, key))
        named = "cluster" if isinstance(key, Result) else getattr(key, "name", None) or "group"
        return key if isinstance(key, str) else str(named)

    def _own_values(self, values: Any) -> pd.Series:
        cells = len(self._cells)
        if isinstance(values, pd.Series) and not values.index.equals(pd.RangeIndex(cells)):
            if values.index.dtype.kind in "iu":
                raise InputError(
                    "These labels are numbered in another order. Index them by cell name."
                )
            names = pd.Index(self._cells.names.read(0, cells))
            if len(values) != cells or not (values.index == names).all():
                if not values.index.is_unique or not names.isin(values.index).all():
                    raise InputError(
                        f"The labels' index ({listing(values.index[:2])}) does not name each cell "
                        f"once ({listing(names[:2])}). If they are in order, pass .values."
                    )
                values = values.loc[names]
        if np.ndim(values) != 1 or len(values) != cells:
            raise InputError(f"Give a column name, a result, or {cells:,} labels.")
        return pd.Series(values).reset_index(drop=True)

    def groups(self, key: Any, rows: np.ndarray) -> pd.Categorical:
        """The groups of these rows, without unused categories."""
        values = self.values(key).iloc[rows]
        name = repr(key) if isinstance(key, str) else "The grouping"
        if (count := values.nunique()) > MOST_GROUPS:
            raise InputError(f"{name} has {count:,} values; a grouping may have {MOST_GROUPS:,}.")
        labels = as_labels(values)
        used = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories)) > 0
        if not used.any():
            raise InputError(f"{name} is missing for every cell.")
        codes = np.append(used.cumsum() - 1, -1).astype(labels.codes.dtype)[labels.codes]
        return pd.Categorical.from_codes(codes, labels.categories[used])

    def select(self, where: Any) -> np.ndarray:
        """The rows that have, for every key, one of its values."""
        chosen = (
            self._own_values(where).to_numpy(bool, True)
            if _is_mask(where)
            else np.ones(len(self._cells), bool)
        )
        for key, wanted in conditions(where).items():
            labels = as_labels(self.values(key))
            names: list[str] = []
            for text in wanted:
                names += [text] if text in labels.categories else text.split(",")
            for name in set(names).difference(labels.categories):
                raise unknown("value", name, labels.categories, f"The column {key!r}")
            chosen &= labels.isin(names)
        if not chosen.any():
            raise InputError("No cell meets all the conditions of --where.")
        return np.flatnonzero(chosen).astype(np.int32)


def _is_mask(where: Any) -> bool:
    return hasattr(where, "dtype") and where.dtype.kind == "b"


def conditions(where: Any) -> dict[str, list[str]]:
    if _is_mask(where):
        return {}
    if isinstance(where, Mapping):
        return {key: [str(x) for x in np.atleast_1d(values)] for key, values in where.items()}
    found: dict[str, list[str]] = {}
    for condition in [where] if isinstance(where, str) else where or ():
        key, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"Write --where as KEY=VALUE, not {condition!r}.")
        found.setdefault(key, []).append(value)
    return found
