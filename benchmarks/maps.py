"""`umap` beside umap-learn on all cells of the same embedding. The input needs obs["label"]."""

import sys
import time
from pathlib import Path

import numpy as np
from measure import DASKCLUST, WORK, column, measure, show
from sklearn.neighbors import NearestNeighbors

import daskclust as dc


def purity(points: np.ndarray, truth: np.ndarray) -> float:
    """The share of a cell's 15 neighbours that are of its type."""
    return (
        truth[NearestNeighbors(n_neighbors=15).fit(points).kneighbors()[1]] == truth[:, None]
    ).mean()


if __name__ == "__main__":
    path, clusters, mapped = Path(sys.argv[1]), WORK / "clusters.zarr", WORK / "mapped.zarr"
    measure(*DASKCLUST, "cluster", path, "-o", clusters, "--overwrite", "--quiet")
    ours = measure(*DASKCLUST, "umap", clusters, "-o", mapped, "--overwrite", "--quiet").seconds
    result, truth, start = dc.read_result(mapped), column(path, "label"), time.perf_counter()
    from umap import UMAP  # on both sides, the import counts

    points = UMAP().fit_transform(result.embedding())
    theirs = time.perf_counter() - start
    show(
        [
            {
                "tool": "daskclust",
                "seconds": ours,
                "purity": purity(result.embedding("X_umap"), truth),
            },
            {"tool": "umap-learn", "seconds": theirs, "purity": purity(points, truth)},
        ]
    )
