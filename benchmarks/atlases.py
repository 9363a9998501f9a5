"""Make an atlas from real studies: joined as they are, or grown to any size.

Each study is an .h5ad of counts with obs["label"]. A grown cell lies between a real cell and a near
one of its type, in that study's PCA, and its counts are drawn afresh. So close types stay close,
continua stay continuous, and no cell is a copy; but grown cells are easier than real ones.
"""

import argparse
from pathlib import Path

import anndata as ad
import numba
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

COMPONENTS, NEIGHBOURS, FEWEST_CELLS, DEEPEST, STEP = 30, 15, 20, 20_000, 2000


def join(paths: list[Path]) -> ad.AnnData:
    studies = {}
    for path in paths:
        study = ad.read_h5ad(path)
        study.var_names = study.var_names.str.upper()
        study = study[:, ~study.var_names.duplicated()]
        labels = pd.DataFrame({"label": path.stem + ":" + study.obs["label"].astype(str)})
        studies[path.stem] = ad.AnnData(
            sparse.csr_matrix(study.X, dtype="f4"), labels, study.var[[]]
        )
    return ad.concat(studies, join="outer", label="study", index_unique="-")


@numba.njit(parallel=True)
def draw(roots: np.ndarray, depths: np.ndarray, seeds: np.ndarray) -> None:
    """Replaces the roots of each cell's shares by its counts."""
    for cell in numba.prange(len(roots)):
        np.random.seed(seeds[cell])
        edges = np.cumsum(np.maximum(roots[cell], 0).astype(np.float64) ** 2)
        roots[cell] = 0
        for _ in range(depths[cell]):
            roots[cell, np.searchsorted(edges, np.random.random() * edges[-1])] += 1


def grow(study: ad.AnnData, cells: int, rng: np.random.Generator) -> ad.AnnData:
    study = study[
        study.obs.groupby("label", observed=True)["label"].transform("size") >= FEWEST_CELLS
    ]
    genes, labels = np.flatnonzero(study.X.getnnz(axis=0)), study.obs["label"].to_numpy()
    depths = np.asarray(study.X.sum(axis=1)).ravel()
    left, weights, axes = randomized_svd(
        (sparse.diags(1 / depths) @ study.X[:, genes]).sqrt(), COMPONENTS, random_state=0
    )
    scores, near = left * weights, np.empty((len(labels), NEIGHBOURS), int)
    for own in pd.Series(labels).groupby(labels).indices.values():
        near[own] = own[NearestNeighbors(n_neighbors=NEIGHBOURS).fit(scores[own]).kneighbors()[1]]
    real, blocks = rng.integers(len(labels), size=cells), []
    for some in np.array_split(real, -(-cells // STEP)):
        others = scores[near[some[:, None], rng.integers(NEIGHBOURS, size=(len(some), 3))]]
        places = scores[some] + np.einsum(
            "cn,cnk->ck", rng.normal(0.15, 0.3, (len(some), 3)), others - scores[some, None]
        )
        draw(
            counts := (places @ axes).astype("f4"),
            depths[some].clip(max=DEEPEST).astype(int),
            rng.integers(2**31, size=len(some)),
        )
        block = sparse.csr_matrix(counts)
        blocks.append(
            sparse.csr_matrix(
                (block.data, genes[block.indices], block.indptr), (len(some), study.n_vars)
            )
        )
    return ad.AnnData(
        sparse.vstack(blocks, "csr"),
        study.obs.iloc[real].reset_index(drop=True).rename(str),
        study.var,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("studies", type=Path, nargs="+")
    parser.add_argument("--cells", type=int, help="grow to about this many")
    arguments = parser.parse_args()
    atlas, rng = join(arguments.studies), np.random.default_rng(0)
    if arguments.cells:
        parts = atlas.obs.groupby("study", observed=True).indices.values()
        grown = [
            grow(atlas[rows], arguments.cells * len(rows) // atlas.n_obs, rng) for rows in parts
        ]
        atlas = ad.concat(grown, index_unique="-")
    atlas.write_h5ad(arguments.output)
    print(
        f"{atlas.n_obs:,} cells of {atlas.obs['label'].nunique()} types, "
        f"{atlas.X.nnz // atlas.n_obs} genes a cell"
    )
