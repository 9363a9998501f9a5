"""Choose the joining rule's constants, and score that choice on studies that had no part in it.

Each candidate clusters every set. Then, for each study in turn, the candidate with the best mean of
ARI and F1 on the other studies is scored on that one. A study is a file's name up to its first "_".
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from unittest import mock

import anndata as ad
import pandas as pd
from accuracy import score
from measure import show

from daskclust.analyses.atlas import settings

# The constants that move the scores most.
GRID = {
    "DISTINCT": [2.3, 2.6],
    "DEEP_VALLEY": [7.0, 9.0],
    "USUAL_GENES": [700, 1000],
}

read = cache(ad.read_h5ad)


def scores_of(path: Path, values: tuple[float, ...], seeds: int) -> dict[str, object]:
    # Stability has no say in the clusters, so one draw of it is enough.
    with mock.patch.multiple(settings, REDRAWS=1, **dict(zip(GRID, values))):
        runs = [score(read(path), seed=seed, workers=1) for seed in range(seeds)]
    means = pd.DataFrame(runs).mean().to_dict()
    return {"set": path.stem, "study": path.stem.split("_")[0], "candidate": values, **means}


def best_of(table: pd.DataFrame) -> tuple[float, ...]:
    """Each study counts once, however many sets it has."""
    by_study = table.groupby(["candidate", "study"])[["ari", "f1"]].mean().mean(axis=1)
    return by_study.groupby("candidate").mean().idxmax()


def left_out(table: pd.DataFrame) -> pd.DataFrame:
    """Each set's scores, with the candidate that the other studies choose."""
    chosen = {study: best_of(table[table["study"] != study]) for study in table["study"].unique()}
    return table[table["candidate"] == table["study"].map(chosen)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help='of .h5ad files with obs["label"]')
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.h5ad"))
    runs = itertools.product(paths, itertools.product(*GRID.values()), [arguments.seeds])
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(pool.map(scores_of, *zip(*runs)))
    show(table.groupby("candidate")[["ari", "f1", "clusters"]].mean())
    show(held := left_out(table))
    print("chosen on all studies:", dict(zip(GRID, best_of(table))))
    print(f"with studies left out: {held['ari'].mean():.3f} / {held['f1'].mean():.3f}")
