"""t-SNE by openTSNE, from neighbours that are already known."""

import numpy as np

from daskclust.analyses.layouts.umap import FEWEST_ROWS, leading_plane

PERPLEXITY = 30
NEIGHBOURS = 3 * PERPLEXITY + 1  # a row is its own nearest


def fit_tsne(rows: np.ndarray, neighbours: np.ndarray, seed: int) -> np.ndarray:
    if len(rows) < FEWEST_ROWS or not np.ptp(rows, axis=0).any():  # too little for t-SNE: PCA
        return leading_plane(rows)
    from openTSNE import TSNE, affinity, nearest_neighbors

    # Among exact copies, a row need not come first in its own list.
    own_last = np.argsort(neighbours == np.arange(len(rows))[:, None], axis=1, kind="stable")
    others = np.take_along_axis(neighbours, own_last[:, :-1], axis=1)
    distances = np.column_stack([np.linalg.norm(rows - rows[n], axis=1) for n in others.T])
    # openTSNE's own search would import pynndescent wherever scanpy is installed: seconds.
    index = nearest_neighbors.PrecomputedNeighbors(others, distances.astype(float))
    links = affinity.PerplexityBasedNN(
        knn_index=index, perplexity=others.shape[1] / 3, k_neighbors=index.k
    )
    # These keep neighbours as well as the defaults do, in a fraction of the time.
    quick = {"early_exaggeration_iter": 100, "n_iter": 250, "theta": 0.8}
    model = TSNE(negative_gradient_method="bh", random_state=seed, **quick)
    return np.asarray(model.fit(rows, affinities=links), np.float32)
