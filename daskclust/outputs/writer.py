"""Write an AnnData whose long arrays never sit whole in one process."""

import json
import os
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from daskclust.engine.location import Location
from daskclust.engine.percell import Held, Labelled, PerCell
from daskclust.engine.ranges import ranges
from daskclust.engine.rowwise import TASK_ROWS, map_rows
from daskclust.engine.run import Run
from daskclust.engine.spans import Span
from daskclust.inputs.container import reading
from daskclust.inputs.marks import EVERY_CHUNK, OUR_ATTRIBUTE, OUR_CONTENTS, require_whole_blosc
from daskclust.outputs.kinds import contents_of
from daskclust.outputs.output import Output
from daskclust.outputs.result_file import StoredRows

if TYPE_CHECKING:
    import pandas as pd

DENSE_CHUNK_VALUES = 2**23
CHUNKS_PER_TASK = 16  # that are copied
LONGEST_NAME = 240  # bytes, since it names a folder

Target = Any  # an HDF5 root, or a Draft
FillX = Callable[[Target], None]


@dataclass(frozen=True)
class Contents:
    names: PerCell
    obs: Iterable[tuple[str, PerCell]]  # may be lazy: one held column is in memory at a time
    var: pd.DataFrame
    uns: dict[str, Any]
    obsm: dict[str, PerCell] = field(default_factory=dict)
    rows: np.ndarray | range | None = None  # of all those, the ones to write
    small_x: Any = None


@dataclass(frozen=True)
class Draft:
    """A Zarr store whose chunks tasks encode themselves, so that they need not read its
    metadata."""

    folder: Location
    layouts: dict[str, tuple[tuple[int, ...], np.dtype]]  # each array's chunk shape and dtype
    replaces: Location | None  # a store on the same disk

    def write(self, start: int, arrays: dict[str, np.ndarray]) -> None:
        """From the start of a chunk. Every chunk is written, so a missing one means damage."""
        from numcodecs import VLenUTF8

        def put(place: tuple[str, int, int]) -> None:
            (path, low, high), (shape, dtype) = place, self.layouts[place[0]]
            chunk = np.ascontiguousarray(arrays[path][low:high], dtype)
            if len(chunk) < shape[0]:
                chunk = np.full(shape, "" if dtype.kind == "O" else 0, dtype)
                chunk[: high - low] = arrays[path][low:high]
            content = _codec().encode(VLenUTF8().encode(chunk) if dtype.kind == "O" else chunk)
            name = str((start + low) // shape[0]) + ".0" * (len(shape) - 1)
            (self.folder / path / name).write([content])

        chunks = [
            (path, *at)
            for path, values in arrays.items()
            for at in ranges(0, len(values), self.layouts[path][0][0])
        ]
        self.folder.for_each(put, chunks)


def _codec() -> Any:
    from numcodecs import Blosc

    return Blosc("lz4", 5, Blosc.SHUFFLE)


class Frame:
    """The groups and metadata of an HDF5 file or a Zarr store, with its long arrays left empty."""

    def __init__(self, root: Any) -> None:
        self.root, self.layouts = root, dict[str, tuple[tuple[int, ...], np.dtype]]()

    def array(self, path: str, shape: tuple[int, ...], dtype: np.dtype, rows: int) -> None:
        is_text, (parent, _, name) = dtype.kind == "O", path.rpartition("/")
        group = self.root[parent]
        if hasattr(group, "create_array"):
            chunks = (max(1, min(rows, shape[0])), *shape[1:])
            kind = str if is_text else dtype
            array = group.create_array(
                name, shape=shape, dtype=kind, chunks=chunks, compressors=_codec()
            )
            self.layouts[path] = chunks, dtype
        else:
            import h5py

            array = group.create_dataset(name, shape, h5py.string_dtype() if is_text else dtype)
        mark(array, "string-array" if is_text else "array", "0.2.0")


def mark(node: Any, encoding: str, version: str, **more: Any) -> None:
    node.attrs.update({"encoding-type": encoding, "encoding-version": version, **more})


def _plain_text(values: Any) -> Any:
    """Text as object arrays, which every anndata release reads and writes."""
    import pandas as pd

    values = values.array if isinstance(values, pd.Series | pd.Index) else values
    if isinstance(values, pd.Categorical):
        if values.categories.dtype.kind in "iufb":
            return values
        numbers, names = pd.factorize(values.categories.astype(str).to_numpy(object))
        codes = np.append(numbers, -1).astype(values.codes.dtype)[values.codes]
        return pd.Categorical.from_codes(codes, pd.Index(names, dtype=object), values.ordered)
    if values.dtype.kind in "iufb":
        masked = isinstance(values, pd.arrays.IntegerArray | pd.arrays.BooleanArray)
        return values if masked else np.asarray(values)
    if pd.isna(values).any():
        return _plain_text(pd.Categorical(values))
    return np.asarray(values, object).astype(str).astype(object)


def _element_name(key: object, taken: list[str]) -> str:
    name = str(key).replace("/", "_").replace("\\", "_")
    name = "_" * name.startswith(".z") + name.encode()[:LONGEST_NAME].decode(errors="ignore")
    while name in ("_index", "", ".", "..", "zarr.json", *taken):
        name += "_"
    return name


def _task_rows(contents: Contents) -> int:
    widest = max((values.shape[1] for values in contents.obsm.values()), default=1)
    return min(TASK_ROWS, 2 ** int(np.log2(DENSE_CHUNK_VALUES / widest)))


def _lay_out(frame: Frame, contents: Contents, rows: np.ndarray | range) -> dict[str, PerCell]:
    """Write all that is small; returns what tasks must fill each long array from."""
    from anndata.io import write_elem

    root, cells, sources = frame.root, len(rows), {"obs/_index": contents.names}
    obs, order = root.create_group("obs"), list[str]()
    height = _task_rows(contents)
    frame.array("obs/_index", (cells,), np.dtype(object), height)
    for key, column in contents.obs:
        order.append(name := _element_name(key, order))
        if isinstance(column, Held):
            write_elem(obs, name, _plain_text(column.values))
            continue
        if isinstance(column, Labelled):
            mark(group := obs.create_group(name), "categorical", "0.2.0", ordered=False)
            write_elem(group, "categories", np.array(column.categories, object))
            name += "/codes"
        frame.array(f"obs/{name}", (cells,), column.dtype, height)
        sources[f"obs/{name}"] = column
    mark(obs, "dataframe", "0.2.0", **{"_index": "_index", "column-order": order})
    var, order = root.create_group("var"), []
    for key, values in contents.var.items():
        order.append(_element_name(key, order))
        write_elem(var, order[-1], _plain_text(values))
    write_elem(var, "_index", _plain_text(contents.var.index.astype(str)))
    mark(var, "dataframe", "0.2.0", **{"_index": "_index", "column-order": order})
    write_elem(root, "uns", contents.uns)
    if contents.small_x is not None:
        write_elem(root, "X", contents.small_x)
    mark(root.create_group("obsm"), "dict", "0.1.0")
    order = []
    for key, values in contents.obsm.items():
        order.append(name := _element_name(key, order))
        frame.array(f"obsm/{name}", (cells, values.shape[1]), values.dtype, height)
        sources[f"obsm/{name}"] = values
    return sources


@dataclass(frozen=True)
class _WriteRows:
    draft: Draft | None

    def __call__(self, span: Span, found: dict[str, Any]) -> dict[str, np.ndarray]:
        """Writes these rows of every array to the draft or, without one, returns them."""
        found = {path: getattr(values, "codes", values) for path, values in found.items()}
        if self.draft is None:
            return found
        self.draft.write(span.start, found)
        return {}


def _copy_chunk(pair: tuple[Location, Location]) -> None:
    source, target = pair
    with reading(source):
        require_whole_blosc(content := source.read(), source.name)
    target.write([content])


def _link_chunk(pair: tuple[Location, Location]) -> None:
    source, target = pair
    with reading(source):
        require_whole_blosc(np.memmap(source.url, mode="r"), source.name)
    try:
        os.link(source.url, target.url)
    except OSError:  # not every file system has hard links
        _copy_chunk(pair)


def _copy_chunks(pairs: list[tuple[Location, Location]], replaced: Location | None) -> None:
    """The chunks of a store that is being replaced are linked, since no two will share them."""
    is_linked = replaced is not None and all(replaced.holds(source) for source, _ in pairs)
    pairs[0][1].for_each(_link_chunk if is_linked else _copy_chunk, pairs)


def _copy_unchanged(run: Run, sources: dict[str, PerCell], draft: Draft) -> set[str]:
    """Chunks of an earlier result that would come out the same are copied as they are."""
    copied, pairs = dict[str, StoredRows](), list[tuple[Location, Location]]()
    for path, source in sources.items():
        source = source.codes if isinstance(source, Labelled) and source.lookup is None else source
        if isinstance(source, StoredRows) and (files := source.chunk_files(*draft.layouts[path])):
            pairs += [(file, draft.folder / path / file.name) for file in files]
            copied[path] = source
    items = [(pairs[a:b], draft.replaces) for a, b in ranges(0, len(pairs), CHUNKS_PER_TASK)]
    run.map("Copying", _copy_chunks, items, save=False)
    for source in {own.location: own for own in copied.values()}.values():
        source.require_unchanged()
    return set(copied)


def _fill(
    run: Run, sources: dict[str, PerCell], rows: np.ndarray | range, height: int, target: Target
) -> None:
    draft = target if isinstance(target, Draft) else None
    if draft and len(rows) == sources["obs/_index"].shape[0]:
        copied = _copy_unchanged(run, sources, draft)
        sources = {path: source for path, source in sources.items() if path not in copied}
    if not sources:
        return
    for span, found in map_rows(
        run, "Writing", _WriteRows(draft), sources, rows, height, not draft
    ):
        for path, values in found.items():
            target[path][span.ranks] = values


def _write_empty_chunks(frame: Frame, objects: dict[str, Any]) -> None:
    """Zarr leaves out a chunk of zeros, which a reader could not tell from a lost one."""
    chunks = Counter(key.rpartition("/")[0] for key in objects if "/.z" not in key)
    for path in [key.removesuffix("/.zarray") for key in objects if key.endswith("/.zarray")]:
        if path not in frame.layouts and (array := frame.root[path]).nchunks > chunks[path]:
            array.with_config({"write_empty_chunks": True})[...] = array[...]


def write_anndata(
    run: Run,
    output: Output,
    contents: Contents,
    run_name: str = "",
    lay_out_x: Callable[[Frame], FillX] | None = None,
) -> dict[str, bytes] | None:
    """Tasks fill a Zarr store, whose small objects are returned. An .h5ad is streamed through the
    driver."""
    rows = range(contents.names.shape[0]) if contents.rows is None else contents.rows

    def lay_out(frame: Frame) -> FillX:
        with warnings.catch_warnings(action="ignore"):
            sources, fill_x = _lay_out(frame, contents, rows), lay_out_x and lay_out_x(frame)
        ours = {OUR_ATTRIBUTE: output.kind.name, OUR_CONTENTS: json.dumps(contents_of(frame.root))}
        ours[EVERY_CHUNK] = "written"
        # No two outputs have the same root attributes, so a replaced one is always noticed.
        mark(frame.root, "anndata", "0.1.0", **ours, **{"daskclust-written": uuid.uuid4().hex})

        def fill(target: Target) -> None:
            _fill(run, sources, rows, _task_rows(contents), target)
            if fill_x:
                fill_x(target)

        return fill

    if output.ending == ".h5ad":
        import h5py

        with output.file() as path, h5py.File(path, "w") as root:
            lay_out(Frame(root))(root)
        return None
    import zarr

    objects: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(objects)
    # Format 2 is what every release of anndata and scanpy reads.
    fill = lay_out(frame := Frame(zarr.open_group(store, mode="w", zarr_format=2)))
    _write_empty_chunks(frame, objects)
    zarr.consolidate_metadata(store, zarr_format=2)
    small = {name: content.to_bytes() for name, content in objects.items()}
    replaces = output.location if output.location.is_local else None
    output.folder(
        run_name or uuid.uuid4().hex, small, lambda at: fill(Draft(at, frame.layouts, replaces))
    )
    return small
