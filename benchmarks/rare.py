"""Four types of 100 cells among 300,000, in large .h5ad files with obs["label"].

Each seed draws other types and other cells. The score is those four types' mean F1.
"""

import argparse
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from measure import show
from sklearn.metrics.cluster import contingency_matrix

import daskclust as dc

RARE_TYPES, RARE_CELLS, CELLS = 4, 100, 300_000


def trial(path: Path, seed: int) -> dict[str, object]:
    obs = ad.read_h5ad(path, backed="r").obs
    rng, labels = np.random.default_rng(seed), pd.Categorical(obs["label"])
    # The largest types stay common, so that there are cells enough around the rare ones.
    smaller = np.argsort(np.bincount(labels.codes))[: 2 * len(labels.categories) // 3]
    rare = rng.choice(smaller, RARE_TYPES, replace=False)
    rows = [rng.permutation(np.flatnonzero(labels.codes == own))[:RARE_CELLS] for own in rare]
    common = rng.permutation(np.flatnonzero(~np.isin(labels.codes, rare)))
    rows = np.sort(np.concatenate([*rows, common[: CELLS - RARE_TYPES * RARE_CELLS]]))
    chosen = pd.DataFrame({"chosen": "no"}, obs.index)
    chosen.iloc[rows] = "yes"
    found = dc.cluster(path, obs=chosen, where="chosen=yes", seed=seed, quiet=True).labels.codes[
        rows
    ]
    shared = contingency_matrix(labels.codes[rows], found)
    best = (2 * shared / np.add.outer(shared.sum(axis=1), shared.sum(axis=0))).max(axis=1)
    each = [f"{labels.categories[own].rpartition(':')[2]} {best[own]:.2f}" for own in rare]
    return {"f1": best[rare].mean(), "clusters": shared.shape[1], "types": ", ".join(each)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.h5ad")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for path in arguments.files:
        rows += [{"set": path.stem, **trial(path, seed)} for seed in range(arguments.seeds)]
    show(rows)
    print(f"mean F1: {np.mean([row['f1'] for row in rows]):.3f}")
