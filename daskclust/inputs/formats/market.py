"""Matrix Market files, with the lists of genes and cells beside them. SciPy parses the numbers."""

import csv
import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.engine.ranges import ranges
from daskclust.engine.storage.failures import reading
from daskclust.engine.storage.location import Location
from daskclust.errors import InputError, listing
from daskclust.inputs.cleaning import clean_csr, to_clean_csr
from daskclust.inputs.delimiters import delimiter_of
from daskclust.inputs.formats.layouts import Companions, companions_of
from daskclust.inputs.genes import are_row_numbers, column_named
from daskclust.inputs.sheets import open_text, read_rows, typed
from daskclust.inputs.source import Layer, Source
from daskclust.inputs.tables import HeldTable

BLOCK_BYTES = 2**24
JOB_BYTES = 2**25
SIMPLEAF_SYMBOLS = "gene_id_to_name.tsv"
_BLANK_LINES = re.compile(rb"^\s*\n", re.MULTILINE)
# kb-python and STARsolo write several kinds of counts for the same cells, under these names.
_LAYER = re.compile(r"(cells_x_genes\.\w+|spliced|unspliced|ambiguous)\.mtx")
_TITLE = re.compile(
    r"(\D*(gene|feature|symbol|name|cell|barcode|index|ensembl|bc_|[_. ]id)\D*|id|x|V1|0)",
    re.IGNORECASE,
)
_ID = re.compile(r"([\w.-]+_)?(ENS[A-Z]*G\d|FBgn\d|WBGene\d|AT\dG\d)")


@dataclass(frozen=True)
class MarketMatrix:
    location: Location
    shape: tuple[int, int]
    nonzeros: int
    header_bytes: int
    genes_in_rows: bool
    size: int = 0  # in bytes, if the file is plain and so can be read in parts
    parts: int = 1  # alevin-fry's spliced, unspliced and ambiguous counts, which are added up

    def jobs(self) -> list[tuple[int, float]]:
        return [*ranges(self.header_bytes, self.size, JOB_BYTES)] or [(self.header_bytes, np.inf)]

    def probe(self) -> sparse.csr_matrix:
        block = next(self._blocks(self.header_bytes, self.header_bytes + 2**18), b"")
        if (fields := len(block.lstrip().partition(b"\n")[0].split())) not in (0, 3):
            raise InputError(
                f"{self.location} has {fields} numbers a line, where a row, a column and one count "
                "should be. Use the folder with the genes' counts."
            )
        return self._parse(block)[1]

    def scatter(self, job: tuple[int, float]) -> Iterator[tuple[int, sparse.csr_matrix, int]]:
        return map(self._parse, self._blocks(*job))

    def require_entries(self, seen: int) -> None:
        if seen != self.nonzeros:
            raise InputError(
                f"{self.location} declares {self.nonzeros:,} entries but holds {seen:,}. "
                "It may be truncated: copy it again."
            )

    def _blocks(self, start: int, stop: float) -> Iterator[bytes]:
        """Return whole lines: those that begin in this range of bytes."""
        with _opened(self.location) as file:
            if self.size:
                file.seek(start - 1)
            else:
                file.read(start - 1)
            at = start - 1 + len(file.readline())
            while at < stop and (block := file.read(int(min(BLOCK_BYTES, stop - at)))):
                block += b"" if block.endswith(b"\n") else file.readline()
                at += len(block)
                yield block

    def _parse(self, block: bytes) -> tuple[int, sparse.csr_matrix, int]:
        from scipy.io import mmread

        sizes = [self.shape[0], self.shape[1] * self.parts][:: -1 if self.genes_in_rows else 1]

        def entries_of(lines: bytes) -> Any:
            count = lines.count(b"\n") + (lines[-1:] not in b"\n")
            # Whatever the file declares: SciPy would cut a fraction short, but reads whole
            # numbers sooner.
            kind = "real" if any(sign in lines for sign in b".eEnN") else "integer"
            header = "%%MatrixMarket matrix coordinate {} general\n{} {} {}\n".format(
                kind, *sizes, count
            )
            return mmread(io.BytesIO(b"".join([header.encode(), lines, b"\n"])), spmatrix=False)

        with reading(self.location):
            try:
                entries = entries_of(block)
            except ValueError:
                entries = entries_of(_BLANK_LINES.sub(b"", block).rstrip())
        if entries.nnz == 0:
            return 0, sparse.csr_matrix((0, self.shape[1]), dtype=np.float32), 0
        cells, genes = entries.coords[:: -1 if self.genes_in_rows else 1]
        first = int(cells.min())
        genes = genes % self.shape[1] if self.parts > 1 else genes
        shape = int(cells.max()) + 1 - first, self.shape[1]
        if (cells[1:] >= cells[:-1]).all():  # as most tools write them
            indptr = cells.searchsorted(np.arange(first, first + shape[0] + 1, dtype=cells.dtype))
            return (
                first,
                clean_csr(entries.data, genes, indptr, shape[1], self.location),
                entries.nnz,
            )
        rows = sparse.csr_matrix((entries.data, (cells - first, genes)), shape)
        return first, to_clean_csr(rows, self.location), entries.nnz


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    with reading(location), location.unpacked() as file:
        yield file


def text_of(location: Location) -> str:
    with open_text(location) as file:
        return str(file.read()).strip("\n")


@functools.lru_cache(4)
def _table(text: str, name: str, rows: int) -> pd.DataFrame:
    """Return a list with `rows` entries, below a header if it has a line more."""
    lines = text.split("\n")
    delimiter = delimiter_of(lines[-1], "\t," if ".csv" in name else "\t, ")
    if delimiter in lines[-1] or '"' in lines[-1]:
        table = pd.DataFrame(csv.reader(lines[-rows:], delimiter=delimiter)).fillna("")
    else:
        table = pd.DataFrame(lines[-rows:])
    if len(lines) > rows:
        header = next(csv.reader(lines[:1], delimiter=delimiter))
        table.columns = pd.Index(([""] * table.shape[1] + header)[-table.shape[1] :])
    if table.shape[1] > 1 and are_row_numbers(table.iloc[:, 0].to_numpy()):
        table = table.iloc[:, 1:]
        table = table if len(lines) > rows else table.set_axis(range(table.shape[1]), axis=1)
    return table


def _indexed(table: pd.DataFrame, *titles: str) -> pd.DataFrame:
    key = column_named(table, titles)
    return table.set_index(table.columns[0] if key is None else key).rename_axis(None)


@functools.lru_cache(4)
def _genes(text: str, name: str, rows: int) -> pd.DataFrame:
    var = _indexed(_table(text, name, rows), "geneid")
    if 1 in var and _ID.match(str(var[1].iloc[0])) and not _ID.match(var.index[0]):
        return var[[1]].rename(columns={1: "gene_ids"})
    var = var.rename(columns={1: "gene_symbols", 2: "feature_types"})
    return var[[name for name in var if isinstance(name, str) and name]]


@lru_cache(1)
def _lines(location: Location, stamp: str) -> tuple[bytes, np.ndarray]:
    """Return the latest file and its line ends, since one range of it is asked for after
    another.
    """
    text = text_of(location).encode()
    return text, np.r_[-1, np.flatnonzero(np.frombuffer(text, "u1") == ord("\n")), len(text)]


@dataclass(frozen=True)
class Barcodes:
    """Read when asked for: an unfiltered sample has millions."""

    location: Location
    columns: tuple[str, ...] = ()

    def names(self, start: int, stop: int) -> np.ndarray:
        text, ends = _lines(self.location, self.location.stamp())
        return np.array(
            text[ends[start] + 1 : ends[stop]].decode().split("\n")[: stop - start], object
        )

    def column(self, key: str, start: int, stop: int) -> Any:
        raise KeyError(key)


def _cells(location: Location, text: str, rows: int) -> Any:
    if text.count("\n") + 1 == rows and not re.search(r'[\t, "]', text):
        return Barcodes(location)
    table = _indexed(_table(text, location.name, rows), "bcwells", "barcode", "cell", "cellid")
    table = table[[name for name in table if isinstance(name, str) and name]]
    likely = table.columns[pd.to_numeric(table.iloc[0], errors="coerce").notna().to_numpy()]
    return HeldTable(table.assign(**{name: typed(table[name]) for name in likely}))


def _header(location: Location) -> tuple[int, int, int, int]:
    """Return rows, columns, entries, and where the entries begin."""
    with _opened(location) as file:
        banner = file.readline()
        words = banner.lower().split()
        at = len(banner)
        if b"coordinate" not in words or b"general" not in words or b"pattern" in words:
            raise InputError(
                f"{location} is not a general Matrix Market file of coordinates. Write it from a "
                "sparse matrix of counts, with symmetry 'general'."
            )
        for line in file:
            at += len(line)
            if line.strip() and not line.startswith(b"%"):
                break
        rows, columns, entries = map(int, line.split())
    return rows, columns, entries, at


def _is_header(line: str) -> bool:
    """Say whether the line has titles.

    If not, the list is one too long, and each name would land on its neighbour.
    """
    return bool(_TITLE.fullmatch(re.split(r"[\t,]", line.replace('"', "").strip(",\t"))[0]))


def _orient(files: Companions, listed: tuple[int, int], sizes: tuple[int, int]) -> bool | None:
    """Say whether genes are in rows, as the lists' lengths show; each may have a header line."""
    for headers in (0, 0), (1, 1), (0, 1), (1, 0):
        genes, cells = np.subtract(listed, headers)
        if sizes in ((genes, cells), (cells, genes)):
            return files.genes_in_rows if genes == cells else sizes == (genes, cells)
    return None


def _with_simpleaf_symbols(var: pd.DataFrame, file: Location) -> pd.DataFrame:
    """Its list has an order of its own, and may lack some genes."""
    if not file.exists():
        return var
    symbols = {row[0]: row[-1] for row in read_rows(file, "\t")}
    return var.assign(gene_symbols=[symbols.get(gene) or gene for gene in var.index])


def open_market(location: Location, siblings: list[str] | None = None) -> Source:
    files = companions_of(location, siblings)
    rows, columns, entries, header_bytes = _header(location)
    gene_text = text_of(files.genes)
    cell_text = text_of(files.cells)
    listed = gene_text.count("\n") + 1, cell_text.count("\n") + 1
    in_rows = _orient(files, listed, (rows, columns))
    genes, cells = (rows, columns) if in_rows else (columns, rows)
    headers = [
        text.partition("\n")[0]
        for text, lines, size in zip((gene_text, cell_text), listed, (genes, cells))
        if lines > size
    ]
    if in_rows is None or not all(map(_is_header, headers)):
        raise InputError(
            f"{location} is {rows:,} by {columns:,}, but {listing([files.genes.name])} lists "
            f"{listed[0]:,} genes and {listing([files.cells.name])} {listed[1]:,} cells. They must "
            "come from one run; a header line needs a title such as gene or barcode."
        )
    var = _genes(gene_text, files.genes.name, genes)
    parts = 1
    notes = []
    if files.symbols and len(symbols := text_of(files.symbols).split("\n")) == genes:
        var = var.assign(gene_symbols=symbols)
    if "gene_bc_matrices" in location.parent.parent.name:
        var = var.assign(genome=location.parent.name)
    third = var.index[: genes // 3]
    if genes % 3 == 0 and var.index[genes // 3 :].equals((third + "-U").append(third + "-A")):
        var = var[: genes // 3]
        parts = 3
        notes.append("Each gene's spliced, unspliced and ambiguous counts are added up.")
    if files.tool == "alevin-fry":
        var = _with_simpleaf_symbols(var, location.parent.parent / SIMPLEAF_SYMBOLS)
    stamps = {file: file.stamp() for file in (location, files.genes, files.cells)}
    size = location.size() if location.is_local and location.name.endswith(".mtx") else 0
    matrix = MarketMatrix(location, (cells, len(var)), entries, header_bytes, in_rows, size, parts)
    obs = _cells(files.cells, cell_text, cells)
    layers = {"X": lambda: Layer(matrix, var)}
    kind = f"{files.tool} matrix"
    layer_of = files.cells if _LAYER.match(location.name) else None
    return Source(location, kind, cells, obs, layers, {}, stamps, tuple(notes), layer_of=layer_of)
