import shutil

import anndata as ad
import numpy as np
import pytest
from hypothesis import settings

import daskclust as dc

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def _atlas():
    return dc.simulate(2400, genes=600, types=6, seed=1)


@pytest.fixture
def atlas(_atlas):
    """Six types, in three blocks of cells."""
    return _atlas.copy()


@pytest.fixture(scope="session")
def atlas_path(_atlas, tmp_path_factory):
    path = tmp_path_factory.mktemp("atlas") / "atlas.h5ad"
    _atlas.write_h5ad(path)
    return path


@pytest.fixture(scope="session")
def clustered(atlas_path):
    return dc.cluster(atlas_path, quiet=True)


@pytest.fixture
def small():
    return dc.simulate(150, genes=120, types=3, seed=2)


@pytest.fixture(scope="session")
def client():
    """Two worker processes, which no call uses unless it is given them."""
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def _study(_atlas, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "in").mkdir()
    cells = _atlas[np.random.default_rng(0).permutation(2400)].copy()
    cells.obs = cells.obs.rename(columns={"cell_type": "truth"})
    for number, name in enumerate(["in/a", "in/b", "later"]):
        sample = cells[800 * number : 800 * (number + 1)].copy()
        sample.obs_names = [f"AAAC{n}" for n in range(800)]
        sample.write_h5ad(folder / f"{name}.h5ad")
    dc.cluster(folder / "in/*.h5ad", batch="source", output=folder / "r.zarr", quiet=True)
    return folder


@pytest.fixture
def study(_study, tmp_path):
    """Here: in/a.h5ad, in/b.h5ad and later.h5ad, which share barcodes, and r.zarr of the first two.
    Returns that result's obs."""
    shutil.copytree(_study, tmp_path, dirs_exist_ok=True)
    return ad.read_zarr("r.zarr").obs


@pytest.fixture
def small_maps(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.layouts.passes.TSNE_CELLS", 300)
    monkeypatch.setattr("daskclust.analyses.layouts.passes.UMAP_CELLS", 300)
