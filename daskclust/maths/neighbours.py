"""Exact nearest neighbours, and the shared-neighbour graph on them."""

import numpy as np
from scipy import sparse

from daskclust.maths.counts import scale_to_total
from daskclust.maths.jit import kernel

WEAKEST_LINK = 1 / 15  # as in Seurat
TILE = 256, 2048  # stays in the cache between the product and the selection


@kernel
def _keep_closest(closeness: np.ndarray, first: int, best: np.ndarray, found: np.ndarray) -> None:
    last = best.shape[1] - 1
    for row in range(len(closeness)):
        values, worst = closeness[row], best[row, last]
        for column in range(len(values)):
            if values[column] > worst:
                at = last
                while at > 0 and best[row, at - 1] < values[column]:
                    best[row, at], found[row, at] = best[row, at - 1], found[row, at - 1]
                    at -= 1
                best[row, at], found[row, at] = values[column], first + column
                worst = best[row, last]


def nearest_neighbours(queries: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """For each query, the `count` nearest rows, nearest first."""
    # One more column turns the dot product into minus half the squared distance.
    queries = np.column_stack([queries, np.ones(len(queries))]).astype(np.float32)
    rows = np.column_stack([rows, -np.einsum("ij,ij->i", rows, rows) / 2]).astype(np.float32)
    found = np.zeros((len(queries), min(count, len(rows))), np.int32)
    best = np.full(found.shape, -np.inf, np.float32)
    for top in range(0, len(queries), TILE[0]):
        tile = slice(top, top + TILE[0])
        for left in range(0, len(rows), TILE[1]):
            closeness = queries[tile] @ rows[left : left + TILE[1]].T
            _keep_closest(closeness, left, best[tile], found[tile])
    return found


def _link_matrix(neighbours: np.ndarray) -> sparse.csr_matrix:
    cells, count = neighbours.shape
    arrays = np.ones(neighbours.size, np.float32), neighbours.ravel(), np.arange(cells + 1) * count
    return sparse.csr_matrix(arrays, (cells, cells))


def _jaccard(
    links: sparse.csr_matrix, backlinks: sparse.csr_matrix, count: int
) -> sparse.csr_matrix:
    """The overlap of neighbourhoods of `count` cells, between the rows of `links` and all cells."""
    overlap = links @ backlinks
    overlap.data /= 2 * count - overlap.data
    return overlap


def shared_neighbour_graph(neighbours: np.ndarray) -> sparse.csr_matrix:
    """Links between neighbours, weighted by the overlap of their neighbourhoods."""
    links = _link_matrix(neighbours)
    backlinks = links.T.tocsr()
    graph = (
        _jaccard(links, backlinks, neighbours.shape[1]).multiply((links + backlinks) > 0).tocsr()
    )
    return graph - sparse.diags(graph.diagonal(), format="csr")


def smoothing_operator(neighbours: np.ndarray) -> sparse.csr_matrix:
    """Seurat's shared-neighbour graph, with each row scaled to sum to 1."""
    links = _link_matrix(neighbours)
    backlinks, bands = links.T.tocsr(), []
    for start in range(0, len(neighbours), 2**13):
        band = _jaccard(links[start : start + 2**13], backlinks, neighbours.shape[1])
        band.data[band.data < WEAKEST_LINK] = 0
        band.eliminate_zeros()
        bands.append(scale_to_total(band, 1))
    return sparse.vstack(bands, "csr")
