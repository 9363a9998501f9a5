"""Read back a RESULT."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskclust.errors import InputError
from daskclust.storage.container import as_text, child_names, is_group
from daskclust.storage.dense import DenseRows, StoredRows
from daskclust.storage.formats.anndata import read_frame, table_length
from daskclust.storage.location import Location
from daskclust.storage.names import CellNames
from daskclust.storage.output import container_at
from daskclust.storage.tables import StoredTable

FORMAT_VERSION = 1
EMBEDDING, MEMBERSHIPS, TSNE = "X_daskclust", "X_membership", "X_tsne"  # the keys of obsm


@dataclass(frozen=True)
class StoredResult:
    names: CellNames
    columns: dict[str, Any]
    var: pd.DataFrame
    obsm: dict[str, DenseRows]
    uns: dict[str, Any]


def stored_obsm(location: Location) -> dict[str, DenseRows]:
    container = container_at(location)
    with container.open() as root:
        nodes = {name: root[f"obsm/{name}"] for name in child_names(root["obsm"])}
        return {
            n: StoredRows(container, f"obsm/{n}", x.shape)
            for n, x in nodes.items()
            if not is_group(x)
        }


def _read_mapping(node: Any) -> Any:
    if is_group(node):
        return {name: _read_mapping(node[name]) for name in child_names(node)}
    values = np.asarray(node[()])
    if values.dtype.kind in "SOUT":
        values = as_text(values.ravel()).reshape(values.shape)
    return values.item() if values.ndim == 0 else values


def read_stored_result(location: Location) -> StoredResult:
    if not location.exists():
        raise InputError(f"The result {location} does not exist. Check the path.")
    container = container_at(location)
    with container.open() as root:
        if "uns/daskclust" not in root:
            raise InputError(
                f"{location} is not a result of `daskclust cluster` or `daskclust map`."
            )
        uns = _read_mapping(root["uns/daskclust"])
        if uns["format_version"] > FORMAT_VERSION:
            raise InputError(f"{location} is from daskclust {uns['version']}. Upgrade to read it.")
        obs, var = (StoredTable.of_anndata(container, root, name) for name in ("obs", "var"))
        cells, genes = table_length(root, obs), table_length(root, var)
    columns = {key: obs.column(key, 0, cells) for key in obs.columns}
    names = CellNames((obs,), [cells], [""])
    return StoredResult(names, columns, read_frame(var, genes), stored_obsm(location), uns)
