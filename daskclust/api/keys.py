"""KEYs: columns of the input, of results or of `--obs`, as groups and as selections."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskclust.api.joining import join_results
from daskclust.api.options import Settings, as_list
from daskclust.api.result import Result, as_result
from daskclust.api.where import Condition, conditions, in_cell_order, is_mask
from daskclust.engine.percell import read_all
from daskclust.engine.ranges import ranges
from daskclust.errors import InputError, unknown
from daskclust.inputs.cells import Cells, as_labels
from daskclust.inputs.extra_obs import extra_columns
from daskclust.inputs.tables import TABLE_ROWS

MOST_GROUPS = 20_000
MOST_KEYS = 10
Rows = np.ndarray | range


def at_rows(values: Any, rows: Rows) -> Any:
    return values if len(rows) == len(values) else values[rows]


class Keys:
    def __init__(self, cells: Cells, settings: Settings) -> None:
        self._cells, self._settings = cells, settings
        self.used: list[Result] = []  # every result that was taken to be of these cells

    @cached_property
    def results(self) -> list[Result]:
        results = [as_result(given) for given in as_list(self._settings.result)]
        if len(results) > 1 and sum(map(len, results)) == len(self._cells):
            self.used.append(joined := join_results(results, self._cells))
            return [joined]
        return [self.matching(result) for result in results]

    @property
    def result(self) -> Result | None:
        """The one that has the clusters and the embedding."""
        labelled = [result for result in self.results if result.has_labels]
        if len(labelled) > 1:
            raise InputError("Several results have clusters or labels. Give only one of them.")
        return next(iter(labelled or self.results), None)

    def matching(self, given: Any) -> Result:
        """The result, once its cells are known to have these names in this order."""
        result = as_result(given)
        if any(result is known for known in self.used):
            return result
        mine, theirs = self._cells.names, result.names
        if len(mine) != len(result):
            raise InputError(
                f"The result has {len(result):,} cells and the input {len(mine):,}. Give the same "
                "inputs that made the result, or a --result for each part of them."
            )
        # Files that are as they were when the result was made need not be compared.
        for span in (
            () if result.uns.get("stamp") == self._cells.stamp else ranges(0, len(mine), TABLE_ROWS)
        ):
            ours, others = mine.read(*span), theirs.read(*span)
            if (differ := ours != others).any():
                raise InputError(
                    f"The input has the cell {ours[differ][0]!r} where the result has "
                    f"{others[differ][0]!r}. Give the same inputs, in the same order."
                )
        self.used.append(result)
        return result

    @cached_property
    def extra(self) -> dict[str, pd.Series]:
        found: dict[str, pd.Series] = {}

        def column(key: str) -> pd.Series:
            return found[key] if key in found else self._stored(key)

        for given in as_list(self._settings.obs):
            known = [*found, *self._result_columns, *self._cells.columns]
            found |= extra_columns(given, self._cells, known, column)
        return found

    @property
    def _result_columns(self) -> list[str]:
        return [key for result in self.results for key in result.columns]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self._cells.columns, *self._result_columns, *self.extra]))

    def _stored(self, key: str) -> pd.Series:
        owners = [result for result in self.results if key in result.columns]
        if not owners:
            return self._cells.column(key)
        first, *others = (pd.Series(read_all(result.columns[key])) for result in owners)
        for other in others:
            both = first.notna() & other.notna()
            if key.startswith(("cluster", "mapped", "cell_type")) and not first.equals(other):
                raise InputError(f"Several results have the column {key!r}. Give only one of them.")
            if key == "excluded" or first.dtype.kind == "f" and not both.all():
                first = (
                    first.astype(object)
                    .where(first.notna(), other.astype(object))
                    .astype(first.dtype.name)
                )
        return first

    def values(self, key: Any) -> pd.Series:
        """A column by name, a result's labels, several keys joined, or a value for each cell."""
        if isinstance(key, Result):
            return pd.Series(self.matching(key).labels)
        if self.is_several(key):
            return self.values(key[0]) if len(key) == 1 else pd.Series(self._joined(key))
        if not isinstance(key, str):
            return in_cell_order(key, self._cells.names)
        if key not in self.columns:
            error = unknown("obs column", key, self.columns, str(self._cells))
            needs_result = key.startswith(("cluster", "mapped", "cell_type")) and not self.results
            raise (
                InputError(f"{error} For a result's columns, add --result.")
                if needs_result
                else error
            )
        return self.extra[key] if key in self.extra else self._stored(key)

    def _joined(self, keys: Any) -> pd.Categorical:
        """Each combination that has cells, named by its values with _ between."""
        labels, *others = (as_labels(self.values(key)) for key in keys)
        codes, names = labels.codes.astype(np.int64), labels.categories.to_numpy(object)
        for other in others:
            width = len(other.categories)
            pairs = np.where((codes < 0) | (other.codes < 0), -1, codes * width + other.codes)
            used = np.sort(pd.unique(pairs[pairs >= 0]))
            names = names[used // width] + "_" + other.categories.to_numpy(object)[used % width]
            codes = np.where(pairs < 0, -1, np.searchsorted(used, pairs))
        if len(set(names)) < len(names):
            names = np.array([f"{name}_{n}" for n, name in enumerate(names)], object)
        return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))

    def is_several(self, key: Any) -> bool:
        """Whether this is a list of keys, and not of a label for each cell."""
        if not isinstance(key, list | tuple) or not 0 < len(key) < MOST_KEYS:
            return False
        named = all(isinstance(x, str) and x in self.columns for x in key)
        return len(key) != len(self._cells) or named

    def each(self, key: Any) -> dict[str, Any]:
        """One key or several, by distinct names."""
        keys = list(key) if self.is_several(key) else [key]
        names = list(map(self.name, keys))
        return {f"{x}_{n}" if x in names[:n] else x: keys[n] for n, x in enumerate(names)}

    def name(self, key: Any) -> str:
        if self.is_several(key):
            return " + ".join(map(self.name, key))
        named = key.label_key if isinstance(key, Result) else getattr(key, "name", None) or "group"
        return key if isinstance(key, str) else str(named)

    def labels(self, key: Any, most: int | None = None) -> pd.Categorical:
        """For every cell, with a categorical column's own categories, which set its colours."""
        groups, values = self.groups(key, range(len(self._cells)), most), self.values(key)
        if isinstance(values.dtype, pd.CategoricalDtype) and len(values.cat.categories) <= (
            most or MOST_GROUPS
        ):
            return as_labels(values)
        return groups

    def groups(self, key: Any, rows: Rows, most: int | None = None) -> pd.Categorical:
        """The groups of these rows, without unused categories."""
        values, most = at_rows(self.values(key).array, rows), most or MOST_GROUPS
        name = repr(self.name(key))
        may_be_many = not isinstance(values, pd.Categorical) or len(values.categories) > most
        if may_be_many and (count := pd.Series(values).nunique()) > most:
            raise InputError(f"{name} has {count:,} values; a grouping may have {most:,}.")
        labels = as_labels(values)
        used = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories)) > 0
        if not used.any():
            raise InputError(f"{name} is missing for every cell.")
        codes = np.append(used.cumsum() - 1, -1).astype(labels.codes.dtype)[labels.codes]
        return pd.Categorical.from_codes(codes, labels.categories[used])

    @cached_property
    def conditions(self) -> list[Condition]:
        return conditions(self._settings.where, self.columns.__contains__)

    @cached_property
    def excluding(self) -> list[Result]:
        """The results whose left-out cells stay out. Asking by `excluded` brings them back."""
        asked = self._settings.include_excluded or any(c.key == "excluded" for c in self.conditions)
        return [] if asked else [result for result in self.results if "excluded" in result.columns]

    def select(self) -> tuple[Rows, int]:
        """The rows that meet every condition; and how many more would, but for the results."""
        where, cells = self._settings.where, len(self._cells)
        chosen = (
            in_cell_order(where, self._cells.names).to_numpy(bool, True)
            if is_mask(where)
            else np.ones(cells, bool)
        )
        for condition in self.conditions:
            chosen &= condition.holds(self.values(condition.key))
        asked = int(chosen.sum())
        for result in self.excluding:
            chosen &= pd.isna(read_all(result.columns["excluded"]))
        if not chosen.any():
            left_out = " but those that the result left out; --include-excluded takes them" * bool(
                asked
            )
            raise InputError(f"No cell meets all the conditions of --where{left_out}.")
        rows = range(cells) if chosen.all() else np.flatnonzero(chosen).astype(np.int32)
        return rows, asked - len(rows)
