"""Write an AnnData whose long arrays never sit whole in one process."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from daskclust.storage.dense import DenseRows
from daskclust.storage.location import Location, retrying
from daskclust.storage.output import OUR_ATTRIBUTE, Output
from daskclust.storage.ranges import ranges

if TYPE_CHECKING:
    import pandas as pd

NAME_CHUNK = 2**16
DENSE_CHUNK_VALUES = 2**21
MapTasks = Callable[[Callable[[Any], Any], Sequence[Any]], object]


class Names(Protocol):
    def __len__(self) -> int: ...
    def read(self, start: int, stop: int) -> np.ndarray: ...


@dataclass(frozen=True)
class Contents:
    names: Names
    obs: Iterable[tuple[str, Any]]  # may be lazy: one column is held at a time
    var: "pd.DataFrame"
    uns: dict[str, Any]
    obsm: dict[str, DenseRows] = field(default_factory=dict)
    small_x: Any = None


def open_array(draft: Location, path: str) -> Any:
    import zarr

    # Every chunk is written, so that a missing one always means damage.
    array = zarr.open_array(draft.url, path=path, mode="r+", zarr_format=2)
    return array.with_config({"write_empty_chunks": True})


def create_array(group: Any, name: str, shape: tuple[int, ...], dtype: Any, rows: int) -> Any:
    """An empty array in an HDF5 or Zarr group, chunked by `rows` whole rows."""
    if not hasattr(group, "create_array"):
        import h5py

        array = group.create_dataset(name, shape, h5py.string_dtype() if dtype is str else dtype)
    else:
        from numcodecs import Blosc

        chunks = (max(1, min(rows, shape[0])), *shape[1:])
        codec = Blosc("lz4", 5, Blosc.SHUFFLE)
        array = group.create_array(name, shape=shape, dtype=dtype, chunks=chunks, compressors=codec)
    mark(array, "string-array" if dtype is str else "array", "0.2.0")
    return array


def mark(node: Any, encoding: str, version: str, **more: Any) -> None:
    node.attrs.update({"encoding-type": encoding, "encoding-version": version, **more})


def _plain_text(values: Any) -> Any:
    """Text as object arrays, which every anndata release reads and writes."""
    import pandas as pd

    values = values.array if isinstance(values, pd.Series | pd.Index) else values
    if isinstance(values, pd.Categorical):
        if values.categories.dtype.kind in "iufb":
            return values
        names = pd.Index(values.categories.astype(str).to_numpy(object), dtype=object)
        return pd.Categorical.from_codes(values.codes, names, ordered=values.ordered)
    if values.dtype.kind in "iufb":
        masked = isinstance(values, pd.arrays.IntegerArray | pd.arrays.BooleanArray)
        return values if masked else np.asarray(values)
    if pd.isna(values).any():
        return _plain_text(pd.Categorical(values))
    return np.asarray(values, object).astype(str).astype(object)


def _write_table(root: Any, name: str, columns: Iterable[tuple[str, Any]]) -> Any:
    from anndata.io import write_elem

    table, order = root.create_group(name), []
    for key, values in columns:
        order.append("_index_" if key == "_index" else str(key).replace("/", "_"))
        write_elem(table, order[-1], _plain_text(values))
    mark(table, "dataframe", "0.2.0", **{"_index": "_index", "column-order": order})
    return table


def _write_frame(root: Any, contents: Contents, kind: str) -> list[tuple[str, int, int]]:
    """Everything but the long arrays, which are left empty; returns their chunks."""
    from anndata.io import write_elem

    cells = len(contents.names)
    with warnings.catch_warnings(action="ignore"):
        create_array(_write_table(root, "obs", contents.obs), "_index", (cells,), str, NAME_CHUNK)
        var = _write_table(root, "var", contents.var.items())
        write_elem(var, "_index", _plain_text(contents.var.index.astype(str)))
        write_elem(root, "uns", contents.uns)
        if contents.small_x is not None:
            write_elem(root, "X", contents.small_x)
    chunks = [("obs/_index", *span) for span in ranges(0, cells, NAME_CHUNK)]
    obsm = root.create_group("obsm")
    mark(obsm, "dict", "0.1.0")
    for name, rows in contents.obsm.items():
        height = 2 ** int(np.log2(DENSE_CHUNK_VALUES / max(rows.shape[1], 8)))
        create_array(obsm, name, rows.shape, rows.read(0, 1).dtype, height)
        chunks += [(f"obsm/{name}", *span) for span in ranges(0, cells, height)]
    mark(root, "anndata", "0.1.0", **{OUR_ATTRIBUTE: kind})
    return chunks


@dataclass(frozen=True)
class _FillChunk:
    draft: Location
    sources: dict[str, Any]

    def __call__(self, chunk: tuple[str, int, int]) -> None:
        path, start, stop = chunk
        open_array(self.draft, path)[start:stop] = self.sources[path].read(start, stop)


def _sources(contents: Contents) -> dict[str, Any]:
    return {"obs/_index": contents.names} | {f"obsm/{k}": v for k, v in contents.obsm.items()}


def write_anndata(
    output: Output,
    contents: Contents,
    run_name: str,
    map_tasks: MapTasks,
    write_x: Callable[[Any, Location], None] | None = None,
) -> None:
    """Tasks fill a Zarr store; an .h5ad is streamed by the driver."""
    sources = _sources(contents)
    if output.location.name.endswith(".h5ad"):
        import h5py

        with output.file() as path, h5py.File(path, "w") as root:
            for name, start, stop in _write_frame(root, contents, output.kind):
                root[name][start:stop] = sources[name].read(start, stop)
        return

    def write(draft: Location) -> None:
        import zarr

        # Format 2 is what every release of anndata and scanpy reads.
        root = retrying(lambda: zarr.open_group(draft.url, mode="w", zarr_format=2))
        map_tasks(_FillChunk(draft, sources), _write_frame(root, contents, output.kind))
        if write_x is not None:
            write_x(root, draft)
        retrying(lambda: zarr.consolidate_metadata(draft.url, zarr_format=2))

    output.folder(run_name, write)
