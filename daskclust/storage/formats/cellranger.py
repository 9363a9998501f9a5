"""Cell Ranger's .h5 files and matrix folders, versions 2 and 3."""

import csv
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.errors import InputError, listing, unknown
from daskclust.storage.cleaning import to_clean_csr
from daskclust.storage.container import Container, as_text, child_names, is_group, reading
from daskclust.storage.location import Location
from daskclust.storage.matrix import BAND_NONZEROS
from daskclust.storage.source import Layer, ReadOptions, Source
from daskclust.storage.stored import StoredCsr
from daskclust.storage.tables import StoredTable

MATRIX_NAMES = ("matrix.mtx", "matrix.mtx.gz")
_V3_FIELDS = {"name": "gene_symbols", "feature_type": "feature_types", "genome": "genome"}


def matrix_groups(root: Any) -> list[str]:
    return [name for name in child_names(root) if is_group(root[name]) and "barcodes" in root[name]]


def choose_genome(genomes: list[str], chosen: str | None, where: object) -> str:
    if chosen is not None and chosen not in genomes:
        raise unknown("genome", chosen, genomes, str(where))
    if chosen is None and len(genomes) > 1:
        raise InputError(f"{where} holds the genomes {listing(genomes)}. Choose one with --genome.")
    return chosen or genomes[0]


def open_h5(container: Container, options: ReadOptions) -> Source:
    with container.open() as root:
        groups = matrix_groups(root)
        if groups == ["matrix"] and "features" in root["matrix"]:
            path, features = "matrix", root["matrix/features"]
            index = features["id"][:]
            columns = {new: features[old][:] for old, new in _V3_FIELDS.items() if old in features}
        else:
            path = choose_genome(groups, options.genome, container.location)
            index, columns = root[path]["genes"][:], {"gene_symbols": root[path]["gene_names"][:]}
        shape = root[path]["barcodes"].shape[0], len(index)
        # Genes by cells in CSC is cells by genes in CSR.
        values = root[path]["data"]
        parallel = container.reads_in_parallel(values)
        matrix = StoredCsr(container, path, shape, values.size, reads_in_parallel=parallel)

    def layer() -> Layer:
        var = pd.DataFrame({name: as_text(x) for name, x in columns.items()}, as_text(index))
        return Layer(matrix, var, container.stamp())

    obs = StoredTable(container, path, "barcodes", ())
    return Source(container.location, "Cell Ranger .h5", shape[0], obs, {"X": layer})


@dataclass(frozen=True)
class MarketMatrix:
    """A Matrix Market file, streamed."""

    location: Location
    shape: tuple[int, int]
    nonzeros: int
    header_lines: int
    genes_in_rows: bool

    def jobs(self) -> list[None]:
        return [None]

    def probe(self) -> sparse.csr_matrix:
        with reading(self.location), self.location.open("rt", compression="infer") as file:
            lines = list(itertools.islice(file, self.header_lines, self.header_lines + 20_000))
            entries = np.loadtxt(lines, ndmin=2) if lines else np.empty((0, 3))
        return self._rows(*entries.T)[1]

    def scatter(self, job: None) -> Iterator[tuple[int, sparse.csr_matrix]]:
        seen, pending = 0, []
        for batch in self._batches():
            seen += batch.num_rows
            pending.append([column.to_numpy(zero_copy_only=False) for column in batch.columns])
            if seen == self.nonzeros or sum(len(p[0]) for p in pending) >= BAND_NONZEROS // 2:
                yield self._rows(*map(np.concatenate, zip(*pending)))
                pending = []
        if seen != self.nonzeros:
            raise InputError(
                f"{self.location} declares {self.nonzeros:,} entries but holds {seen:,}. "
                "It may be truncated: copy it again."
            )

    def _batches(self) -> Iterator[Any]:
        from pyarrow import BufferReader
        from pyarrow import csv as arrow

        if self.nonzeros == 0:
            return
        types = {"row": "int32", "column": "int32", "value": "float64"}
        with reading(self.location), self.location.open(compression="infer") as file:
            for _ in range(self.header_lines):
                file.readline()
            block = file.read(2**23) + file.readline()
            delimiter = "\t" if b"\t" in block[:100] else " "
            while block.strip():
                yield from arrow.read_csv(
                    BufferReader(block),
                    arrow.ReadOptions(column_names=list(types), use_threads=False),
                    arrow.ParseOptions(delimiter=delimiter),
                    arrow.ConvertOptions(column_types=types),
                ).to_batches()
                block = file.read(2**23) + file.readline()

    def _rows(
        self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray
    ) -> tuple[int, sparse.csr_matrix]:
        if len(values) == 0:
            return 0, sparse.csr_matrix((0, self.shape[1]), dtype=np.float32)
        genes, cells = (rows, columns) if self.genes_in_rows else (columns, rows)
        for numbers, limit in zip((cells, genes), self.shape):
            if not (numbers.min() >= 1 and numbers.max() <= limit):
                raise InputError(f"{self.location} has an index out of range (1 to {limit:,}).")
        first = int(cells.min()) - 1
        where = (cells - 1 - first).astype(np.int32), (genes - 1).astype(np.int32)
        piece = sparse.csr_matrix((values, where), (int(cells.max()) - first, self.shape[1]))
        return first, to_clean_csr(piece, self.location)


def _beside(matrix: Location, *stems: str) -> Location:
    prefix = matrix.name[: matrix.name.rindex("matrix.mtx")]
    for name in (f"{prefix}{stem}.tsv{end}" for stem in stems for end in (".gz", "")):
        if (matrix.parent / name).exists():
            return matrix.parent / name
    raise InputError(f"{matrix} needs {prefix}{stems[0]}.tsv, gzipped or not, beside it.")


def _text(location: Location) -> str:
    with reading(location), location.open("rt", compression="infer", encoding="utf-8-sig") as file:
        return str(file.read()).strip("\n")


@functools.lru_cache(4)
def _features(text: str) -> pd.DataFrame:
    table = pd.DataFrame(csv.reader(text.split("\n"), delimiter="\t")).iloc[:, :3].set_index(0)
    return table.rename(columns={1: "gene_symbols", 2: "feature_types"}).rename_axis(None)


@dataclass(frozen=True)
class Barcodes:
    """Read when asked for: an unfiltered sample has millions."""

    location: Location
    columns: tuple[str, ...] = ()

    def names(self, start: int, stop: int) -> np.ndarray:
        lines = _text(self.location).split("\n", stop)[start:stop]
        return np.array([line.partition("\t")[0].strip('"') for line in lines], object)

    def column(self, key: str, start: int, stop: int) -> Any:
        raise KeyError(key)


def open_mtx(location: Location) -> Source:
    barcodes, var = (
        _beside(location, "barcodes"),
        _features(_text(_beside(location, "features", "genes"))),
    )
    shape = _text(barcodes).count("\n") + 1, len(var)
    with reading(location), location.open("rt", compression="infer") as file:
        banner = file.readline().lower()
        if "coordinate" not in banner or "general" not in banner or "pattern" in banner:
            raise InputError(f"{location} is not a general Matrix Market file of coordinates.")
        lines = ((n, line) for n, line in enumerate(file, 2) if line.strip() and line[0] != "%")
        header_lines, sizes = next(lines)
        rows, columns, nonzeros = map(int, sizes.split())
    if shape not in ((columns, rows), (rows, columns)):
        raise InputError(
            f"{location} is {rows:,} by {columns:,}, but the files beside it list {shape[1]:,} "
            f"genes and {shape[0]:,} barcodes. They must come from one run, without header lines."
        )
    matrix = MarketMatrix(location, shape, nonzeros, header_lines, shape == (columns, rows))
    layer = Layer(matrix, var, str(location.stamps()))
    return Source(
        location, "Cell Ranger matrix folder", shape[0], Barcodes(barcodes), {"X": lambda: layer}
    )
