"""Several inputs as one matrix and one list of names, light enough to send to a worker."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from daskclust.errors import InputError
from daskclust.maths.counts import exact_floats, take_columns
from daskclust.maths.units import LARGEST_LOG, Units
from daskclust.storage.matrix import Matrix, RowMatrix, stack
from daskclust.storage.tables import Table


@dataclass(frozen=True)
class Member:
    """One input's matrix, and how its columns and values become the data set's."""

    matrix: Matrix
    origin: str
    units: Units
    columns: np.ndarray | None = None

    def pieces(self, start: int, stop: int, genes: int) -> Iterator[sparse.csr_matrix]:
        assert isinstance(self.matrix, RowMatrix), "a scattered matrix is staged before it is read"
        for piece in self.matrix.pieces(start, stop):
            if self.columns is not None:
                piece = take_columns(piece, self.columns, genes)
                piece.sort_indices()
            if not self.units.signed and piece.nnz and piece.data.min() < 0:
                raise InputError(
                    f"The matrix of {self.origin} holds negative values, so it is not counts. "
                    "Choose the counts with --layer, or cluster an embedding with --use-rep."
                )
            if self.units.log_base is not None:
                if piece.nnz and piece.data.max() > LARGEST_LOG:
                    raise InputError(
                        f"The matrix of {self.origin} looks logged in some cells, but holds "
                        f"{piece.data.max():g} in another. Use a file with the counts, or --layer."
                    )
                values = exact_floats(self.units.undo_log(piece.data))
                piece = sparse.csr_matrix((values, piece.indices, piece.indptr), piece.shape)
            yield piece


@dataclass(frozen=True)
class Stacked:
    """The inputs, one below another. This is what tasks read."""

    members: tuple[Member, ...]
    genes: int

    @property
    def shape(self) -> tuple[int, int]:
        return sum(member.matrix.shape[0] for member in self.members), self.genes

    @property
    def nonzeros(self) -> int:
        return sum(member.matrix.nonzeros for member in self.members)

    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        sizes = [member.matrix.shape[0] for member in self.members]
        for index, low, high in overlaps(sizes, start, stop):
            yield from self.members[index].pieces(low, high, self.genes)

    def read(self, start: int, stop: int) -> sparse.csr_matrix:
        return stack(list(self.pieces(start, stop)), self.genes)

    def with_matrices(self, matrices: dict[int, Matrix]) -> "Stacked":
        members = [replace(m, matrix=matrices.get(i, m.matrix)) for i, m in enumerate(self.members)]
        return Stacked(tuple(members), self.genes)


def overlaps(sizes: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Which of several stacked tables rows `start` to `stop` fall in, and where in each."""
    offset = 0
    for index, size in enumerate(sizes):
        if max(start, offset) < min(stop, offset + size):
            yield index, max(start - offset, 0), min(stop - offset, size)
        offset += size


@dataclass(frozen=True)
class CellNames:
    """Names across inputs. Several inputs repeat barcodes, so each adds its own name."""

    tables: tuple[Table, ...]
    sizes: list[int]
    sources: list[str]

    def __len__(self) -> int:
        return sum(self.sizes)

    def sample(self) -> list[str]:
        """A few names from all over, by which to notice that a file has changed."""
        starts = np.unique(np.linspace(0, len(self) - 1, 5, dtype=int))
        return [name for start in starts for name in self.read(start, min(start + 200, len(self)))]

    def read(self, start: int, stop: int) -> np.ndarray:
        chunks = [np.empty(0, object)]
        for index, low, high in overlaps(self.sizes, start, stop):
            names = self.tables[index].names(low, high)
            chunks.append(names + f"-{self.sources[index]}" if len(self.tables) > 1 else names)
        return np.concatenate(chunks)


def source_names(paths: list[str]) -> list[str]:
    """Short, distinct names: the parts of the paths that tell them apart."""
    parts = [path.split("/") for path in paths]
    shared_start = len(os.path.commonprefix([p[:-1] for p in parts]))
    parts = [p[shared_start:] for p in parts]
    shared_end = len(os.path.commonprefix([p[:0:-1] for p in parts]))
    names = ["/".join(p[: len(p) - shared_end]) for p in parts]
    if not shared_end:
        names = [os.path.splitext(name.removesuffix(".gz"))[0] for name in names]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}-{i}" for i, name in enumerate(names)]
