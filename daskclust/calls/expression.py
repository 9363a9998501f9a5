"""The values behind a picture: chosen genes in some cells, or averaged over groups."""

import os
from typing import Any

import numpy as np
import pandas as pd

from daskclust.analyses.layouts.passes import covering_sample
from daskclust.analyses.markers.passes import expression_of
from daskclust.analyses.needs import needs_of
from daskclust.calls.call import Call
from daskclust.calls.measuring import (
    labelled_rows,
)
from daskclust.engine.location import Location
from daskclust.errors import InputError, unknown
from daskclust.given import patterns_of
from daskclust.inputs.genes import find_genes, gene_symbols, require_single
from daskclust.inputs.sheets import read_lines

MOST_GENES = 300
GROUP_CELLS = 2000  # of each group, in a violin


def chosen_genes(call: Call, given: Any) -> tuple[np.ndarray, list[str]]:
    """Their places and symbols, in the order given: names, with commas or not, or files of them."""
    var, names = call.counts.var, list[str]()
    for text in patterns_of(given):
        if find_genes(var, [text])[0] >= 0:
            names.append(text)
        elif os.path.isfile(text) or "://" in text:
            names += read_lines(Location.of(text))
        else:
            names += filter(None, map(str.strip, text.split(",")))
    if not 0 < len(names) <= MOST_GENES:
        raise InputError(f"Give from 1 to {MOST_GENES} genes, not {len(names)}.")
    places = find_genes(var, names)
    if (places < 0).any():
        raise unknown("gene", names[int(places.argmin())], gene_symbols(var), str(call.cells))
    require_single(var, names, places)
    places = pd.unique(places)
    return places, list(gene_symbols(var)[places])


def read_genes(call: Call, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
    order = np.argsort(genes)
    return np.asarray(
        expression_of(call.run, call.blocks(rows), genes[order])[:, np.argsort(order)].toarray()
    )


def genes_by_cell(call: Call, key: Any, genes: Any) -> tuple[pd.DataFrame, pd.Categorical]:
    """Log-normalised values in a sample of each group, and those cells' groups."""
    (places, symbols), labels = chosen_genes(call, genes), call.keys.labels(key)
    call.begin(needs_of(call.counts.matrix))
    rows, codes = labelled_rows(call, labels.codes[call.rows])
    some = np.asarray(rows)[
        covering_sample(codes, 1, GROUP_CELLS, call.run.stream("violins"), 10**7 // len(places))
    ]
    return pd.DataFrame(read_genes(call, some, places), columns=symbols), labels[some]


def values_by_cell(call: Call, key: str, rows: np.ndarray) -> pd.Series:
    """A key or a gene, for some of a call's cells."""
    if key in call.keys.columns:
        call.check_results()
        values = call.keys.values(key)
        return (values if values.dtype.kind in "iuf" else pd.Series(call.keys.labels(key))).iloc[
            rows
        ]
    if (place := find_genes(call.counts.var, [key]))[0] < 0:
        choices = [*call.keys.columns, *gene_symbols(call.counts.var)]
        raise unknown("obs column or gene", key, choices, str(call.cells))
    require_single(call.counts.var, [key], place)
    call.begin(needs_of(call.counts.matrix))
    rising, order = np.unique(rows, return_inverse=True)
    return pd.Series(read_genes(call, rising, place)[order, 0], name="expression")
