"""`--obs`: more columns, for each cell by its name or for each sample by a shared column."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskclust.categoricals import as_labels
from daskclust.engine.storage.location import Location
from daskclust.errors import InputError, listing
from daskclust.inputs.cells import Cells
from daskclust.inputs.genes import plain_title
from daskclust.inputs.sheets import read_sheet, typed

LOOKED_AT = 1000  # names, to tell which column has them
NAME_COLUMNS = 4  # The cells' names are in one of so many first columns.
_FIRST_CAPTURE = r"-1(?=$|-)"  # Cell Ranger ends a barcode so, and many tools drop it.


@dataclass(frozen=True)
class _Sheet:
    texts: pd.DataFrame
    origin: str
    note: Callable[[str], None]

    def _require_unique(self, keys: pd.Index) -> None:
        if (twice := keys.duplicated()).any():
            raise InputError(
                f"{self.origin} has more than one row for {listing(keys[twice].unique(), 3)}."
            )

    def _rows_for(self, keys: pd.Index, wanted: pd.Index, what: str, least: float) -> np.ndarray:
        """Return each wanted name's row, or -1.

        Rows may be left over only if this share of the wanted names has one. Otherwise they are
        more likely mistyped, or of other data.
        """
        self._require_unique(keys)
        rows = keys.get_indexer(wanted)
        if len(stray := keys[~keys.isin(wanted)]):
            said = f"{len(stray):,} rows of {self.origin} match no {what}: {listing(stray, 3)}."
            if (rows >= 0).mean() < least:
                raise InputError(
                    f"{said} The input's are like {listing(wanted[:3])}. Correct or remove those "
                    "rows."
                )
            self.note(f"{said} They are not used.")
        return rows

    def rows_of_samples(self, shared: dict[str, pd.Categorical]) -> np.ndarray:
        """Match by these columns of the sheet, given each cell's value of each."""
        own = pd.MultiIndex.from_arrays(list(shared.values()))
        has_all = np.logical_and.reduce([labels.codes >= 0 for labels in shared.values()])
        samples = own[has_all].unique()
        listed = pd.MultiIndex.from_frame(self.texts[list(shared)])
        keys, names = (pd.Index(list(map(" + ".join, x)), object) for x in (listed, samples))
        rows = self._rows_for(keys, names, f"value of {listing(shared)}", least=1)
        if (rows < 0).any():
            self.note(
                f"{self.origin} has no row for {listing(names[rows < 0])}, whose cells get no "
                "values from it."
            )
        return np.append(rows, -1)[samples.get_indexer(own)]

    def rows_of_cells(self, cells: Cells, what: str) -> tuple[str, np.ndarray]:
        """Return the column that has the cells' names, and each cell's row."""
        names = pd.Index(cells.names[0 : len(cells)])
        if not names.is_unique:
            raise InputError(
                f"Cells share names, so the rows of {self.origin} cannot be matched to them."
            )
        title, keys = self._likeliest(cells, names, lambda own: own)
        if not keys.isin(names).any() and (bare := _without_suffix(names)).is_unique:
            other_title, other_keys = self._likeliest(cells, bare, _without_suffix)
            if other_keys.isin(bare).any():
                self.note(f"The barcodes of {self.origin} are matched without their -1.")
                title, keys, names = other_title, other_keys, bare
        if title in names:
            raise InputError(f"{self.origin} begins with the cell {title!r}. Add a header line.")
        return title, self._rows_for(keys, names, what, least=0.5)

    def _likeliest(
        self, cells: Cells, names: pd.Index, spelled: Callable[[pd.Index], pd.Index]
    ) -> tuple[str, pd.Index]:
        options = [(title, self.texts[title]) for title in self.texts.columns[:NAME_COLUMNS]]
        if cells.source_column in self.texts:  # These are barcodes as one sample has them.
            options += [(x, own + "-" + self.texts[cells.source_column]) for x, own in options]

        def matches(option: tuple[str, pd.Series]) -> int:
            spread = option[1][:: max(1, len(self.texts) // LOOKED_AT)]
            return int(spelled(pd.Index(spread)).isin(names).sum())

        title, keys = max(options, key=matches)
        return title, spelled(pd.Index(keys))


def _without_suffix(names: pd.Index) -> pd.Index:
    return names.str.replace(_FIRST_CAPTURE, "", n=1, regex=True)


def _shared_columns(texts: pd.DataFrame, cells: Cells, known: list[str]) -> dict[str, str]:
    """Return the sheet's titles that stand for a known key, each with that key."""
    by_plain_title = {plain_title(key): key for key in reversed(known)}
    exact = {title: title for title in texts if title in known}
    alike = {x: by_plain_title[plain_title(x)] for x in texts if plain_title(x) in by_plain_title}
    first = texts.columns[0]
    if first not in alike and cells.source_column and texts[first].isin(cells.names.sources).any():
        alike = {first: cells.source_column} | alike
    return alike | exact


def extra_columns(
    given: Any,
    cells: Cells,
    known: list[str],
    earlier: list[str],
    column: Callable[[str], pd.Series],
    note: Callable[[str], None],
) -> dict[str, pd.Series]:
    """Match a sheet's rows to the cells, and return its columns.

    `given` is a file or a DataFrame; `known` keys can be read with `column`. Those that an
    `earlier` sheet gave may be getting new values, so rows are matched by them last of all.
    """
    if isinstance(given, pd.DataFrame):
        table = given if isinstance(given.index, pd.RangeIndex) else given.reset_index()
        table = table.rename(columns=str)
        texts = table.apply(lambda values: as_labels(values).astype(object)).fillna("")
        sheet = _Sheet(texts, "The obs table", note)
    else:
        location = Location.of(given)
        need = "the cells' names or a shared column, and at least one more"
        table = texts = read_sheet(location, lambda names: any(names[1:]), need)
        aside = " (whose lines that begin with '# ' are comments)" * table.attrs["below_comment"]
        sheet = _Sheet(texts, f"{location}{aside}", note)
    shared = _shared_columns(texts, cells, known)
    shared = {title: key for title, key in shared.items() if key not in earlier} or shared

    if titles := _sample_titles(texts, cells, shared):
        rows = sheet.rows_of_samples({x: as_labels(column(shared[x])) for x in titles})
        used = [title for title in titles if plain_title(title) == plain_title(shared[title])]
    else:
        what = f"cell's name (nor is any of its columns among {listing(known)})"
        if shared:
            what = f"cell's name (and its rows repeat their {listing(shared)})"
        title, rows = sheet.rows_of_cells(cells, what)
        used = [title]
    columns = {}
    for title in table:
        if title and title not in (*used, cells.source_column):
            values = typed(table[title]) if table is texts else table[title].array
            values = pd.Series(values).values
            columns[title] = pd.Series(pd.api.extensions.take(values, rows, allow_fill=True))
    return columns


def _sample_titles(texts: pd.DataFrame, cells: Cells, shared: dict[str, str]) -> list[str]:
    """Return the shared columns that tell the rows apart, if a row is a sample and not a cell."""
    first = texts.columns[0]
    unique = [title for title in shared if texts[title].is_unique]
    if not shared or unique[:1] == [first]:
        return unique[:1]
    some = _without_suffix(pd.Index(cells.names[0 : min(len(cells), LOOKED_AT)]))
    if _without_suffix(pd.Index(texts[first])).isin(some).any():
        return []
    if unique:
        return unique[:1]
    return [] if texts.duplicated(list(shared)).any() else list(shared)
