"""`--batch` beside Harmony and Leiden, on .h5ad files with obs["label"] and obs["batch"].

Cells labelled "doublet" are left out. The peers run once, at their default resolution and at the
one that is best for that file. scib-metrics scores each tool's embedding.
"""

import argparse
import itertools
import os
import subprocess
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from accuracy import RESOLUTIONS, truth_of
from measure import WORK, accuracy, peer, show
from sklearn.metrics import adjusted_rand_score

import daskclust as dc

SCIB_SCORES = {"Bio conservation": "conservation", "Batch correction": "mixing"}
SCIB_CELLS = 4000  # at most, drawn at random, since its kBET is slow

Scores = dict[str, float]


def ours(adata: ad.AnnData, seeds: int, units: str) -> tuple[Scores, np.ndarray]:
    options = {"batch": "batch", "units": units, "quiet": True}
    results = [dc.cluster(adata, seed=seed, **options) for seed in range(seeds)]
    labels = [result.labels.codes for result in results]
    scores = pd.DataFrame([accuracy(truth_of(adata), own) for own in labels]).mean().to_dict()
    agreement = [adjusted_rand_score(*pair) for pair in itertools.combinations(labels, 2)]
    return scores | {"seeds agree": np.mean(agreement)}, results[0].embedding()


def write_plainly(adata: ad.AnnData, path: Path) -> None:
    """CREST reads only plain strings."""
    for frame in adata.obs, adata.var:
        frame.index = frame.index.astype(object)
    adata.obs = adata.obs[["label", "batch"]].astype(str).astype(object).astype("category")
    for key in adata.obs:
        adata.obs[key] = adata.obs[key].cat.rename_categories(
            adata.obs[key].cat.categories.astype(object)
        )
    adata.var = adata.var[[]]
    adata.write_h5ad(path)


def run_peer(environment: str, recipe: str, path: Path) -> Path:
    output = path.with_suffix(f".{recipe}.npy")
    output.unlink(missing_ok=True)
    subprocess.run(
        [*peer(environment), recipe, path, output], stdout=subprocess.DEVNULL, check=True
    )
    return output


def theirs(tool: str, path: Path, truth: np.ndarray) -> tuple[Scores, np.ndarray] | None:
    if not (output := run_peer(tool, f"{tool}_harmony", path)).exists():
        return None
    scores = [accuracy(truth, labels) for labels in np.load(output)]
    best = max(scores, key=lambda own: own["ari"] + own["f1"])
    row = scores[RESOLUTIONS.index(1)] | {"best ari": best["ari"], "best f1": best["f1"]}
    return row, np.load(output.with_suffix(".embedding.npy"))


def scib_scores(obs: pd.DataFrame, embeddings: dict[str, np.ndarray], path: Path) -> pd.DataFrame:
    rows = np.random.default_rng(0).permutation(len(obs))[:SCIB_CELLS]
    ad.AnnData(obs=obs, obsm=embeddings)[rows].write_h5ad(path)
    table = pd.read_csv(run_peer("scib", "scib", path).with_suffix(".csv"), index_col=0)
    return table[list(SCIB_SCORES)].rename(columns=SCIB_SCORES)


def compare(path: Path, seeds: int, peers: list[str], units: str) -> pd.DataFrame:
    adata = ad.read_h5ad(path)
    adata = adata[adata.obs["label"] != "doublet"].copy()
    found = {"daskclust": ours(adata, seeds, units)}
    if peers:
        adata = adata[:, adata.X.getnnz(axis=0) >= 3].copy()
        write_plainly(adata, copy := WORK / "integration.h5ad")
        found |= {tool: own for tool in peers if (own := theirs(tool, copy, truth_of(adata)))}
    table = pd.DataFrame({tool: scores for tool, (scores, _) in found.items()}).T
    if not peers:
        return table
    embeddings = {tool: embedding for tool, (_, embedding) in found.items()}
    return table.join(scib_scores(adata.obs, embeddings, WORK / "embeddings.h5ad"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.h5ad")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["crest", "brisc"])
    parser.add_argument("--units", default="counts", help="the peers take only counts")
    arguments = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    os.environ["RESOLUTIONS"] = " ".join(map(str, RESOLUTIONS))
    for path in arguments.files:
        print(path.stem)
        show(compare(path, arguments.seeds, arguments.peers, arguments.units))
