"""Loom: a dense genes-by-cells matrix in HDF5."""

from functools import partial
from typing import Any

from daskclust.storage.container import Container, child_names, is_group
from daskclust.storage.formats.anndata import read_frame
from daskclust.storage.source import Layer, Source
from daskclust.storage.stored import StoredDense
from daskclust.storage.tables import StoredTable


def _table(container: Container, root: Any, path: str, indexes: tuple[str, ...]) -> StoredTable:
    group = root[path]
    names = [name for name in child_names(group) if not is_group(group[name])]
    names = [name for name in names if group[name].ndim == 1]
    index = next((name for name in indexes if name in names), None)
    return StoredTable(container, path, index, tuple(name for name in names if name != index))


def _layer(container: Container, path: str) -> Layer:
    with container.open() as root:
        genes, cells = root[path].shape
        table = _table(container, root, "row_attrs", ("Gene", "var_names", "Accession", "rownames"))
    matrix = StoredDense(container, path, (cells, genes), cells * genes, transposed=True)
    return Layer(matrix, read_frame(table, genes), container.stamp())


def open_loom(container: Container) -> Source:
    with container.open() as root:
        obs = _table(container, root, "col_attrs", ("CellID", "obs_names", "colnames"))
        names = child_names(root["layers"]) if "layers" in root else []
        paths = {"X": "matrix"} | {name: f"layers/{name}" for name in names}
        cells = root["matrix"].shape[1]
    return Source(
        container.location,
        "loom",
        cells,
        obs,
        {name: partial(_layer, container, path) for name, path in paths.items()},
    )
