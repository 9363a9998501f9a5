"""A long table, with a line for each gene, cell and count, as umi_tools and zUMIs write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.engine.location import Location
from daskclust.errors import InputError, listing
from daskclust.inputs.cleaning import to_clean_csr
from daskclust.inputs.container import reading
from daskclust.inputs.source import Layer, Source
from daskclust.inputs.tables import HeldTable

_TITLES = (
    re.compile(r"(cell|barcode|cb|bc|cbc)(.?(id|name|barcode|index))?s?", re.IGNORECASE),
    re.compile(r"(gene|feature|symbol)(.?(id|name|symbol))?s?", re.IGNORECASE),
    re.compile(r"((umi|read|mol(ecule)?).?)?(counts?|value|n|umis?|expression)", re.IGNORECASE),
)


def long_columns(header: list[str], rows: list[list[str]]) -> list[int] | None:
    """Where the cell, the gene and the count stand, if this is a long table."""
    header = [""] * (len(rows[0]) - len(header)) + header
    found = [[n for n, title in enumerate(header) if kind.fullmatch(title)] for kind in _TITLES]
    if all(found) and len(header) <= 6:
        return [places[0] for places in found]
    names = list(zip(*rows))[:-1]
    if (
        len(header) == 3
        and len(rows) > 5
        and all(not x[0][-1:].isdigit() or not x[0][0].isdigit() for x in names)
    ) and any(2 * len(set(column)) <= len(column) for column in names):
        raise InputError(
            f"This looks like a long table, with the columns {listing(header)}. Title them "
            "cell, gene and count, in the order that they have."
        )
    return None


@dataclass(frozen=True)
class _Parsed:
    """Which cells and genes there are is known only once all is read, so the counts are kept."""

    counts: sparse.csr_matrix
    shape: tuple[int, int]
    nonzeros: int

    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        yield self.counts[start:stop]


def open_long_table(location: Location, delimiter: str, header_line: int, at: list[int]) -> Source:
    import pyarrow as pa
    from pyarrow import csv

    names, stamps = [f"f{n}" for n in at], {location: location.stamp()}
    text = pa.dictionary(pa.int32(), pa.string())
    with reading(location), location.unpacked() as file:
        table = csv.read_csv(
            file,
            csv.ReadOptions(skip_rows=header_line, autogenerate_column_names=True),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(
                include_columns=names, column_types=dict(zip(names, [text, text, pa.float64()]))
            ),
        ).to_pandas()
    cells, genes, values = (table[name].values for name in names)
    shape = len(cells.categories), len(genes.categories)
    counts = sparse.csr_matrix((np.asarray(values), (cells.codes, genes.codes)), shape)
    if counts.nnz < len(values):
        twice = table[table.duplicated(names[:2])].iloc[0]
        raise InputError(
            f"The long table {location} has {listing(twice.iloc[:2])} twice. If it holds several "
            "samples, make each cell's name unique."
        )
    matrix = _Parsed(to_clean_csr(counts, location), shape, counts.nnz)
    layer = Layer(matrix, pd.DataFrame(index=genes.categories.astype(object)))
    obs = HeldTable(pd.DataFrame(index=cells.categories))
    return Source(location, "long table", shape[0], obs, {"X": lambda: layer}, {}, stamps)
