"""Leave cells out of a result, and remember what became of the groups that they were in."""

from dataclasses import replace

import numpy as np
import pandas as pd

from daskclust.categoricals import as_labels, overlaid, without_unused
from daskclust.engine.percell import PerCell, map_cells
from daskclust.errors import InputError
from daskclust.fields import DROPPED, TSNE, UMAP
from daskclust.results.identity import cell_hashes, count_hashes, identities
from daskclust.results.names import name_keys, values_in
from daskclust.results.record import Fate
from daskclust.results.table import LEVELS, ResultTable

_LABELS = (*LEVELS, "mapped_label", "mapped_lineage")
_RATINGS = (
    "cluster_confidence",
    "cluster_support",
    "mapped_confidence",
    "mapped_lineage_confidence",
)


def _off_the_map(places: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    return np.where(dropped[:, None], np.float32(np.nan), places)


def without_cells[R: ResultTable](result: R, reasons: pd.Categorical) -> R:
    """Leave cells out, each with its reason. `reasons` is missing for the cells that stay."""
    earlier = as_labels(result.column("excluded"))
    dropped = pd.notna(reasons) & pd.isna(earlier)
    if not (pd.isna(earlier) & ~dropped).any():
        raise InputError("That would drop every cell. Keep at least one cluster.")
    columns = dict(result.columns)
    columns["excluded"] = overlaid(earlier, without_unused(reasons), dropped)
    for key in {*_LABELS, *name_keys(result)} & columns.keys():
        labels = as_labels(result.column(key))
        codes = np.where(dropped, -1, labels.codes)
        columns[key] = without_unused(pd.Categorical.from_codes(codes, labels.categories))
    for key in columns.keys() & _RATINGS:
        columns[key] = np.where(dropped, np.float32(np.nan), result.column(key))
    if "cluster_leaf" in columns:
        columns["cluster_leaf"] = np.where(dropped, -1, result.column("cluster_leaf"))
    obsm: dict[str, PerCell] = result.arrays
    for name in obsm.keys() & {UMAP, TSNE}:
        obsm[name] = map_cells(_off_the_map, obsm[name], dropped, width=2)
    after = without_empty_leaves(result.changed(stored=columns, stored_obsm=obsm))
    return with_fates(result, after, DROPPED)


def without_empty_leaves[R: ResultTable](result: R) -> R:
    if "tree" not in result.uns:
        return result
    tree = result.tree
    leaves = np.asarray(result.column("cluster_leaf"))
    sizes = np.bincount(leaves + 1, minlength=len(tree.sizes) + 1)[1:]
    numbers = np.append((sizes > 0).cumsum() - 1, -1).astype(leaves.dtype)
    uns = result.uns | {"tree": vars(tree.with_sizes(sizes))}
    if result.evidence is not None:
        uns["evidence"] = vars(result.evidence.with_shares(sizes / tree.sizes))
    return result.changed(stored=result.columns | {"cluster_leaf": numbers[leaves]}, uns=uns)


def with_fates[R: ResultTable](before: ResultTable, after: R, cause: str) -> R:
    """Names files and references that were made before can then still be followed."""
    fates = dict(after.record.fates)
    retired = dict(after.record.retired)
    of_counts = count_hashes(before)
    hashes = cell_hashes(before, of_counts), cell_hashes(after, of_counts)
    shown = before.label_key, *name_keys(before)
    for key in dict.fromkeys([*shown, *(x for x in LEVELS if x in before.columns)]):
        old = as_labels(before.column(key))
        new = as_labels(after.column(key))
        now = dict(zip(new.categories, identities(after, new, hashes[1])))
        unchanged = set(now.values())
        groups = zip(old.categories, identities(before, old, hashes[0]), values_in(old, new))
        for group, identity, became in groups:
            if identity and identity not in unchanged:
                fates[identity] = Fate(cause, [now[other] for other in became])
            if key in shown and group not in now:
                retired[group] = cause
    return after.changed(record=replace(after.record, fates=fates, retired=retired))
