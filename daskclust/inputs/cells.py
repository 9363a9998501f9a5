"""The cells of all inputs, with their obs columns."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskclust.categoricals import as_labels
from daskclust.engine.ranges import ranges
from daskclust.engine.storage.location import concurrently
from daskclust.engine.storage.marks import CAPTURES_ENTRY, STORE_ENTRY
from daskclust.engine.storage.stamps import stamp_of
from daskclust.errors import InputError, unknown
from daskclust.given import free_name
from daskclust.inputs.names import CellTexts, source_names
from daskclust.inputs.source import Source
from daskclust.inputs.tables import TABLE_ROWS

MOST_CELLS = 100_000_000
MOST_HELD_TEXTS = 1_000_000
SOURCE = "source"
SOURCE_FILE = "source_file"


def _column_of_inputs(source: Source) -> str | None:
    """Return where `convert` joined several inputs, the column that says which each cell
    came from.
    """
    if STORE_ENTRY not in source.entries or not source.cells:
        return None
    for key in SOURCE_FILE, SOURCE:
        if key in source.obs.columns:
            sample = source.obs.column(key, 0, 1)[0]
            is_in_names = f"-{sample}" in source.obs.names(0, 1)[0]
            return key if is_in_names or CAPTURES_ENTRY in source.entries else None
    return None


def _require_own_cells(sources: list[Source]) -> None:
    owners = dict[object, Source]()
    for source in sources:
        if source.layer_of and owners.setdefault(source.layer_of, source) is not source:
            raise InputError(
                f"{owners[source.layer_of]} and {source} count the same cells, those of "
                f"{source.layer_of.name}. Give their folder, or one of them."
            )


class Cells:
    """It holds the cells of all inputs, with their obs columns."""

    def __init__(self, sources: list[Source], names: list[str] | None = None) -> None:
        self.sources = sources
        if not self.sources:
            raise InputError("No input was given.")
        paths = [source.location for source in self.sources if source.location]
        if len(set(paths)) < len(paths):
            twice = next(path for path in paths if paths.count(path) > 1)
            raise InputError(f"{twice} is given twice. Name each input once.")
        _require_own_cells(sources)
        labels = names or source_names([str(source.location or "adata") for source in sources])
        sizes = [source.cells for source in self.sources]
        self.names = CellTexts(tuple(source.obs for source in self.sources), sizes, labels)
        if len(self) > MOST_CELLS:
            raise InputError(f"The input has {len(self):,} cells; the limit is {MOST_CELLS:,}.")

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return str(self.sources[0]) if len(self.sources) == 1 else "The input"

    @cached_property
    def _own_columns(self) -> list[str]:
        return list(dict.fromkeys(key for source in self.sources for key in source.obs.columns))

    @cached_property
    def source_column(self) -> str | None:
        """Return the column that names each cell's input.

        It never takes the place of an author's.
        """
        if len(self.sources) == 1 and not self.sources[0].captures:
            return None
        authors = [x for x in self.sources if _column_of_inputs(x) != SOURCE]
        return SOURCE_FILE if any(SOURCE in x.obs.columns for x in authors) else SOURCE

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self._own_columns, *filter(None, [self.source_column])]))

    def require_unchanged(self) -> None:
        stamps = {file: stamp for source in self.sources for file, stamp in source.stamps.items()}
        each: Any = map if all(file.is_local for file in stamps) else concurrently
        for file, now in zip(stamps, each(stamp_of, stamps)):
            if now != stamps[file]:
                raise InputError(
                    f"{file} was changed while it was being read, so nothing was written. Run "
                    "again."
                )

    def samples(self) -> pd.Categorical:
        """Return each cell's input or, in one that pools several, its capture or its
        first input.
        """
        codes = []
        names = list[str]()
        for source, name in zip(self.sources, self.names.sources):
            own = pd.Categorical.from_codes(np.zeros(source.cells, np.int8), [name])
            if source.captures:
                own = source.captures()
            elif key := _column_of_inputs(source):
                own = as_labels(source.obs.column(key, 0, source.cells))
            codes.append(own.codes.astype(np.int32) + len(names))
            for sample in own.categories:
                names.append(free_name(sample, names, f"-{name}"))
        return pd.Categorical.from_codes(np.concatenate(codes), pd.Index(names, dtype=object))

    def long_text(self, key: str) -> CellTexts | None:
        """Return the column, unread, if its texts are too many and too varied to hold as
        categories.
        """
        if len(self) <= MOST_HELD_TEXTS or key not in self._own_columns:
            return None
        source = next(source for source in self.sources if key in source.obs.columns)
        some = source.obs.column(key, 0, min(source.cells, 10_000))
        is_text = some.dtype.kind == "O" and not isinstance(some, pd.Categorical)
        is_varied = is_text and 2 * len(pd.unique(some)) > len(some)
        return replace(self.names, key=key) if is_varied else None

    def column(self, key: str) -> pd.Series:
        """Return one column over all cells.

        Text becomes categorical as it is read, to stay small.
        """
        if key == self.source_column:
            return pd.Series(self.samples())
        if key not in self._own_columns:
            raise unknown("obs column", key, self.columns, str(self))
        chunks = []
        for source in self.sources:
            for low, high in ranges(0, source.cells, 4 * TABLE_ROWS):
                values = source.obs.column(key, low, high) if key in source.obs.columns else None
                chunk = pd.Series(values, index=range(high - low))
                chunks.append(chunk if chunk.dtype.kind in "iufb" else chunk.astype("category"))
        if all(chunk.dtype == chunks[0].dtype for chunk in chunks):
            return pd.concat(chunks, ignore_index=True)
        if all(chunk.dtype.kind in "iuf" or chunk.isna().all() for chunk in chunks):
            return pd.concat([chunk.astype(float) for chunk in chunks], ignore_index=True)
        return pd.Series(pd.api.types.union_categoricals([as_labels(chunk) for chunk in chunks]))
