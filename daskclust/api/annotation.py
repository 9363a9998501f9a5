"""Add a result to the user's AnnData, without losing anything of theirs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from daskclust.errors import InputError, listing

# QC columns that an AnnData may have from scanpy already; `annotate` leaves those alone.
_MEASURED = ("total_counts", "detected_genes", "mito_fraction", "source", "source_file")


def _put(table: Any, key: str, values: Any, keep: bool) -> None:
    if keep and key in table:
        _put(table, f"{key}_original", table[key], keep)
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
    earlier = adata.uns.get(f"{prefix}daskclust")
    if earlier is not None and "tsne" in earlier:
        adata.obsm.pop(f"{prefix}X_tsne", None)
    for key in (key for key in obs if not (key in _MEASURED and prefix + key in adata.obs)):
        _put(adata.obs, prefix + key, obs[key].values[rows], keep=earlier is None)
    for name, values in obsm:
        _put(adata.obsm, prefix + name, values[rows], keep=earlier is None or name == "X_tsne")
    genes = _positions(var.index, adata.var_names)
    for key, absent in ("heterogeneity", np.nan), ("selected", False):
        _put(
            adata.var,
            prefix + key,
            np.append(var[key].to_numpy(), absent)[genes],
            keep=earlier is None,
        )
    adata.uns[f"{prefix}daskclust"] = uns
