"""Cell Ranger's .h5 files and matrix folders, versions 2 and 3."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.errors import InputError, listing, unknown
from daskclust.storage.container import Container, as_text, child_names, is_group, reading
from daskclust.storage.location import Location
from daskclust.storage.matrix import BAND_NONZEROS, StoredCsr, cleaned
from daskclust.storage.source import Layer, ReadOptions, Source
from daskclust.storage.tables import HeldTable, StoredTable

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
        matrix = StoredCsr(container, path, shape, root[path]["data"].shape[0])
    var = pd.DataFrame({name: as_text(values) for name, values in columns.items()}, as_text(index))
    layer = Layer(matrix, var, container.stamp())
    obs = StoredTable(container, path, "barcodes", ())
    return Source(container.location, "Cell Ranger .h5", shape[0], obs, {"X": lambda: layer})


@dataclass(frozen=True)
class MarketMatrix:
    """A Matrix Market file of genes by cells, streamed."""

    location: Location
    shape: tuple[int, int]
    nonzeros: int
    header_lines: int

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
        from pyarrow import csv as arrow

        if self.nonzeros == 0:
            return
        types = {"gene": "int32", "cell": "int32", "value": "float64"}
        with reading(self.location), self.location.open(compression="infer") as file:
            for _ in range(self.header_lines):
                file.readline()
            block = file.read(2**23) + file.readline()
            delimiter = "\t" if b"\t" in block[:100] else " "
            while block.strip():
                yield from arrow.read_csv(
                    _buffer(block),
                    arrow.ReadOptions(column_names=list(types), use_threads=False),
                    arrow.ParseOptions(delimiter=delimiter),
                    arrow.ConvertOptions(column_types=types),
                ).to_batches()
                block = file.read(2**23) + file.readline()

    def _rows(
        self, genes: np.ndarray, cells: np.ndarray, values: np.ndarray
    ) -> tuple[int, sparse.csr_matrix]:
        if len(values) == 0:
            return 0, sparse.csr_matrix((0, self.shape[1]), dtype=np.float32)
        for numbers, limit in zip((cells, genes), self.shape):
            if not (numbers.min() >= 1 and numbers.max() <= limit):
                raise InputError(f"{self.location} has an index out of range (1 to {limit:,}).")
        first = int(cells.min()) - 1
        where = (cells - 1 - first).astype(np.int32), (genes - 1).astype(np.int32)
        rows = sparse.csr_matrix((values, where), (int(cells.max()) - first, self.shape[1]))
        return first, cleaned(rows, self.location)


def _buffer(block: bytes) -> Any:
    import pyarrow

    return pyarrow.BufferReader(block)


def _beside(matrix: Location, *stems: str) -> list[list[str]]:
    prefix = matrix.name[: matrix.name.rindex("matrix.mtx")]
    for name in (f"{prefix}{stem}.tsv{end}" for stem in stems for end in (".gz", "")):
        path = matrix.parent / name
        if path.exists():
            with reading(path), path.open("rt", compression="infer", encoding="utf-8-sig") as file:
                return [row for row in csv.reader(file, delimiter="\t") if row]
    raise InputError(
        f"{matrix} needs {prefix}{stems[0]}.tsv or {prefix}{stems[0]}.tsv.gz beside it."
    )


def open_mtx(location: Location) -> Source:
    features, barcodes = _beside(location, "features", "genes"), _beside(location, "barcodes")
    with reading(location), location.open("rt", compression="infer") as file:
        banner = file.readline().lower()
        if "coordinate" not in banner or "general" not in banner or "pattern" in banner:
            raise InputError(f"{location} is not a general Matrix Market file of coordinates.")
        lines = ((n, line) for n, line in enumerate(file, 2) if line.strip() and line[0] != "%")
        header_lines, sizes = next(lines)
        genes, cells, nonzeros = map(int, sizes.split())
    if (len(features), len(barcodes)) != (genes, cells):
        raise InputError(
            f"{location} is {genes:,} genes by {cells:,} cells, but the files beside it list "
            f"{len(features):,} genes and {len(barcodes):,} barcodes. They must come from one run, "
            "without header lines."
        )
    table = pd.DataFrame(features).iloc[:, :3]
    var = table.set_index(0).rename(columns={1: "gene_symbols", 2: "feature_types"})
    matrix = MarketMatrix(location, (cells, genes), nonzeros, header_lines)
    layer = Layer(matrix, var.rename_axis(None), str(location.stamps()))
    obs = HeldTable(pd.DataFrame(index=[row[0] for row in barcodes]))
    return Source(location, "Cell Ranger matrix folder", cells, obs, {"X": lambda: layer})
