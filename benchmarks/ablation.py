"""What each step of the default method adds, by taking it away; and a leave-one-out check."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
from accuracy import score
from measure import show

import daskclust.api.cluster  # noqa: F401  so that the modules below can be patched

ABLATIONS = {
    "nothing": {},
    "the ensemble (one projection)": {"steps.atlas.wmetac": lambda votes, count: (votes[0], None)},
    "depth in gene selection": {"steps.selection.depth_heterogeneity": lambda *_: 0},
    "fading and whitening": {
        "steps.embed.signal_weights": lambda variances, _: np.ones(len(variances))
    },
    "whitening": {"maths.embedding.WHITENING": 0},
    "reassigning cells": {
        "steps.atlas.reassign": lambda rows, labels, _: np.unique(labels, return_inverse=True)[1]
    },
    "communities": {"maths.joining.communities": lambda graph, labels: labels},
    "joining": {
        "maths.joining.join_into_types": lambda scores, graph, labels: np.arange(labels.max() + 1)
    },
    "the one-population test": {"maths.joining.ONE_POPULATION": 1e-9},
    "splitting": {"steps.split.ROUNDS": 0},
}
THRESHOLDS = (0.53, 0.59, 0.65, 0.71, 0.77)


def scores(sets: dict[str, ad.AnnData], patches: dict[str, object], seeds: int) -> pd.DataFrame:
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(f"daskclust.{name}", value))
        runs = [
            {"set": n, **score(adata, seed=s)} for n, adata in sets.items() for s in range(seeds)
        ]
    return pd.DataFrame(runs).groupby("set").mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help='of .h5ad files with obs["label"]')
    parser.add_argument(
        "--also", type=Path, nargs="*", default=[], help="files to report one by one"
    )
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    sets = {path.stem: ad.read_h5ad(path) for path in sorted(arguments.folder.glob("*.h5ad"))}
    others, table = {path.stem: ad.read_h5ad(path) for path in arguments.also}, {}
    for name, patches in ABLATIONS.items():
        table[name] = scores(sets, patches, arguments.seeds).mean().to_dict()
        if others:
            table[name] |= {
                f"{s} {k}": x for (s, k), x in scores(others, patches, 1).stack().items()
            }
    show(pd.DataFrame(table).T.rename_axis("without"))

    tried = {t: scores(sets, {"maths.joining.DISTINCT": t}, arguments.seeds) for t in THRESHOLDS}
    show(pd.DataFrame({t: found.mean() for t, found in tried.items()}).T.rename_axis("threshold"))
    held_out = [
        max(tried.values(), key=lambda found: found.drop(name)[["ari", "f1"]].mean().sum()).loc[
            name
        ]  # noqa: B023
        for name in sets
    ]
    print("Each set, with the threshold chosen on the others:")
    show(pd.DataFrame(held_out).agg(["mean"]))
