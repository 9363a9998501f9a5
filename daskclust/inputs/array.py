"""Any matrix as one Dask array of CSR row blocks. Every pass is a graph over it."""

import uuid
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.engine.location import retrying
from daskclust.engine.run import Blocks
from daskclust.engine.spans import Span
from daskclust.engine.threads import Scheduler
from daskclust.inputs.matrix import RowMatrix, stack
from daskclust.inputs.memory import ComputedChunks, DaskMatrix
from daskclust.inputs.stacked import Stacked

WORTH_SKIPPING = 2000  # rows
ROWS_AT_ONCE = 4000  # of which only some are wanted


def read_span(matrix: RowMatrix, span: Span) -> sparse.csr_matrix:
    if span.mask is None:
        return stack(list(matrix.pieces(span.first_row, span.end_row)), matrix.shape[1])
    rows, found = span.rows, []
    breaks = (np.diff(rows) > WORTH_SKIPPING) | (np.diff(rows // ROWS_AT_ONCE) > 0)
    for run in np.split(rows, np.flatnonzero(breaks) + 1):
        start = int(run[0])
        for piece in matrix.pieces(start, int(run[-1]) + 1):
            found.append(piece[run[(run >= start) & (run < start + piece.shape[0])] - start])
            start += piece.shape[0]
    return stack(found, matrix.shape[1])


def _read_block(
    matrix: Any, span: Span, *computed: tuple[int, int, list[Any]]
) -> sparse.csr_matrix:
    for member in {member for member, _, _ in computed}:
        stand_in = matrix.members[member].matrix
        bands = [(first, chunks) for own, first, chunks in computed if own == member]
        matrix = matrix.with_matrices({member: ComputedChunks(stand_in.shape, 0, bands)})
    return retrying(lambda: read_span(matrix, span))


def blocks_of(matrix: RowMatrix, spans: list[Span], scheduler: Scheduler | None = None) -> Blocks:
    """A block for each span. The matrix's description is one task, which all blocks share."""
    import dask.array
    from dask.task_spec import DataNode, List, Task, TaskRef

    whole = matrix
    token, graph, lazy = uuid.uuid4().hex, dict[Any, Any](), {}
    if isinstance(matrix, Stacked):
        first = 0
        for number, member in enumerate(matrix.members):
            if isinstance(own := member.matrix, DaskMatrix):
                lazy[number] = own, first
                graph |= own.graph
            first += own.shape[0]
        matrix = matrix.with_matrices(
            {n: ComputedChunks(own.shape, own.nonzeros) for n, (own, _) in lazy.items()}
        )
    name, source = f"reading-counts-{token}", f"input-{token}"
    graph |= scheduler.constant(matrix, source) if scheduler else {source: DataNode(source, matrix)}
    for number, span in enumerate(spans):
        computed = [
            List(member, band, List(*map(TaskRef, keys)))
            for member, (own, first) in lazy.items()
            for band, keys in own.chunks(span.first_row - first, span.end_row - first)
        ]
        key = name, number, 0
        graph[key] = Task(key, _read_block, TaskRef(source), span, *computed)
    chunks = tuple(map(len, spans)), (matrix.shape[1],)
    meta = sparse.csr_matrix((0, 0), dtype=np.float32)
    return Blocks(dask.array.Array(graph, name, chunks, meta=meta), spans, whole)
