"""UMAP by umap-learn (McInnes 2018), from neighbours that are already known."""

import warnings

import numpy as np

NEIGHBOURS = 15
FEWEST_ROWS = 5


def leading_plane(rows: np.ndarray) -> np.ndarray:
    centred = (rows - rows.mean(axis=0)).astype(float)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    return np.pad(centred @ axes[:, :2], ((0, 0), (0, 2)))[:, :2].astype(np.float32)


def fit_umap(rows: np.ndarray, neighbours: np.ndarray, min_dist: float, seed: int) -> np.ndarray:
    start = leading_plane(rows)
    if len(rows) < FEWEST_ROWS or not np.ptp(rows, axis=0).any():
        return start
    # Lineages start where the embedding has them, each spread along its own first components.
    local = np.pad(rows - rows.mean(axis=0), ((0, 0), (0, 1)))[:, :2]
    start += (
        0.1
        * start.std()
        / local.std().clip(1e-9)
        * local
        * np.sign((start * local).sum(axis=0) + 1e-9)
    )
    distances = np.column_stack([np.linalg.norm(rows - rows[n], axis=1) for n in neighbours.T])
    with warnings.catch_warnings(action="ignore"):
        from umap import UMAP

        model = UMAP(
            n_neighbors=neighbours.shape[1],
            min_dist=min_dist,
            init=start,
            n_epochs=150 if len(rows) > 5000 else 300,
            precomputed_knn=(neighbours, distances),
            force_approximation_algorithm=True,
            random_state=seed,
        )
        return np.asarray(model.fit_transform(rows), np.float32)
