"""Write a CSR matrix in parallel. Each task owns whole chunks, so none is shared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.engine.blocks import Blocks
from daskclust.engine.graphs import OBJECTS, by_block, unique_name
from daskclust.engine.ranges import ranges
from daskclust.engine.run import Run
from daskclust.engine.spans import Span, span_of
from daskclust.outputs.draft import Draft
from daskclust.outputs.writer import FillX, Frame, Target, mark

CHUNK_VALUES = 2**21
TASK_VALUES = 4 * CHUNK_VALUES
INDPTR_CHUNK = 2**18
TASK_BYTES = 3 * 8 * TASK_VALUES  # Values and indices are held in pieces, joined, and compressed.


def _values_of(counts: sparse.csr_matrix, own: slice) -> tuple[np.ndarray, np.ndarray]:
    return counts.data[own], counts.indices[own]


def _store(
    values: tuple[np.ndarray, np.ndarray], place: tuple[int, int], data: Any, indices: Any
) -> None:
    data[slice(*place)], indices[slice(*place)] = values


@dataclass(frozen=True)
class CsrWriter:
    """It writes these rows of a matrix as X, in the dtypes that SciPy and scanpy work with."""

    run: Run
    blocks_of: Callable[[list[Span]], Blocks]
    genes: int
    rows: np.ndarray | range
    lengths: np.ndarray
    dtype: np.dtype

    def __call__(self, frame: Frame) -> FillX:
        total = int(self.lengths.sum(dtype=np.int64))
        index = np.dtype(np.int32 if total < 2**31 else np.int64)  # SciPy needs the two alike.
        mark(
            frame.root.create_group("X"), "csr_matrix", "0.1.0", shape=[len(self.rows), self.genes]
        )
        frame.array("X/data", (total,), self.dtype, CHUNK_VALUES)
        frame.array("X/indices", (total,), index, CHUNK_VALUES)
        frame.array("X/indptr", (len(self.rows) + 1,), index, INDPTR_CHUNK)
        return self._fill

    def _fill(self, target: Target) -> None:
        indptr = np.r_[0, self.lengths.cumsum(dtype=np.int64)]
        target["X/indptr"][:] = indptr
        if not (places := ranges(0, int(indptr[-1]), TASK_VALUES)):
            return
        values = self._values(indptr, places)
        arrays = target["X/data"], target["X/indices"]
        if isinstance(target, Draft):
            name = unique_name("writing-counts")
            stored = values.map_blocks(_store, by_block(places), *arrays, name=name, meta=OBJECTS)
            self.run.compute("Writing counts", stored)
        else:
            for block, place in zip(self.run.in_order("Writing counts", values), places):
                _store(block, place, *arrays)

    def _values(self, indptr: np.ndarray, places: list[tuple[int, int]]) -> Any:
        """Return a Dask array with the data and indices of each range of X's values as a block."""
        spans = []
        within = []
        for number, (start, stop) in enumerate(places):
            first = int(np.searchsorted(indptr, start, "right")) - 1
            end = int(np.searchsorted(indptr, stop))
            spans.append(span_of(number, self.rows, slice(first, end)))
            within.append(slice(int(start - indptr[first]), int(stop - indptr[first])))
        name = unique_name("taking-values")
        counts = self.blocks_of(spans).array
        return counts.map_blocks(_values_of, by_block(within), name=name, meta=OBJECTS)
