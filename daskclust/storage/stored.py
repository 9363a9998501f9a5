"""Matrices in an HDF5 file or a Zarr store."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from daskclust.storage.container import Container
from daskclust.storage.matrix import ColumnMajor, compressed_pieces, dense_pieces, stack


@dataclass(frozen=True)
class Stored:
    container: Container
    path: str
    shape: tuple[int, int]
    nonzeros: int
    reads_in_parallel: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class StoredCsr(Stored):
    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        with self.container.open() as root:
            group, origin = root[self.path], self.container.location
            arrays = {
                name: self.container.in_order(group[name]) for name in ("data", "indices", "indptr")
            }
            yield from compressed_pieces(arrays, start, stop, self.shape[1], origin)


@dataclass(frozen=True)
class StoredDense(Stored):
    transposed: bool = False

    def pieces(self, start: int, stop: int) -> Iterator[sparse.csr_matrix]:
        with self.container.open() as root:
            origin = self.container.location
            yield from dense_pieces(root[self.path], start, stop, origin, self.transposed)


@dataclass(frozen=True)
class StoredCsc(Stored, ColumnMajor):
    def gene_indptr(self) -> np.ndarray:
        with self.container.open() as root:
            return np.asarray(root[self.path]["indptr"][:], np.int64)

    def gene_rows(self, start: int, stop: int) -> sparse.csr_matrix:
        transpose = StoredCsr(self.container, self.path, self.shape[::-1], self.nonzeros)
        return stack(list(transpose.pieces(start, stop)), self.shape[0])
