"""From what the user named to Sources."""

import os
from typing import Any

from daskclust.errors import InputError, listing
from daskclust.storage.container import ZARR_MARKERS, Container, reading
from daskclust.storage.formats import anndata, cellranger, loom, text
from daskclust.storage.location import Location
from daskclust.storage.source import ReadOptions, Source

_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".tab")
_OUTS = ("filtered_feature_bc_matrix.h5", "filtered_feature_bc_matrix", "outs")
_SUPPORTED = ".h5ad, AnnData Zarr, Cell Ranger .h5 or matrix folders, .loom, CSV and TSV"


def open_sources(data: Any, options: ReadOptions) -> list[Source]:
    """`data` is a path, a URL, a pattern, an AnnData, or a list of them."""
    if isinstance(data, list | tuple):
        return [source for item in data for source in open_sources(item, options)]
    if hasattr(data, "obs_names"):
        return [anndata.open_object(data)]
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"The input must be a path, a URL or an AnnData, not a {type(data).__name__}."
        )
    pattern = Location.of(data)
    with reading(pattern):
        locations = pattern.matches()
    if not locations:
        raise InputError(f"{pattern} does not exist. Check the path.")
    return [_open(location, options) for location in locations]


def _open(location: Location, options: ReadOptions) -> Source:
    name = location.name.lower()
    if location.is_folder():
        return _open_folder(location, options)
    if location.name.endswith(cellranger.MATRIX_NAMES):
        return cellranger.open_mtx(location)
    if name.removesuffix(".gz").removesuffix(".bz2").endswith(_TEXT_ENDINGS):
        return text.open_text(location, options)
    if name.endswith(".zip"):
        return anndata.open_stored(Container(location, "zip"))
    if not name.endswith((".h5ad", ".h5", ".hdf5", ".loom")):
        raise InputError(f"{location} is not of a known format. daskclust reads {_SUPPORTED}.")
    container = Container(location, "hdf5")
    with container.open() as root:
        if "row_attrs" in root:
            return loom.open_loom(container)
        if "obs" not in root and cellranger.matrix_groups(root):
            return cellranger.open_h5(container, options)
    return anndata.open_stored(container)


def _open_folder(location: Location, options: ReadOptions) -> Source:
    children = location.children()
    if any(marker in children for marker in ZARR_MARKERS):
        return anndata.open_stored(Container(location, "zarr"))
    matrices = [name for name in children if name.endswith(cellranger.MATRIX_NAMES)]
    if len({name.removesuffix(".gz") for name in matrices}) > 1:
        raise InputError(
            f"{location} holds several matrices ({listing(matrices, 3)}). Name one, or all with "
            f"the pattern '{location}/*matrix.mtx*'."
        )
    if matrices:
        return cellranger.open_mtx(location / matrices[0])
    for name in _OUTS:
        if name in children:
            return _open(location / name, options)
    genomes = [name for name in children if (location / name / "genes.tsv").exists()]
    if genomes and "gene_bc_matrices" in location.name:
        return _open(
            location / cellranger.choose_genome(genomes, options.genome, location), options
        )
    raise InputError(
        f"{location} is a folder, but not a finished Zarr store or a Cell Ranger matrix folder. "
        f"For the samples inside it, give the pattern '{location}/*'."
    )
