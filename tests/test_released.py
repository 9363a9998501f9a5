"""What release 0.1.0 wrote opens whole, and the examples in its manual still run."""

import zipfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import dense, run_examples, succeeds

import daskclust as dc

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def stored():
    """Made from dc.simulate(120, genes=80, types=3, seed=5)."""
    zipfile.ZipFile(RELEASED / "format-1.zip").extractall()
    return ad.read_zarr("counts.zarr")


@pytest.mark.parametrize("name", ["clusters.zarr", "scec.h5ad", "mapped.h5ad"])
def test_results_open_whole_and_are_written_again(stored, name):
    plain = ad.read_zarr(name) if name.endswith("zarr") else ad.read_h5ad(name)
    assert plain.uns["daskclust"]["format_version"] == 1
    dc.read_result(name).write("again.zarr")
    for result in dc.read_result(name), dc.read_result("again.zarr"):
        pd.testing.assert_frame_equal(
            result.obs[list(plain.obs)].astype(str),
            plain.obs.astype(str),
            check_names=False,
            check_index_type=False,
        )
        for key in plain.obsm:
            np.testing.assert_array_equal(result.embedding(key), plain.obsm[key])
        assert result.uns["parameters"] == plain.uns["daskclust"]["parameters"]
        assert result.summary()["cells"].sum() == result.labels.notna().sum()
    succeeds("info", name)
    succeeds("report", "counts.zarr", "--result", name, "-o", "report.html")


def test_a_result_is_cut_named_and_replaced(stored):
    old = dc.read_result("clusters.zarr")
    assert list(old.cut().labels) == list(old.labels)
    assert len(old.cut(k=5).labels.categories) == 5
    assert (dc.label(old, names={"0": "T"}).obs["cell_type"] == "T").sum() == (
        old.labels == "0"
    ).sum()
    succeeds("cluster", "counts.zarr", "-o", "clusters.zarr", "--overwrite")


def test_a_converted_store_opens_whole(stored):
    opened = dc.open("counts.zarr")
    np.testing.assert_array_equal(opened.X.compute().toarray(), dense(stored.X))
    assert list(opened.obs["cell_type"]) == list(stored.obs["cell_type"])
    dc.convert("counts.zarr", "new.zarr")
    np.testing.assert_array_equal(ad.read_zarr("new.zarr").obsm["X_pca"], stored.obsm["X_pca"])


@pytest.mark.parametrize("method", ["atlas", "scec"])
def test_a_saved_reference_labels_cells(stored, method):
    mapped = dc.map_to_reference("counts.zarr", reference="reference.npz", method=method)
    assert (np.asarray(mapped.labels) == np.asarray(stored.obs["cell_type"])).mean() > 0.95


@pytest.mark.parametrize("page", ["readme", "tutorial", "reference"])
def test_the_released_examples_run(page, monkeypatch):
    monkeypatch.setattr("daskclust.analyses.layouts.passes.TSNE_CELLS", 300)
    atlas = dc.simulate(2400, genes=600, types=9)
    for name, rows in (
        ("atlas", slice(None)),
        ("kang_ctrl", slice(1200)),
        ("kang_stim", slice(1200, None)),
    ):
        atlas[rows].write_h5ad(f"{name}.h5ad")
    assert run_examples(RELEASED / f"docs/{page}.md") > 0
