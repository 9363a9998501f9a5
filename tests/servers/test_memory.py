"""Each command's plan against its measured peak, at the ends of its limits."""

import re
import time
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import csv

import daskclust as dc

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    dc.simulate(6000, genes=20_000, types=12, depth=25_000).write_h5ad(folder / "deep.h5ad")
    wide = dc.simulate(24_000, genes=6000, types=40)
    wide.obs["many"] = (np.arange(24_000) % 1000).astype(str)
    wide.write_h5ad(folder / "wide.h5ad")
    entries = wide.X.tocoo()
    lines = {"cell": wide.obs_names[entries.row], "gene": wide.var_names[entries.col]}
    csv.write_csv(pa.table(lines | {"count": entries.data}), folder / "long.csv")
    dc.cluster(wide, k=2000, output=folder / "fine.zarr")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "cluster ~/deep.h5ad --genes 20000 -o o.zarr",
        "cluster ~/deep.h5ad --method sharp -o o.zarr",
        "cluster ~/deep.h5ad --method scec -k 2000 --starts 1 --genes 200 -o o.zarr",
        "cluster ~/wide.h5ad -k 2000 --batch many -o o.zarr",
        "qc ~/deep.h5ad -o o.zarr",
        "map ~/wide.h5ad --reference ~/wide.h5ad --labels many -o o.zarr",
        "markers ~/wide.h5ad --groupby many -o o.csv",
        "pseudobulk ~/wide.h5ad --groupby many donor -o o.h5ad",
        "convert ~/deep.h5ad -o o.h5ad",
        "oversample ~/wide.h5ad --cells 100000 --thin 0.8 -o o.zarr",
        "oversample ~/deep.h5ad --cells 20000 -o o.h5ad",
        "convert ~/long.csv -o o.h5ad",
        "plot dots ~/wide.h5ad --groupby many --genes gene1,gene2 -o o.png",
        "tsne ~/fine.zarr --memberships -o o.zarr",
        "umap ~/fine.zarr -o o.zarr",
        "report ~/wide.h5ad --result ~/fine.zarr --groupby cell_type -o o.html",
    ],
)
def test_the_peak_is_within_the_plan(processes, folder, command):
    process, peak = processes.start("daskclust", *command.replace("~", str(folder)).split()), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            driver = psutil.Process(process.pid)
            peak = max(peak, sum(x.memory_info().rss for x in [driver, *driver.children()]))
        time.sleep(0.02)
    assert process.returncode == 0, process.log()
    assert peak / 1e9 <= max(map(float, re.findall(r"at most (\S+) GB", process.log()))) + 0.05
