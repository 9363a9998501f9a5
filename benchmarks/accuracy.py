"""Accuracy beside the peers over several seeds, on a folder of .h5ad files with obs["label"].

Peers run at their default resolution of 1, and at the single one that is best for them over all the
sets. For them a seed is another order of the cells.
"""

import argparse
import itertools
import os
import subprocess
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from measure import WORK, accuracy, peer, show
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import daskclust as dc

RESOLUTIONS = 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5


def truth_of(adata: ad.AnnData) -> np.ndarray:
    return pd.Categorical(adata.obs["label"]).codes


def score(adata: ad.AnnData, **options: object) -> dict[str, float]:
    return accuracy(truth_of(adata), dc.cluster(adata, quiet=True, **options).labels.codes)


def error_auroc(truth: np.ndarray, result: dc.Result) -> float:
    """How well confidence tells the cells that agree with their cluster's majority."""
    found = result.labels.codes
    right = truth == pd.Series(truth).groupby(found).transform(lambda x: x.mode()[0])
    return roc_auc_score(right, result.confidence) if (~right).sum() >= 15 else np.nan


def ours(adata: ad.AnnData, seeds: int) -> dict[str, float]:
    truth, results = truth_of(adata), [dc.cluster(adata, seed=s, quiet=True) for s in range(seeds)]
    row = (
        pd.DataFrame([accuracy(truth, result.labels.codes) for result in results]).mean().to_dict()
    )
    pairs = itertools.combinations([result.labels.codes for result in results], 2)
    dropped = adata.copy()
    dropped.X.data[np.random.default_rng(0).random(dropped.X.nnz) < 0.2] = 0
    by_type = adata[np.argsort(truth, kind="stable")].copy()
    return row | {
        "seeds agree": np.mean([adjusted_rand_score(*pair) for pair in pairs]),
        "sorted": np.mean([score(by_type, seed=s)["ari"] for s in range(seeds)]),
        "dropout": np.mean([score(dropped, seed=s)["ari"] for s in range(seeds)]),
        "confidence auroc": error_auroc(truth, results[0]),
        "sharp, CPM and log": score(adata, method="sharp", log="always")["ari"],
        "sharp, as is": score(adata, method="sharp", cpm=False)["ari"],
        "scec, true k": score(adata, method="scec", k=int(truth.max()) + 1)["ari"],
    }


def theirs(sets: dict[str, ad.AnnData], peers: list[str], seeds: int) -> pd.DataFrame:
    folder, runs, rows = WORK / "shuffled", {}, []
    folder.mkdir(parents=True, exist_ok=True)
    for (name, adata), seed in itertools.product(sets.items(), range(seeds)):
        shuffled = adata[np.random.default_rng(seed).permutation(adata.n_obs)].copy()
        shuffled = shuffled[:, shuffled.X.getnnz(axis=0) >= 3].copy()
        shuffled.write_h5ad(path := folder / f"{name}-{seed}.h5ad")
        runs[path] = name, truth_of(shuffled)
    os.environ["RESOLUTIONS"] = " ".join(map(str, RESOLUTIONS))
    for tool in peers:
        files = [(path, path.with_suffix(f".{tool}.npy")) for path in runs]
        subprocess.run(
            [*peer(tool), tool, *itertools.chain(*files)], stdout=subprocess.DEVNULL, check=True
        )
        for path, labels in files:
            for resolution, found in zip(RESOLUTIONS, np.load(labels) if labels.exists() else ()):
                rows.append(
                    {
                        "set": runs[path][0],
                        "tool": tool,
                        "resolution": resolution,
                        **accuracy(runs[path][1], found),
                    }
                )
    table = pd.DataFrame(rows)
    means = table.groupby(["tool", "resolution"])[["ari", "f1"]].mean()
    show(means.unstack("tool"))
    best = means.sum(axis=1).groupby("tool").idxmax()
    return table[table.set_index(["tool", "resolution"]).index.isin(best)].pivot_table(
        ["ari", "f1"], "set", ["tool", "resolution"]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peers", nargs="*", default=["scanpy", "scranpy", "crest", "brisc"])
    arguments = parser.parse_args()
    sets = {path.stem: ad.read_h5ad(path) for path in sorted(arguments.folder.glob("*.h5ad"))}
    tables = [pd.DataFrame({name: ours(adata, arguments.seeds) for name, adata in sets.items()}).T]
    if arguments.peers:
        tables.append(theirs(sets, arguments.peers, arguments.seeds))
    for table in tables:
        show(pd.concat([table, table.mean().to_frame("mean").T]))
