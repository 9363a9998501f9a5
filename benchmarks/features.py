"""Time every command on inputs of many shapes, beside scanpy's equivalent or one read.

With --file, on that input (it needs obs["label"] and obs["batch"]) in place of simulated ones.
"""

import argparse
import gzip
import sys
from pathlib import Path

import numpy as np
from measure import DASKCLUST, WORK, measure, peer, show, warm
from scipy import io

import daskclust as dc

SHAPES = {
    "500 cells": {"cells": 500, "genes": 15_000},
    "200 nonzeros": {"cells": 20_000, "genes": 2000, "depth": 260},
    "8,000 nonzeros": {"cells": 10_000, "genes": 20_000, "depth": 22_000},
    "60,000 genes": {"cells": 10_000, "genes": 60_000},
    "3 types": {"cells": 20_000, "genes": 5000, "types": 3},
    "300 types": {"cells": 50_000, "genes": 5000, "types": 300},
}
LAYOUTS = ("dense", "CSC", "gzip", "200 folders")
COMMANDS = {
    "cluster": ("cluster -o r.zarr", "scanpy"),
    "genes": ("genes -o g.csv", "scanpy_genes"),
    "markers": ("markers --groupby label -o m.csv", "scanpy_markers"),
    "pseudobulk": ("pseudobulk --groupby label -o p.h5ad", "scanpy_pseudobulk"),
    "batch": ("cluster --batch batch -o b.zarr", None),
    "sharp": ("cluster --method sharp -o s.zarr", None),
    "scec": ("cluster --method scec -o e.zarr", None),
    "scec impute": ("cluster --method scec --impute -o e.zarr", None),
    "permutations": ("genes --groupby label --permutations 1000 -o g.csv", None),
    "map": ("map --reference INPUT --labels label -o q.zarr", None),
    "convert": ("convert -o c.zarr", None),
    "report": ("report --result r.zarr -o report.html", None),
    "info": ("info", None),
}
IN_MEMORY = (
    "import sys, anndata, daskclust; daskclust.cluster(anndata.read_h5ad(sys.argv[1]), quiet=True)"
)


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
    path = WORK / "inputs" / (name.replace(" ", "_") + ("" if "folders" in name else ".h5ad"))
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        adata = dc.simulate(
            **{"types": 15, **SHAPES.get(name, {"cells": 20_000, "genes": 15_000})}, seed=7
        )
        adata.obs.columns = ["label", "batch"]
        adata.X = (
            adata.X.toarray()
            if name == "dense"
            else adata.X.asformat("csc" if name == "CSC" else "csr")
        )
        if "folders" in name:
            write_folders(adata, path)
        else:
            adata.write_h5ad(path, compression="gzip" if name == "gzip" else None)
    return path


def time_command(path: Path, command: str, peers: bool) -> dict[str, object]:
    line, recipe = COMMANDS[command]
    name, *words = (path if w == "INPUT" else WORK / w if "." in w else w for w in line.split())
    warm(path)
    samples = path.is_dir() and path.suffix != ".zarr"
    cost = measure(
        *DASKCLUST,
        name,
        f"{path}/*" if samples else path,
        *words,
        "--quiet",
        *["--overwrite"] * bool(words),
    )
    row = {
        "command": command,
        "seconds": cost.seconds,
        "cpu": cost.cpu_seconds,
        "peak_gb": cost.peak_gb,
    }
    if peers and recipe:
        row["scanpy"] = measure(*peer("scanpy"), recipe, path, WORK / "labels.npy").seconds
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file", type=Path)
    parser.add_argument("--inputs", nargs="+", default=[*SHAPES, *LAYOUTS])
    parser.add_argument("--commands", nargs="+", default=list(COMMANDS), choices=COMMANDS)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--illico", action="store_true", help="also time illico's Wilcoxon test")
    arguments = parser.parse_args()
    for path in [arguments.file] if arguments.file else map(make, arguments.inputs):
        commands = arguments.commands
        if path.suffix == "":  # folders have no labels
            commands = [c for c in commands if "label" not in COMMANDS[c][0] and c != "batch"]
        rows = [time_command(path, command, not arguments.no_peers) for command in commands]
        if path.suffix == ".h5ad" and "cluster" in commands:
            rows.append(
                {
                    "command": "read, then cluster in Python",
                    "seconds": measure(sys.executable, "-c", IN_MEMORY, path).seconds,
                }
            )
        if arguments.illico:
            cost = measure(*peer("illico"), "illico_markers", path, WORK / "labels.npy")
            rows.append({"command": "illico", "seconds": cost.seconds, "peak_gb": cost.peak_gb})
        print(path.name)
        show(rows)
