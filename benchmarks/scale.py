"""Time and memory as one file is oversampled, and thinned so that no cell is a copy.

Each store takes up to 4 kB a cell, and is removed after its runs.
"""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from measure import DASKCLUST, WORK, accuracy, column, measure, remove, show, warm

SIZES = [1_000_000, 10_000_000]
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
    row = {"cells": cells, "run": name, **asdict(cost), **scores, **json.loads(trace.read_text())}
    print(row, flush=True)
    return row


def run_the_rest(cells: int) -> None:
    (names := WORK / "names.csv").write_text("cluster,name\n0,first\n")
    for command, output in (
        (("label", "--names", names), "named.zarr"),
        (("export",), "cells.csv"),
        (("umap",), "map.zarr"),
    ):
        cost = measure(
            *DASKCLUST,
            command[0],
            WORK / "scaled.zarr",
            *command[1:],
            "-o",
            WORK / output,
            "--quiet",
        )
        print(cells, command[0], cost, flush=True)
        remove(WORK / output)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help='an input with obs["label"]')
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    arguments = parser.parse_args()
    rows, store = [], WORK / "oversampled.zarr"
    for cells in arguments.sizes:
        made = measure(
            *DASKCLUST,
            "oversample",
            arguments.file,
            "--cells",
            cells,
            "--thin",
            0.9,
            "-o",
            store,
            "--overwrite",
            "--quiet",
        )
        print(f"oversample to {cells:,}: {made}", flush=True)
        rows.append(run(store, cells, "2 workers", "--workers", 2))
        shutil.rmtree(store)
        run_the_rest(cells)
    show(rows)
