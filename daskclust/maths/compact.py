"""Cells with all their genes, held in half the room of SciPy's CSR."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.counts import column_places, narrowest_dtype, take_entries

BAND_CELLS = 2000


@dataclass(frozen=True)
class _Part:
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def of(cls, block: sparse.csr_matrix) -> "_Part":
        whole = narrowest_dtype(block.data).kind == "u"
        data = block.data.astype(np.uint16 if whole else np.float32)
        indices = block.indices.astype(np.uint16 if block.shape[1] <= 2**16 else np.int32)
        return cls(data, indices, block.indptr.astype(np.int32))


@dataclass(frozen=True)
class CompactRows:
    """A choice of rows from some parts. Choosing copies nothing; pickling takes only those rows."""

    parts: tuple[_Part, ...]
    genes: int
    chosen: np.ndarray  # rising positions among the rows of all parts

    @classmethod
    def of(cls, block: sparse.csr_matrix) -> "CompactRows":
        return cls((_Part.of(block),), block.shape[1], np.arange(block.shape[0]))

    @classmethod
    def joined(cls, pieces: Sequence["CompactRows"]) -> "CompactRows":
        sizes = [sum(len(part.indptr) - 1 for part in piece.parts) for piece in pieces]
        chosen = [piece.chosen + first for piece, first in zip(pieces, np.cumsum([0, *sizes]))]
        parts = tuple(part for piece in pieces for part in piece.parts)
        return cls(parts, pieces[0].genes, np.concatenate(chosen))

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, rows: np.ndarray | slice) -> "CompactRows":
        """A mask, a slice or rising positions."""
        return CompactRows(self.parts, self.genes, self.chosen[rows])

    def _by_part(self) -> Iterator[tuple[_Part, np.ndarray]]:
        firsts = np.cumsum([0, *(len(part.indptr) - 1 for part in self.parts)])
        edges = np.searchsorted(self.chosen, firsts)
        for number in np.flatnonzero(np.diff(edges)):
            yield (
                self.parts[number],
                self.chosen[edges[number] : edges[number + 1]] - firsts[number],
            )

    @property
    def lengths(self) -> np.ndarray:
        found = [part.indptr[rows + 1] - part.indptr[rows] for part, rows in self._by_part()]
        return np.concatenate([np.empty(0, np.int32), *found])

    def __sizeof__(self) -> int:
        return 4 * int(self.lengths.sum())

    def csr(self, genes: np.ndarray | None = None) -> sparse.csr_matrix:
        """As float32, with only these genes."""
        genes = np.arange(self.genes) if genes is None else genes
        places = column_places(genes, self.genes)
        found = [
            take_entries(p.data, p.indices, p.indptr, places, rows, np.dtype("f4"))
            for p, rows in self._by_part()
        ]
        if not found:
            return sparse.csr_matrix((0, len(genes)), dtype=np.float32)
        values, columns, offsets = zip(*found)
        indptr = np.concatenate([[0], *map(np.diff, offsets)]).cumsum(dtype=np.int32)
        arrays = np.concatenate(values), np.concatenate(columns), indptr
        return sparse.csr_matrix(arrays, (len(self), len(genes)))

    def bands(self, genes: np.ndarray | None = None) -> Iterator[tuple[slice, sparse.csr_matrix]]:
        for start in range(0, len(self), BAND_CELLS):
            band = slice(start, start + BAND_CELLS)
            yield band, self[band].csr(genes)

    def __reduce__(self) -> tuple[object, ...]:
        if len(self) == sum(len(part.indptr) - 1 for part in self.parts):
            return CompactRows, (self.parts, self.genes, self.chosen)
        parts = tuple(_Part.of(block) for _, block in self.bands())
        return CompactRows, (parts, self.genes, np.arange(len(self)))
