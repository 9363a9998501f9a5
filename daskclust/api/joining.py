"""An atlas and the samples that were mapped to it, as one result over all their inputs."""

from typing import Any

import numpy as np
import pandas as pd

from daskclust.api.result import Result
from daskclust.engine.percell import Held, Joined, PerCell
from daskclust.errors import InputError
from daskclust.inputs.cells import Cells, as_labels
from daskclust.outputs.result_file import EMBEDDING, TSNE, UMAP


def _require_names(cells: Cells, result: Result, first: int) -> None:
    """A result of one input has its barcodes; one of several adds -SOURCE, as the call does."""
    theirs = result.names.read(0, len(result))
    ours = cells.names.read(first, first + len(result), plain=True)
    for own, other in zip(ours, theirs):
        if other != own and not other.startswith(f"{own}-"):
            raise InputError(
                f"The input has the cell {own!r} where the results have {other!r}. Give the "
                "results in the order of their inputs."
            )


def _values(result: Result, key: str) -> Any:
    """A mapped cell's label stands for the reference's column that it was taken from."""
    is_mapped = "mapped_label" in result.columns and key not in result.columns
    if is_mapped and key == result.uns["parameters"].get("labels"):
        return result.column("mapped_label")
    if is_mapped and key == "cluster_confidence":
        return result.confidence
    return result.column(key) if key in result.columns else None


def join_results(results: list[Result], cells: Cells) -> Result:
    for result, first in zip(results, np.cumsum([0, *map(len, results)])):
        _require_names(cells, result, int(first))
    if sum("cluster" in result.columns for result in results) > 1:
        raise InputError(
            "Each of these results has clusters of its own, whose numbers do not agree. Cluster "
            "the inputs together, or `map` one to the other."
        )
    atlas = next((result for result in results if "cluster" in result.columns), results[0])
    keys = [key for result in (atlas, *results) for key in result.columns]
    keys += [
        r.uns["parameters"]["labels"] for r in results if r.uns["parameters"].get("labels") in keys
    ]
    columns: dict[str, PerCell] = {}
    for key in dict.fromkeys(keys):
        if key in ("cluster_leaf", "cluster_support", "source", "source_file"):
            continue
        parts = [_values(result, key) for result in results]
        if all(part is None or part.dtype.kind in "iufb" for part in parts):
            filled = [
                np.full(len(r), np.nan, "f4") if x is None else x for r, x in zip(results, parts)
            ]
            columns[key] = Held(np.concatenate(filled))
        else:
            labels = [
                as_labels([None] * len(r) if x is None else x) for r, x in zip(results, parts)
            ]
            order = sorted(labels, key=lambda own: own is not labels[results.index(atlas)])
            names = list(dict.fromkeys(name for own in order for name in own.categories))
            columns[key] = Held(pd.api.types.union_categoricals(labels).set_categories(names))
    one_space = all(
        r is atlas and "cluster" in r.columns or r.uns["parameters"].get("in_reference_space")
        for r in results
    )
    obsm = {
        name: Joined(tuple(result.arrays[name] for result in results))
        for name in (EMBEDDING, UMAP, TSNE)
        if one_space
        and all(
            name in r.obsm and r.obsm[name].shape[1:] == atlas.obsm[name].shape[1:] for r in results
        )
    }
    uns = {key: x for key, x in atlas.uns.items() if key not in ("tree", "evidence", "stamp")}
    leases = tuple(lease for result in results for lease in result.leases)
    return Result(cells.names, columns, atlas.var, obsm, uns, None, [], leases)
