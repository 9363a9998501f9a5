"""The one way in: find each input's counts, align the genes, and look up obs columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from daskclust.errors import InputError, listing, unknown
from daskclust.maths.units import Units, recognise_units
from daskclust.storage.formats.cellranger import choose_genome
from daskclust.storage.formats.detect import open_sources
from daskclust.storage.matrix import probe_values, ranges
from daskclust.storage.source import Layer, ReadOptions, Source, gene_ids, gene_symbols
from daskclust.storage.stacked import CellNames, Member, Stacked, source_names
from daskclust.storage.workstore import digest

MOST_CELLS = 100_000_000
MOST_GENES = 500_000
SHARED = "in_all_inputs"
SOURCE = "source"
COLUMN_ROWS = 2**18


class NoCountsError(InputError):
    """An input has no matrix that could be counts."""


@dataclass(frozen=True)
class Chosen:
    name: str
    layer: Layer
    units: Units


def _choose_layer(source: Source, wanted: str | None) -> Chosen:
    """The layer asked for or else the one most like counts, X first among equals."""
    names = sorted(source.layers, key=lambda n: (n != "X", "count" not in n.lower(), n != "raw"))
    if wanted is not None:
        if wanted not in source.layers:
            raise unknown("layer", wanted, source.layers, str(source))
        names = [wanted]
    # RNA velocity's layers are whole numbers too, but each is only a part of the counts.
    names = [n for n in names if wanted or n not in ("spliced", "unspliced", "ambiguous")]
    found: list[Chosen] = []
    for name in names:
        try:
            layer = source.layers[name]()
            if layer.matrix.shape[0] != source.cells:
                raise InputError(f"{name} and obs in {source} differ in length. Save it again.")
            if 0 in layer.matrix.shape or layer.matrix.shape[1] > MOST_GENES:
                raise InputError(
                    f"{source} has {source.cells:,} cells and {layer.matrix.shape[1]:,} genes; "
                    f"daskclust needs at least one cell, and 1 to {MOST_GENES:,} genes."
                )
            units = recognise_units(probe_values(layer.matrix), layer.log_base)
        except InputError:
            if name in (names[0], "raw") or "count" in name.lower():
                raise
            continue
        found.append(Chosen(name, layer, units))
        if units.rank == 0:
            break
    if not found:
        raise NoCountsError(f"{source} has no count matrix in X, raw or a layer.")
    best = min(found, key=lambda chosen: chosen.units.rank)
    if best.units.signed:
        raise NoCountsError(
            f"{best.name} in {source} holds negative values, as scaled data does. Use a file with "
            "the counts, choose them with --layer, or cluster an embedding with --use-rep."
        )
    return best


def _wanted_features(var: pd.DataFrame, options: ReadOptions, source: Source) -> np.ndarray:
    wanted = np.ones(len(var), bool)
    kinds = next((var[name] for name in ("feature_types", "feature_type") if name in var), None)
    if kinds is not None and not options.all_features and (kinds == "Gene Expression").any():
        wanted &= (kinds == "Gene Expression").to_numpy(bool)
    if "genome" in var and (options.genome or source.format.startswith("Cell Ranger")):
        genomes = var["genome"].astype(str).to_numpy()
        if named := sorted(set(genomes[wanted]) - {"", "nan"}):
            wanted &= np.isin(genomes, ["", choose_genome(named, options.genome, source)])
    return wanted


def _occurrences(keys: np.ndarray) -> pd.Index:
    """Keys made distinct, so that the second copy of a name pairs with the second copy."""
    series = pd.Series(keys, dtype=object)
    if series.is_unique:
        return pd.Index(series)
    return pd.Index(series + series.groupby(series).cumcount().map(lambda n: "\0" * n))


def _align(
    tables: list[pd.DataFrame], sources: list[Source]
) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Every gene of any input, and where each input's genes stand among them."""
    if len(tables) == 1:
        return tables[0], [np.arange(len(tables[0]))]
    keys = [_occurrences(gene_ids(table)) for table in tables]
    if any(2 * key.isin(keys[0]).sum() < min(len(key), len(keys[0])) for key in keys):
        symbols = [_occurrences(gene_symbols(table)) for table in tables]
        keys = max(keys, symbols, key=lambda ks: min(k.isin(ks[0]).sum() for k in ks))
    known, parts, places = keys[0], [tables[0]], []
    for key, table, source in zip(keys, tables, sources):
        if 20 * key.isin(keys[0]).sum() < min(len(key), len(keys[0])):
            raise InputError(
                f"{source} ({listing(key[:3])}) and {sources[0]} ({listing(keys[0][:3])}) share "
                "too few genes. Give them the same kind of gene ids."
            )
        if (new := ~key.isin(known)).any():
            known = known.append(key[new])
            parts.append(table[new])
        places.append(known.get_indexer(key))
    var = pd.concat(parts, join="inner").drop(columns=SHARED, errors="ignore")
    inputs = np.zeros(len(var), int)
    for table, place in zip(tables, places):
        inputs[place] += table[SHARED].to_numpy(bool) if SHARED in table else 1
    if (inputs < len(tables)).any():
        var[SHARED] = inputs == len(tables)
    return var, places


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


class Counts:
    """The expression matrix of all inputs, with its genes."""

    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        sources = cells.sources
        self.chosen = [_choose_layer(source, options.layer) for source in sources]
        wanted = [_wanted_features(c.layer.var, options, s) for c, s in zip(self.chosen, sources)]
        self.var, places = _align([c.layer.var[w] for c, w in zip(self.chosen, wanted)], sources)
        members = []
        for source, chosen, keep, place in zip(sources, self.chosen, wanted, places):
            columns = np.full(len(keep), -1, np.int32)
            columns[keep] = place
            same = np.array_equal(columns, np.arange(len(self.var)))
            matrix = chosen.layer.matrix
            members.append(Member(matrix, str(source), chosen.units, None if same else columns))
        self.matrix = Stacked(tuple(members), len(self.var))
        stamps = [(str(s), c.name, c.layer.stamp) for s, c in zip(sources, self.chosen)]
        self.stamp = digest(stamps, options, self.var.index.to_numpy(object))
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

    def require_counts(self, purpose: str) -> None:
        for chosen, member in zip(self.chosen, self.matrix.members):
            if not chosen.units.are_counts:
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
    units = Units("an embedding", 4, signed=True)
    members = [
        Member(x.matrix, f"obsm[{key!r}] in {s}", units) for x, s in zip(layers, cells.sources)
    ]
    return Stacked(tuple(members), widths.pop()), digest([layer.stamp for layer in layers])
