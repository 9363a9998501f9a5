"""Copy rows into the work store: inputs that cannot be read by row, and the selected genes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.maths.counts import column_places, take_columns
from daskclust.steps.run import Run, Span, per_span
from daskclust.storage.location import Location
from daskclust.storage.matrix import Matrix, RowMatrix, ScatteredMatrix, ranges
from daskclust.storage.memory import DaskMatrix, Held, place_chunk
from daskclust.storage.rowstore import Part, RowStore, write_part
from daskclust.storage.stacked import Stacked

PART_NONZEROS = 2**22
WORTH_SKIPPING = 512  # rows


def wanted_pieces(
    matrix: RowMatrix, rows: np.ndarray
) -> Iterator[tuple[sparse.csr_matrix, np.ndarray]]:
    """Pieces that cover these sorted rows, each with the mask of those among them."""
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > WORTH_SKIPPING) + 1):
        start = int(run[0])
        wanted = np.zeros(run[-1] + 1 - start, bool)
        wanted[run - start] = True
        for piece in matrix.pieces(start, int(run[-1]) + 1):
            yield piece, wanted[: piece.shape[0]]
            wanted = wanted[piece.shape[0] :]


def labelled_pieces(
    matrix: RowMatrix, rows: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[sparse.csr_matrix, np.ndarray]]:
    """Pieces that cover these rows, each with its rows' labels: -1 for those not among them."""
    for piece, wanted in wanted_pieces(matrix, rows):
        own = np.full(len(wanted), -1, np.int64)
        own[wanted], labels = np.split(labels, [wanted.sum()])
        yield piece, own


def write_parts(
    root: Location, key: str, start: int, pieces: Iterable[sparse.csr_matrix]
) -> list[Part]:
    parts, pending = list[Part](), list[sparse.csr_matrix]()

    def flush() -> None:
        first = parts[-1].stop if parts else start
        stop = first + sum(rows.shape[0] for rows in pending)
        # The name holds both ends, so a part is never mistaken for one cut elsewhere.
        parts.append(write_part(root, f"{key}/{first}-{stop}", first, *pending))
        pending.clear()

    for piece in pieces:
        if piece.shape[0]:
            pending.append(piece)
        if sum(rows.nnz for rows in pending) >= PART_NONZEROS:
            flush()
    if pending:
        flush()
    return parts


def row_store(run: Run, parts: Iterable[list[Part]], shape: tuple[int, int]) -> RowStore:
    return RowStore(run.store.root, tuple(part for group in parts for part in group), shape)


@dataclass(frozen=True)
class _CopyGenes:
    matrix: RowMatrix
    genes: np.ndarray
    root: Location
    key: str

    def __call__(self, span: Span, rows: np.ndarray) -> list[Part]:
        places, width = column_places(self.genes, self.matrix.shape[1]), len(self.genes)
        pieces = wanted_pieces(self.matrix, rows)
        taken = (take_columns(piece, places, width, wanted) for piece, wanted in pieces)
        return write_parts(self.root, self.key, span.start, taken)


def copy_genes(
    run: Run, name: str, matrix: RowMatrix, rows: np.ndarray, genes: np.ndarray
) -> RowStore:
    """These sorted rows and genes of the matrix, in the work store."""
    step = _CopyGenes(matrix, genes, run.store.root, name.replace(" ", "-"))
    parts = run.map(f"Copying {name}", step, per_span(len(rows), rows), len(rows))
    return row_store(run, parts, (len(rows), len(genes)))


@dataclass(frozen=True)
class _Scatter:
    matrices: dict[int, ScatteredMatrix]
    root: Location
    key: str

    def __call__(self, member: int, number: int, job: Any) -> list[Part]:
        pieces = enumerate(self.matrices[member].scatter(job))
        key = f"{self.key}/{member}/scattered-{number}"
        return [write_part(self.root, f"{key}-{n}", first, rows) for n, (first, rows) in pieces]


@dataclass(frozen=True)
class _Gather:
    stores: dict[int, RowStore]
    key: str

    def __call__(self, member: int, start: int, stop: int) -> list[Part]:
        store = self.stores[member]
        return write_parts(store.root, f"{self.key}/{member}", start, [store.add_up(start, stop)])


def _write_chunk(root: Location, key: str, cell: int, gene: int, genes: int, chunk: Any) -> Part:
    return write_part(root, f"{key}/chunk-{cell}-{gene}", cell, place_chunk(chunk, gene, genes))


def _stage_from_driver(run: Run, key: str, matrix: Matrix) -> list[Part]:
    """What only this process can reach: its own arrays, and its own Dask graph."""
    root = run.store.root
    if isinstance(matrix, DaskMatrix):
        from dask import delayed

        write = delayed(_write_chunk)
        tasks = [write(root, key, i, j, matrix.shape[1], chunk) for i, j, chunk in matrix.chunks()]
        return run.runner.compute(tasks)
    if isinstance(matrix, RowMatrix):
        return write_parts(root, key, 0, matrix.pieces(0, matrix.shape[0]))
    assert isinstance(matrix, ScatteredMatrix)
    step = _Scatter({0: matrix}, root, key)
    return [part for number, job in enumerate(matrix.jobs()) for part in step(0, number, job)]


def make_readable(run: Run, name: str, stacked: Stacked) -> Stacked:
    """The same matrix, with every member one that tasks can read by row."""
    parts, scattered = dict[int, list[Part]](), dict[int, ScatteredMatrix]()
    for number, matrix in enumerate(member.matrix for member in stacked.members):
        if isinstance(matrix, DaskMatrix) or (
            isinstance(matrix, Held) and not run.runner.in_process
        ):
            parts[number] = _stage_from_driver(run, f"{name}/{number}", matrix)
        elif isinstance(matrix, ScatteredMatrix):
            parts[number], scattered[number] = [], matrix
    if not parts:
        return stacked
    jobs = [(member, n, job) for member, m in scattered.items() for n, job in enumerate(m.jobs())]
    step = _Scatter(scattered, run.store.root, name)
    for job, written in zip(jobs, run.map(f"Reading the {name}", step, jobs)):
        parts[job[0]] += written
    stores = {m: row_store(run, [parts[m]], stacked.members[m].matrix.shape) for m in parts}
    untiled = {member: store for member, store in stores.items() if not store.is_tiled}
    bands = [(member, *band) for member, store in untiled.items() for band in _bands(store)]
    gathered = run.map(f"Sorting the {name} by cell", _Gather(untiled, name), bands)
    for member, store in untiled.items():
        own = [written for band, written in zip(bands, gathered) if band[0] == member]
        stores[member] = row_store(run, own, store.shape)
    return stacked.with_matrices(dict(stores))


def _bands(store: RowStore) -> list[tuple[int, int]]:
    cells = store.shape[0]
    return ranges(0, cells, max(1, PART_NONZEROS * cells // max(store.nonzeros, 1)))
