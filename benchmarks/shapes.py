"""Simulated inputs of many shapes and layouts, on which no method was tuned."""

import gzip
from pathlib import Path

import numpy as np
from measure import WORK
from scipy import io

import daskclust as dc

USUAL = {"cells": 20_000, "genes": 15_000, "types": 15}
SHALLOW = {"genes": 2000, "depth": 260}
SHAPES = {
    "500 cells": {"cells": 500},
    "200 nonzeros": SHALLOW,
    "8,000 nonzeros": {"cells": 10_000, "genes": 20_000, "depth": 22_000},
    "60,000 genes": {"cells": 10_000, "genes": 60_000},
    "3 types": {"genes": 5000, "types": 3},
    "300 types": {"cells": 50_000, "genes": 5000, "types": 300},
    "dense": {},
    "CSC": {},
    "gzip": {},
    "200 folders": {},
    "100,000 cells": {"cells": 100_000, **SHALLOW},
    "1,000,000 cells": {"cells": 1_000_000, **SHALLOW},
}


def write_folders(adata, folder: Path) -> None:
    features = "".join(f"{name}\t{name}\tGene Expression\n" for name in adata.var_names)
    for number, rows in enumerate(np.array_split(np.arange(adata.n_obs), 200)):
        sample = folder / f"sample{number:03}"
        sample.mkdir(parents=True)
        with gzip.open(sample / "matrix.mtx.gz", "wb", compresslevel=1) as file:
            io.mmwrite(file, adata.X[rows].T.astype(int))
        (sample / "features.tsv.gz").write_bytes(gzip.compress(features.encode(), 1))
        (sample / "barcodes.tsv.gz").write_bytes(
            gzip.compress("\n".join(adata.obs_names[rows]).encode())
        )


def make(name: str) -> Path:
    """With obs["label"], obs["batch"] and obsm["X_given"], except for the folders."""
    stem = name.replace(" ", "_").replace(",", "")
    path = WORK / "inputs" / (stem if "folders" in name else f"{stem}.h5ad")
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    adata = dc.simulate(**USUAL | SHAPES[name], seed=7)
    if "folders" in name:
        write_folders(adata, path)
        return path
    adata.obs.columns = ["label", "batch"]
    adata.obsm["X_given"] = dc.cluster(adata, quiet=True).embedding()
    adata.X = (
        adata.X.toarray() if name == "dense" else adata.X.tocsc() if name == "CSC" else adata.X
    )
    adata.write_h5ad(path, compression="gzip" if name == "gzip" else None)
    return path
