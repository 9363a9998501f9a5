"""Add a result to the user's AnnData, without losing anything of theirs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from daskclust.errors import InputError, listing
from daskclust.storage.result_file import MEMBERSHIPS, TSNE
from daskclust.storage.workstore import digest

# QC columns that an AnnData may have from scanpy already; they are left alone.
_MEASURED = ("total_counts", "detected_genes", "mito_fraction", "source", "source_file")


def _traits(name: str, values: Any) -> list[str]:
    """What a field of ours keeps when cells are dropped, but not when the user redoes it."""
    if name == TSNE:  # scanpy writes one of the same name and shape
        return [digest(np.asarray(values))]
    dtype = getattr(values, "dtype", np.dtype(object))
    is_text = dtype.kind == "O" and np.ndim(values) == 1
    return [dtype.kind, *map(str, pd.Series(values).dropna().unique() if is_text else ())]


class _Fields:
    """Keeps a record in uns of what it has added, so that only that is ever replaced."""

    def __init__(self, adata: Any, prefix: str) -> None:
        self._adata, self._prefix = adata, prefix
        self._added = dict(adata.uns.get(f"{prefix}daskclust_added", {}))
        adata.uns[f"{prefix}daskclust_added"] = self._added

    def drop_ours(self, where: str, name: str) -> None:
        table, key = getattr(self._adata, where), self._prefix + name
        traits = self._added.pop(f"{where}.{name}", ())
        if key in table and set(_traits(name, table[key])) <= set(traits):
            del table[key]

    def put(self, where: str, name: str, values: Any) -> None:
        self.drop_ours(where, name)
        _put_keeping(getattr(self._adata, where), self._prefix + name, values)
        self._added[f"{where}.{name}"] = _traits(name, values)


def _put_keeping(table: Any, key: str, values: Any) -> None:
    if key in table:
        _put_keeping(table, f"{key}_original", table[key])
    table[key] = values


def _positions(have: pd.Index, wanted: pd.Index) -> np.ndarray:
    if len(have) == len(wanted) and (have == wanted).all():
        return np.arange(len(have))
    single = np.flatnonzero(~have.duplicated(keep=False))
    return np.append(single, -1)[have[single].get_indexer(wanted)]


def add_result(
    adata: Any,
    prefix: str,
    obs: pd.DataFrame,
    var: pd.DataFrame,
    obsm: Iterable[tuple[str, np.ndarray]],
    uns: dict[str, Any],
) -> None:
    rows = _positions(obs.index, adata.obs_names)
    if (rows < 0).any():
        raise InputError(
            f"The result has no single cell named {listing(adata.obs_names[rows < 0][:3])}. "
            f"Its names are like {listing(obs.index[:3])}: give the AnnData's cells the same."
        )
    if adata.is_view:
        adata.obs = adata.obs.copy()  # which makes it an AnnData of its own, as any write does
    fields = _Fields(adata, prefix)
    if "cluster" in obs:  # these were shaped by the clusters that are being replaced
        fields.drop_ours("obsm", TSNE)
        fields.drop_ours("obsm", MEMBERSHIPS)
    for name in obs:
        if not (name in _MEASURED and prefix + name in adata.obs):
            fields.put("obs", name, obs[name].values[rows])
    for name, values in obsm:
        fields.put("obsm", name, values[rows])
    genes = _positions(var.index, adata.var_names)
    for name, absent in ("heterogeneity", np.nan), ("selected", False):
        fields.put("var", name, np.append(var[name].to_numpy(), absent)[genes])
    adata.uns[f"{prefix}daskclust"] = uns
