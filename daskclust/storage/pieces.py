"""Read some rows of a matrix, in pieces that pass over the long gaps between them."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from daskclust.storage.matrix import RowMatrix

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
