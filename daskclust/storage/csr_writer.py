"""Write a CSR matrix to Zarr in parallel. Each task owns whole chunks, so none is shared."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.storage.location import Location
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.ranges import ranges
from daskclust.storage.writer import MapTasks, create_array, mark, open_array

CHUNK_VALUES = 2**19
TASK_VALUES = 32 * CHUNK_VALUES


@dataclass(frozen=True)
class _FillValues:
    matrix: RowMatrix
    draft: Location

    def __call__(self, task: tuple[int, int, int, int, int]) -> None:
        start, stop, first_row, last_row, at = task
        targets = {name: open_array(self.draft, f"X/{name}") for name in ("data", "indices")}
        buffers = {name: np.empty(stop - start, array.dtype) for name, array in targets.items()}
        for piece in self.matrix.pieces(first_row, last_row):
            low, high = max(at, start), min(at + piece.nnz, stop)
            for name, buffer in buffers.items():
                if low < high:
                    buffer[low - start : high - start] = getattr(piece, name)[low - at : high - at]
            at += piece.nnz
        for name, array in targets.items():
            array[start:stop] = buffers[name]


def write_csr(
    matrix: RowMatrix,
    lengths: np.ndarray,
    dtype: np.dtype,
    map_tasks: MapTasks,
    root: Any,
    draft: Location,
) -> None:
    indptr = np.r_[0, lengths.cumsum(dtype=np.int64)]
    group, total = root.create_group("X"), int(indptr[-1])
    mark(group, "csr_matrix", "0.1.0", shape=[int(size) for size in matrix.shape])
    # One byte a count would overflow too easily in the user's own arithmetic.
    create_array(group, "data", (total,), np.promote_types(dtype, np.uint16), CHUNK_VALUES)
    create_array(
        group, "indices", (total,), np.uint16 if matrix.shape[1] < 2**16 else np.int32, CHUNK_VALUES
    )
    create_array(group, "indptr", indptr.shape, np.int64, 2**16)
    open_array(draft, "X/indptr")[:] = indptr
    tasks = []
    for start, stop in ranges(0, total, TASK_VALUES):
        first, last = (
            int(np.searchsorted(indptr, start, "right")) - 1,
            int(np.searchsorted(indptr, stop)),
        )
        tasks.append((start, stop, first, last, int(indptr[first])))
    map_tasks(_FillValues(matrix, draft), tasks)
