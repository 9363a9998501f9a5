"""Read back a RESULT, of any format so far."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskclust.engine.location import Location
from daskclust.engine.percell import Held, Labelled, PerCell
from daskclust.errors import InputError
from daskclust.inputs.chunks import text_rows
from daskclust.inputs.container import Container, as_text, child_names, is_group, reading
from daskclust.inputs.formats.anndata import index_array, read_frame, table_length
from daskclust.inputs.marks import EVERY_CHUNK, OUR_ATTRIBUTE
from daskclust.inputs.tables import StoredTable
from daskclust.maths.hierarchy import Tree
from daskclust.outputs.kinds import container_at
from daskclust.outputs.output import rescue

# 2 added evidence, `qc`, `label` and UMAP; 3 added the record of inputs, names and history.
FORMAT_VERSION = 3
EMBEDDING, MEMBERSHIPS, TSNE, UMAP = "X_daskclust", "X_membership", "X_tsne", "X_umap"  # in obsm
NO_MATCH = "unassigned"  # the mapped label of a type that the reference lacks
_NEVER_ZERO = ("cluster_confidence", "cluster_support", "mapped_confidence")
_OUR_LABELS = ("cluster", "cell_type", "excluded", "mapped_label")


def identity_of(location: Location) -> str:
    """A text that changes when the result is replaced."""
    try:
        is_store = location.is_folder() if location.is_local else location.name.endswith(".zarr")
        if not is_store:
            return location.stamp()
        marker = location / ".zattrs"
        return (
            marker if not location.is_local or marker.exists() else location / "zarr.json"
        ).stamp()
    except FileNotFoundError:
        return ""


def require_identity(location: Location, identity: str) -> None:
    if identity_of(location) != identity:
        raise InputError(
            f"{location} has been replaced or removed since this result was opened. Run the "
            "command again or, in Python, open it again with read_result."
        )


@dataclass(frozen=True)
class StoredRows:
    """An array of a result, which refuses to be read once the result has been replaced."""

    container: Container | Location  # a location is opened when it is first read
    identity: str
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_local = False

    @property
    def location(self) -> Location:
        return self.container if isinstance(self.container, Location) else self.container.location

    def require_unchanged(self) -> None:
        require_identity(self.location, self.identity)

    @contextmanager
    def _array(self) -> Iterator[Any]:
        try:
            if isinstance(self.container, Location):
                object.__setattr__(self, "container", container_at(self.container))
            with self.container.open() as root:  # type: ignore[union-attr]
                yield root[self.path]["values"] if is_group(root[self.path]) else root[self.path]
        finally:
            self.require_unchanged()

    def read(self, start: int, stop: int) -> np.ndarray:
        with self._array() as array:
            if self.dtype.kind == "O":
                return text_rows(self.container, array, start, stop)  # type: ignore[arg-type]
            return np.asarray(array[start:stop])

    def chunk_files(self, shape: tuple[int, ...], dtype: np.dtype) -> list[Location]:
        """Its chunks, if they are all there and as `Draft` would write them; otherwise none."""
        with self._array() as array:
            codecs = [getattr(x, "codec_id", "") for x in getattr(array, "compressors", ())]
            if (
                codecs != ["blosc"]
                or (array.chunks, self.dtype) != (shape, dtype)
                or array.order != "C"
            ):
                return []
            if [x.codec_id for x in array.filters or ()] != ["vlen-utf8"] * (dtype.kind == "O"):
                return []
            tail, count = ".0" * (len(shape) - 1), -(-self.shape[0] // shape[0])
            names = [f"{array.path}/{number}{tail}" for number in range(count)]
        files = self.container.files or ()  # type: ignore[union-attr]
        return [self.location / name for name in names] if all(x in files for x in names) else []


@dataclass(frozen=True)
class StoredResult:
    names: PerCell
    columns: dict[str, PerCell]
    var: pd.DataFrame
    obsm: dict[str, PerCell]
    uns: dict[str, Any]
    stamp: str
    has_counts: bool
    is_as_written: bool  # and not saved again by anndata


def _read_mapping(node: Any) -> Any:
    if is_group(node):
        return {name: _read_mapping(node[name]) for name in child_names(node)}
    values = np.asarray(node[()])
    if values.dtype.kind in "SOUT":
        values = as_text(values.ravel()).reshape(values.shape)
    return values.item() if values.ndim == 0 else values


def _has_counts(root: Any) -> bool:
    return "X" in root and root["X"].attrs.get("encoding-type") != "null"


def _require_chunks(container: Container, root: Any, obs: StoredTable, uns: dict[str, Any]) -> None:
    """Where chunks of zeros were left out, a lost one shows only in what cannot be all zeros: the
    names, the measures, and a first category that would have more cells than it can."""
    if container.files is None or EVERY_CHUNK in root.attrs:
        return
    container.require_whole(index_array(root, obs))
    for key in obs.columns:
        node = root[f"obs/{key}"]
        if key in _NEVER_ZERO and not is_group(node):
            container.require_whole(node)
        elif is_group(node) and "codes" in node and key.startswith(_OUR_LABELS):
            codes, categories = node["codes"], node["categories"]
            if not container.absent_chunks(codes):
                continue
            groups = (categories["values"] if is_group(categories) else categories).shape[0]
            most = codes.shape[0] - (groups > 1 and key != "mapped_label")
            if key == "cluster" and "tree" in uns and groups > 1:
                tree = Tree(**uns["tree"])
                most = min(most, np.bincount(tree.level(groups), tree.sizes)[0])
            if np.count_nonzero(codes[:] == 0) > most:
                container.require_whole(codes)


def holds_result(location: Location, or_counts: bool = True) -> bool:
    """With `or_counts`, an atlas that has its counts beside the result is one too."""
    rescue(location)
    with reading(location):
        if not location.name.endswith((".zarr", ".h5ad")) or not location.exists():
            return False
    try:
        with container_at(location).open() as root:
            return "uns/daskclust" in root and (or_counts or not _has_counts(root))
    except InputError:
        return False


def read_stored_result(location: Location) -> StoredResult:
    rescue(location)
    if not location.is_on_the_web and not location.exists():
        raise InputError(f"The result {location} does not exist. Check the path.")
    identity, container = identity_of(location), container_at(location)
    with container.open() as root:
        if "uns/daskclust" not in root:
            raise InputError(f"{location} is not a result of `daskclust cluster`, `qc` or `map`.")
        uns = _read_mapping(root["uns/daskclust"])
        if uns["format_version"] > FORMAT_VERSION:
            raise InputError(f"{location} is from daskclust {uns['version']}. Upgrade to read it.")
        obs, var = (StoredTable.of_anndata(container, root, name) for name in ("obs", "var"))
        _require_chunks(container, root, obs, uns)
        cells, genes = table_length(root, obs), table_length(root, var)

        def rows(path: str) -> StoredRows:
            array = root[path]
            return StoredRows(container, identity, path, array.shape, np.dtype(array.dtype))

        def column(key: str) -> PerCell:
            node = root[path := f"obs/{key}"]
            if not is_group(node) and node.dtype.kind in "iufb":
                return rows(path)
            if not is_group(node):  # text, which in a converted atlas may be as long as the names
                return StoredRows(container, identity, path, node.shape, np.dtype(object))
            if "codes" in node and not node.attrs.get("ordered"):
                names = node["categories"]
                if not is_group(names) and names.dtype.kind not in "iufb":
                    return Labelled(rows(f"{path}/codes"), tuple(as_text(names[:])))
            return Held(obs.column(key, 0, cells))

        columns = {key: column(key) for key in obs.columns}
        arrays = child_names(root["obsm"]) if "obsm" in root else []
        obsm: dict[str, PerCell] = {
            name: rows(f"obsm/{name}") for name in arrays if not is_group(root[f"obsm/{name}"])
        }
        about = container.stamp, _has_counts(root), OUR_ATTRIBUTE in root.attrs
    names = StoredRows(container, identity, f"obs/{obs.index}", (cells,), np.dtype(object))
    return StoredResult(names, columns, read_frame(var, genes), obsm, uns, *about)
