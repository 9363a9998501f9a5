"""Copy some genes of some cells into the work store, where later stages read them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from daskclust.maths.counts import column_places, take_columns
from daskclust.steps.run import Run, Span, per_span
from daskclust.storage.location import Location
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.pieces import wanted_pieces
from daskclust.storage.rowstore import Part, RowStore, write_parts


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
