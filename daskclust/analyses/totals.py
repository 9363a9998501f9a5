"""Summed counts by group."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.engine.run import Blocks, Run
from daskclust.engine.spans import Span
from daskclust.maths.totals import sparse_group_totals


@dataclass(frozen=True)
class _SumBlock:
    count: int

    def __call__(
        self, span: Span, counts: sparse.csr_matrix, groups: np.ndarray
    ) -> sparse.csr_matrix:
        return sparse_group_totals(counts, groups, self.count)


def sum_by_group(run: Run, blocks: Blocks, groups: np.ndarray) -> sparse.csr_matrix:
    step = _SumBlock(int(groups.max()) + 1)
    return run.reduce("Summing counts", step, blocks.each(groups), large=True).sorted_indices()
