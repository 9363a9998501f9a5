"""Cells-by-genes matrices that are read a piece at a time, each piece as clean CSR."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from scipy import sparse

from daskclust.errors import InputError
from daskclust.maths.counts import exact_floats, inspect_rows, sparsify

PIECE_NONZEROS = 2**20
DENSE_VALUES = 2**22
BAND_NONZEROS = 2**23


@runtime_checkable
class RowMatrix(Protocol):
    """Any range of cells can be read cheaply."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nonzeros(self) -> int: ...
    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]: ...


class StagedMatrix(Protocol):
    """Only readable in its own order, so it is copied once to the work store."""

    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def nonzeros(self) -> int: ...
    def probe(self) -> sparse.csr_matrix:
        """A few of the values, of whole cells if that is cheap."""


@runtime_checkable
class ScatteredMatrix(StagedMatrix, Protocol):
    def jobs(self) -> Sequence[Any]: ...
    def scatter(self, job: Any) -> Iterator[tuple[int, sparse.csr_matrix]]:
        """Pieces that add up to the matrix, each with the number of its first cell."""


Matrix = RowMatrix | StagedMatrix


def _require_numbers(dtype: np.dtype, origin: object) -> None:
    if dtype.kind not in "iufb" or dtype.itemsize > 8:
        raise InputError(f"The matrix of {origin} holds {dtype} values, not counts.")


def clean_csr(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, columns: int, origin: object
) -> sparse.csr_matrix:
    """Sorted, summed and free of stored zeros, so that layout never shows in a result."""
    _require_numbers(data.dtype, origin)
    if len(data) != len(indices) or indptr[-1] != len(data) or (np.diff(indptr) < 0).any():
        raise InputError(f"The matrix of {origin} is damaged: its arrays disagree. Save it again.")
    if indices.dtype.itemsize > 4 and len(indices):
        indices = indices.clip(None if indices.dtype.kind == "u" else -1, columns)
    data, indices = exact_floats(data), np.ascontiguousarray(indices, np.int32)
    indptr = indptr.astype(np.int32)
    out_of_range, not_finite, untidy = inspect_rows(data, indices, indptr, columns)
    if out_of_range:
        raise InputError(
            f"The matrix of {origin} has an index out of range (0 to {columns - 1:,}). "
            "The file is damaged: save it again."
        )
    if not_finite:
        raise InputError(
            f"The matrix of {origin} holds NaN or infinite values. Replace them, or choose "
            "another matrix with --layer."
        )
    rows = sparse.csr_matrix((data, indices, indptr), (len(indptr) - 1, columns), copy=untidy)
    if untidy:
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows


def cleaned(rows: Any, origin: object) -> sparse.csr_matrix:
    """`clean_csr` of a dense array or of any SciPy sparse matrix."""
    _require_numbers(rows.dtype, origin)
    rows = rows.tocsr() if sparse.issparse(rows) else sparsify(np.asarray(rows))
    return clean_csr(rows.data, rows.indices, rows.indptr, rows.shape[1], origin)


def ranges_by_nonzeros(indptr: np.ndarray, nonzeros: int) -> list[tuple[int, int]]:
    """Consecutive ranges of rows with about this many nonzeros each."""
    cuts = np.searchsorted(indptr, np.arange(indptr[0], indptr[-1], nonzeros)[1:])
    edges = np.unique([0, *cuts, len(indptr) - 1]).tolist()
    return list(zip(edges, edges[1:]))


def ranges(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    """start to stop, cut at the multiples of `step`."""
    edges = [start, *range((start // step + 1) * step, stop, step), stop]
    return list(zip(edges, edges[1:])) if stop > start else []


def stack(pieces: Sequence[sparse.csr_matrix], columns: int) -> sparse.csr_matrix:
    if len(pieces) == 1:
        return pieces[0]
    return sparse.vstack(pieces, "csr") if pieces else sparse.csr_matrix((0, columns), dtype="f4")


def compressed_pieces(
    arrays: Any, start: int, stop: int, columns: int, origin: object
) -> Iterator[sparse.csr_matrix]:
    """Rows of anything that has sliceable "data", "indices" and "indptr"."""
    data, indices = arrays["data"], arrays["indices"]
    indptr = np.asarray(arrays["indptr"][start : stop + 1], np.int64)
    whole = len(indptr) == stop - start + 1 and indptr[0] >= 0 and indptr[-1] <= data.shape[0]
    if not whole or (np.diff(indptr) < 0).any():
        raise InputError(f"The matrix of {origin} is damaged: its indptr is wrong. Save it again.")
    # A chunk at the edge of a piece is decoded twice, so a piece spans several.
    chunk = (getattr(data, "chunks", None) or (0,))[0]
    for low, high in ranges_by_nonzeros(indptr, min(max(8 * chunk, PIECE_NONZEROS), BAND_NONZEROS)):
        span = slice(int(indptr[low]), int(indptr[high]))
        offsets = indptr[low : high + 1] - indptr[low]
        yield clean_csr(data[span], indices[span], offsets, columns, origin)


def dense_pieces(
    array: Any, start: int, stop: int, origin: object, transposed: bool = False
) -> Iterator[sparse.csr_matrix]:
    """Rows of a dense array, read in tiles that follow its chunks."""
    step = -1 if transposed else 1
    columns = array.shape[::step][1]
    tall, wide = (getattr(array, "chunks", None) or (1, columns)[::step])[::step]
    height = tall * max(1, DENSE_VALUES // (tall * max(columns, 1)))
    width = wide * max(1, DENSE_VALUES // (min(height, stop - start) * max(wide, 1)))
    for low, high in ranges(start, stop, height):
        tiles = []
        for left, right in ranges(0, columns, width):
            tile = np.asarray(array[(slice(low, high), slice(left, right))[::step]])
            tiles.append(cleaned(tile.T if transposed else tile, origin))
        yield tiles[0] if len(tiles) == 1 else sparse.hstack(tiles, "csr")


class ColumnMajor:
    """A CSC matrix, transposed a band of genes at a time."""

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, int]: ...

    def gene_indptr(self) -> np.ndarray:
        raise NotImplementedError

    def gene_rows(self, start: int, stop: int) -> sparse.csr_matrix:
        raise NotImplementedError

    def jobs(self) -> list[tuple[int, int]]:
        # Each band carries an offset for every cell, which must not outweigh its values.
        return ranges_by_nonzeros(self.gene_indptr(), max(BAND_NONZEROS, self.shape[0]))

    def scatter(self, job: tuple[int, int]) -> Iterator[tuple[int, sparse.csr_matrix]]:
        band = self.gene_rows(*job).T.tocsr()
        yield 0, sparse.csr_matrix((band.data, band.indices + job[0], band.indptr), self.shape)

    def probe(self) -> sparse.csr_matrix:
        """The band of genes with the most widely detected one, which has the telling values."""
        indptr = self.gene_indptr()
        widest = np.diff(indptr).argmax()
        band = next(b for b in ranges_by_nonzeros(indptr, 2 * PIECE_NONZEROS) if widest < b[1])
        return next(self.scatter(band))[1]


def probe_values(matrix: Matrix, cells: int = 128) -> sparse.csr_matrix:
    """Cells from the start, the middle and the end, from which to tell what the values are."""
    if not isinstance(matrix, RowMatrix):
        return matrix.probe()
    total = matrix.shape[0]
    spans = [(0, total)]
    if total > 3 * cells:
        spans = [(start, start + cells) for start in (0, (total - cells) // 2, total - cells)]
    return stack([piece for span in spans for piece in matrix.pieces(*span)], matrix.shape[1])


def overlaps(sizes: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Which of several stacked tables rows `start` to `stop` fall in, and where in each."""
    offset = 0
    for index, size in enumerate(sizes):
        if max(start, offset) < min(stop, offset + size):
            yield index, max(start - offset, 0), min(stop - offset, size)
        offset += size
