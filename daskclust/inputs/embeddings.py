"""An obsm entry of the inputs as values for each cell, exactly as it is stored."""

from dataclasses import dataclass

import numpy as np

from daskclust.engine.ranges import overlaps
from daskclust.errors import InputError
from daskclust.inputs.cells import Cells
from daskclust.inputs.counts import open_embedding
from daskclust.inputs.memory import HeldRows
from daskclust.inputs.stored import StoredDense


@dataclass(frozen=True)
class DenseRows:
    parts: tuple[StoredDense | HeldRows, ...]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return sum(part.shape[0] for part in self.parts), self.parts[0].shape[1]

    @property
    def is_local(self) -> bool:
        return any(isinstance(part, HeldRows) for part in self.parts)

    def read(self, start: int, stop: int) -> np.ndarray:
        places = overlaps([part.shape[0] for part in self.parts], start, stop)
        rows = [self.parts[number].dense(low, high) for number, low, high in places]
        return np.concatenate(rows, dtype=self.dtype)


def dense_embedding(cells: Cells, key: str) -> DenseRows:
    matrices = [member.matrix for member in open_embedding(cells, key).members]
    parts = [matrix for matrix in matrices if isinstance(matrix, StoredDense | HeldRows)]
    dtypes = [part.dense(0, 1).dtype for part in parts]
    if len(parts) < len(matrices) or any(dtype.kind not in "iufb" for dtype in dtypes):
        raise InputError(f"obsm[{key!r}] is not a dense array of numbers.")
    return DenseRows(tuple(parts), np.result_type(*dtypes))
