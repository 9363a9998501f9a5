"""Which features are used, and how the genes of several inputs line up."""

import numpy as np
import pandas as pd

from daskclust.errors import InputError, listing
from daskclust.storage.formats.cellranger import choose_genome
from daskclust.storage.source import ReadOptions, Source, gene_ids, gene_symbols

SHARED = "in_all_inputs"


def wanted_features(var: pd.DataFrame, options: ReadOptions, source: Source) -> np.ndarray:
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


def align(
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
