"""Summed counts by group."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.totals import GroupTotals
from daskclust.steps.run import WORTH_SAVING, Run, Span, per_span
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.pieces import labelled_pieces


@dataclass(frozen=True)
class _SumSpan:
    matrix: RowMatrix
    count: int

    def __call__(self, span: Span, rows: np.ndarray, groups: np.ndarray) -> sparse.csr_matrix:
        totals = GroupTotals(groups, self.count, self.matrix.shape[1])
        for piece, own in labelled_pieces(self.matrix, rows, groups):
            totals.add(piece, own)
        return totals.total()


def sum_by_group(
    run: Run, matrix: RowMatrix, rows: np.ndarray, groups: np.ndarray
) -> sparse.csr_matrix:
    step, items = (
        _SumSpan(matrix, int(groups.max()) + 1),
        per_span(len(rows), rows, groups, long=True),
    )
    return run.reduce(
        "Summing counts", step, items, len(rows), checkpoint=len(rows) > WORTH_SAVING
    ).sorted_indices()
