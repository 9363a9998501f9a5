"""Whether a result was made from these cells, when their names cannot tell."""

import numpy as np
from scipy import sparse

from daskclust.engine.percell import PerCell, read_all
from daskclust.engine.run import Run
from daskclust.engine.spans import Span, span_of
from daskclust.errors import InputError
from daskclust.inputs.array import blocks_of
from daskclust.inputs.matrix import probe_ranges
from daskclust.inputs.stacked import Stacked

# Other genes or a thinned copy leave far more than this; other cells, about 0.
ALIKE = 0.35
FEWEST_TO_CORRELATE = 30


def _detected(span: Span, counts: sparse.csr_matrix) -> np.ndarray:
    return np.diff(counts.indptr)


def have_same_cells(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """From each cell's number of detected genes."""
    # Steps from cell to cell, since two sorted files may both drift from deep to shallow.
    steps = np.diff(np.log1p([ours, theirs]))
    if np.array_equal(ours, theirs) or (len(ours) > 1 and not steps[0].any()):
        return True
    return bool(
        len(ours) >= FEWEST_TO_CORRELATE and steps[1].any() and np.corrcoef(steps)[0, 1] > ALIKE
    )


def require_same_cells(run: Run, matrix: Stacked, detected_genes: PerCell) -> None:
    """Some cells must have the result's numbers of genes, or rise and fall with them."""
    theirs = np.asarray(read_all(detected_genes))
    rows = np.flatnonzero(theirs >= 0)
    spans = [
        span_of(n, rows, slice(*at)) for n, at in enumerate(probe_ranges(len(rows))) if len(rows)
    ]
    if not spans:
        return
    found = run.map(
        "Checking the result", _detected, blocks_of(matrix, spans, run.scheduler).each(), False
    )
    if not all(have_same_cells(ours, theirs[span.rows]) for span, ours in zip(spans, found)):
        raise InputError(
            "The result has the input's cell names, but its cells have other counts: it was made "
            "from other cells, or from these in another order. Give the inputs that made it."
        )
