"""Time and memory as one file is oversampled to more and more cells, with a plot.

Each store is converted counts, about 4 kB a cell, and is removed after its runs.
"""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from measure import DASKCLUST, WORK, accuracy, column, measure, show, warm

SIZES = [10_000, 100_000, 1_000_000, 10_000_000]
CACHED_CELLS = 2_000_000  # larger stores are left to come from the disk


def start_cluster(stack: ExitStack, workers: int) -> Path:
    file, dask = WORK / "scheduler.json", [sys.executable, "-m", "dask"]
    file.unlink(missing_ok=True)
    common = ["--scheduler-file", file, "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    worker = [*dask, "worker", *common, "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
    for command in [[*dask, "scheduler", "--port", "0", *common], *[worker] * workers]:
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(process.terminate)
    return file


def run(store: Path, cells: int, name: str, *options: object) -> dict[str, object]:
    result, trace = WORK / "scaled.zarr", WORK / "trace.json"
    if cells <= CACHED_CELLS:
        warm(store)
    traced = sys.executable, Path(__file__).with_name("traced.py"), trace
    cost = measure(*traced, "cluster", store, "-o", result, "--overwrite", "--quiet", *options)
    scores = accuracy(column(store, "label"), column(result, "cluster"))
    shutil.rmtree(result)
    row = {"cells": cells, "run": name, **asdict(cost), **scores, **json.loads(trace.read_text())}
    print(row, flush=True)
    return row


def plot(table: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, name, label in zip(
        figure.subplots(1, 2), ("seconds", "peak_gb"), ("seconds", "peak GB")
    ):
        axes.plot(table["cells"], table[name], "o-")
        axes.set(xscale="log", xlabel="cells", ylabel=label)
    figure.axes[0].set_yscale("log")
    figure.axes[1].set_ylim(0)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help='an input with obs["label"]')
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--plot", type=Path, default=WORK / "scale.png")
    arguments = parser.parse_args()
    rows, store = [], WORK / "oversampled.zarr"
    for cells in arguments.sizes:
        made = measure(
            *DASKCLUST,
            "oversample",
            arguments.file,
            "--cells",
            cells,
            "-o",
            store,
            "--overwrite",
            "--quiet",
        )
        print(f"oversample to {cells:,}: {made}", flush=True)
        rows.append(run(store, cells, "local", "--memory", "4GB"))
        if cells == 1_000_000:
            rows.append(run(store, cells, "1 worker", "--workers", 1))
        if cells == max(arguments.sizes):
            with ExitStack() as stack:
                rows.append(run(store, cells, "scheduler", "--scheduler", start_cluster(stack, 2)))
        shutil.rmtree(store)
    show(rows)
    plot(pd.DataFrame(rows).query("run == 'local'"), arguments.plot)
