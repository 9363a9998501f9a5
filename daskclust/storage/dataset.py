"""The one way in: find each input's counts, align the genes, and look up obs columns."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskclust.errors import InputError, listing, unknown
from daskclust.maths.units import EMBEDDING, NORMALISED
from daskclust.storage.formats.detect import open_sources
from daskclust.storage.genes import SHARED, align, wanted_features
from daskclust.storage.layers import Chosen, choose_layer
from daskclust.storage.matrix import ranges
from daskclust.storage.source import ReadOptions, Source, gene_symbols
from daskclust.storage.stacked import CellNames, Member, Stacked, source_names
from daskclust.storage.workstore import digest

MOST_CELLS = 100_000_000
SOURCE = "source"
COLUMN_ROWS = 2**18


class Cells:
    """The cells of all inputs, with their obs columns."""

    def __init__(self, data: Any, options: ReadOptions) -> None:
        self.sources = open_sources(data, options)
        if not self.sources:
            raise InputError("No input was given.")
        paths = [source.location for source in self.sources if source.location]
        if len(set(paths)) < len(paths):
            twice = next(path for path in paths if paths.count(path) > 1)
            raise InputError(f"{twice} is given twice. Name each input once.")
        labels = source_names([str(source.location or "adata") for source in self.sources])
        sizes = [source.cells for source in self.sources]
        self.names = CellNames(tuple(source.obs for source in self.sources), sizes, labels)
        if len(self) > MOST_CELLS:
            raise InputError(f"The input has {len(self):,} cells; the limit is {MOST_CELLS:,}.")

    def __len__(self) -> int:
        return len(self.names)

    def __str__(self) -> str:
        return str(self.sources[0]) if len(self.sources) == 1 else "The input"

    @cached_property
    def _own_columns(self) -> list[str]:
        return list(dict.fromkeys(key for source in self.sources for key in source.obs.columns))

    @property
    def source_column(self) -> str | None:
        if len(self.sources) == 1:
            return None
        return f"{SOURCE}_file" if SOURCE in self._own_columns else SOURCE

    @property
    def columns(self) -> list[str]:
        return [*self._own_columns, *filter(None, [self.source_column])]

    def source_numbers(self) -> np.ndarray:
        return np.arange(len(self.sources), dtype=np.int32).repeat(self.names.sizes)

    def column(self, key: str) -> pd.Series:
        """One column over all cells. Text becomes categorical as it is read, to stay small."""
        if key == self.source_column:
            return pd.Series(pd.Categorical.from_codes(self.source_numbers(), self.names.sources))
        if key not in self._own_columns:
            raise unknown("obs column", key, self.columns, str(self))
        chunks = []
        for source in self.sources:
            for low, high in ranges(0, source.cells, COLUMN_ROWS):
                values = source.obs.column(key, low, high) if key in source.obs.columns else None
                chunk = pd.Series(values, index=range(high - low))
                chunks.append(chunk if chunk.dtype.kind in "iufb" else chunk.astype("category"))
        if all(chunk.dtype == chunks[0].dtype for chunk in chunks):
            return pd.concat(chunks, ignore_index=True)
        if all(chunk.dtype.kind in "iuf" or chunk.isna().all() for chunk in chunks):
            return pd.concat([chunk.astype(float) for chunk in chunks], ignore_index=True)
        return pd.Series(pd.api.types.union_categoricals([as_labels(chunk) for chunk in chunks]))


def as_labels(values: Any) -> pd.Categorical:
    """Any column as text categories; 1.0 and 1 are one label, and empty text is missing."""
    labels = pd.Categorical(values)
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels.categories]
    texts = pd.Series([str(x) or None for x in whole], dtype=object)
    numbers, names = pd.factorize(texts)
    codes = np.append(numbers, -1).astype(labels.codes.dtype)[labels.codes]
    return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object))


def _column_moves(keep: np.ndarray, places: np.ndarray, genes: int) -> np.ndarray | None:
    columns = np.full(len(keep), -1, np.int32)
    columns[keep] = places
    return None if np.array_equal(columns, np.arange(genes)) else columns


class Counts:
    """The expression matrix of all inputs, with its genes."""

    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        sources = cells.sources
        self.chosen: list[Chosen] = []
        # Samples of one study mostly list the same genes, which are then kept and aligned once.
        tables, owners, table_of = list[pd.DataFrame](), list[Source](), list[int]()
        for source in sources:
            chosen = choose_layer(source, options.layer)
            known = (n for n, table in enumerate(tables) if table.equals(chosen.layer.var))
            table_of.append(next(known, len(tables)))
            if table_of[-1] == len(tables):
                tables.append(chosen.layer.var)
                owners.append(source)
            self.chosen.append(
                replace(chosen, layer=replace(chosen.layer, var=tables[table_of[-1]]))
            )
        wanted = [wanted_features(table, options, owner) for table, owner in zip(tables, owners)]
        self.var, places = align([table[keep] for table, keep in zip(tables, wanted)], owners)
        moves = [_column_moves(keep, place, len(self.var)) for keep, place in zip(wanted, places)]
        members = [
            Member(chosen.layer.matrix, str(source), chosen.units, moves[table])
            for source, chosen, table in zip(sources, self.chosen, table_of)
        ]
        self.matrix = Stacked(tuple(members), len(self.var))
        stamps = [(str(s), c.name, c.layer.stamp) for s, c in zip(sources, self.chosen)]
        self.stamp = digest(
            stamps, options, self.var.index.to_numpy(object), gene_symbols(self.var), self.shared
        )
        if not self.shared.any():
            raise InputError("No gene is in all of the inputs. Give them the same gene ids.")

    @property
    def shared(self) -> np.ndarray:
        """Which genes every input measured; the others would tell the inputs apart."""
        if SHARED in self.var:
            return self.var[SHARED].to_numpy(bool)
        return np.ones(len(self.var), bool)

    @property
    def description(self) -> str:
        return "; ".join(dict.fromkeys(f"{c.name} ({c.units.name})" for c in self.chosen))

    @property
    def are_counts(self) -> bool:
        return all(chosen.units.are_counts for chosen in self.chosen)

    def require_counts(self, purpose: str, or_normalised: bool = True) -> None:
        for chosen, member in zip(self.chosen, self.matrix.members):
            if not chosen.units.are_counts or (chosen.units == NORMALISED and not or_normalised):
                raise InputError(
                    f"{purpose} needs counts, but {chosen.name} in {member.origin} holds "
                    f"{chosen.units.name}. Use a file with the counts, or name them with --layer."
                )


def open_embedding(cells: Cells, key: str) -> tuple[Stacked, str]:
    """obsm[key] of all inputs, and its stamp."""
    layers = []
    for source in cells.sources:
        if key not in source.embeddings:
            raise unknown("obsm entry", key, source.embeddings, str(source))
        layers.append(source.embeddings[key]())
    widths = {layer.matrix.shape[1] for layer in layers}
    if len(widths) > 1:
        raise InputError(f"obsm[{key!r}] has {listing(widths)} columns in different inputs.")
    members = [
        Member(x.matrix, f"obsm[{key!r}] in {s}", EMBEDDING) for x, s in zip(layers, cells.sources)
    ]
    return Stacked(tuple(members), widths.pop()), digest(
        key, [(str(s), x.stamp) for s, x in zip(cells.sources, layers)]
    )
