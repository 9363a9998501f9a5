"""Nearest neighbours among rows that the driver holds, found by the workers."""

from dataclasses import dataclass

import numpy as np

from daskclust.maths.neighbours import nearest_neighbours
from daskclust.steps.run import Run, Span, even_spans

QUERY_CELLS = 3000


@dataclass(frozen=True)
class _Neighbours:
    rows: np.ndarray
    count: int

    def __call__(self, span: Span) -> np.ndarray:
        return nearest_neighbours(self.rows[span.start : span.stop], self.rows, self.count)


def find_neighbours(
    run: Run, rows: np.ndarray, count: int, label: str = "Finding neighbours"
) -> np.ndarray:
    items = [(span,) for span in even_spans(0, len(rows), QUERY_CELLS)]
    return np.concatenate(run.map(label, _Neighbours(rows, count), items))
