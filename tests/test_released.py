"""What earlier releases wrote opens whole, and the examples in their manuals still run."""

import os
import zipfile
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from support import dense, refused, run_examples, succeeds, texts
from support import stored as by_anndata

import daskclust as dc

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_maps")]
RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def stored():
    """Made from dc.simulate(120, genes=80, types=3, seed=5)."""
    zipfile.ZipFile(RELEASED / "format-1.zip").extractall()
    return ad.read_zarr("counts.zarr")


@pytest.fixture
def second():
    """By release 0.2.0, from dc.simulate(420, genes=100, types=4, seed=5) in three files. a and b
    were clustered and named, their T cells divided, and c mapped to that. recut.h5ad was cut after
    naming. The inputs are not where the results say."""
    zipfile.ZipFile(RELEASED / "format-2.zip").extractall()
    return by_anndata("named.zarr").obs


def assert_opens_whole(name, version):
    plain = by_anndata(name)
    assert plain.uns["daskclust"]["format_version"] == version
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
        assert result.summary()["cells"].sum() == plain.obs["excluded"].isna().sum()
        assert plain.uns["daskclust"].keys() - result.uns.keys() <= {"stamp"}
        assert result.history == dc.read_result(name).history
    succeeds("info", name)


@pytest.mark.parametrize("name", ["clusters.zarr", "scec.h5ad", "mapped.h5ad"])
def test_results_open_whole_and_are_written_again(stored, name):
    assert_opens_whole(name, 1)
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


@pytest.mark.parametrize(
    "page", ["0.1/readme", "0.1/tutorial", "0.1/reference", "0.2/readme", "0.2/reference"]
)
def test_the_released_examples_run(page):
    atlas = dc.simulate(2400, genes=600, types=9)
    for name, rows in (
        ("atlas", slice(None)),
        ("kang_ctrl", slice(1200)),
        ("kang_stim", slice(1200, None)),
    ):
        atlas[rows].write_h5ad(f"{name}.h5ad")
    assert run_examples(RELEASED / f"docs/{page}.md") > 0


def test_a_result_of_format_1_is_split_and_dropped_from(stored):
    old = dc.read_result("clusters.zarr")
    result = dc.label(dc.split("counts.zarr", result=old, where="cluster=0", k=2), drop="1")
    kept = ~old.labels.isin(["0", "1"])
    assert texts(result.labels[kept]) == texts(old.labels[kept])
    assert len(set(result.labels[old.labels == "0"])) == 2
    assert [step.command for step in result.history] == ["cluster", "tsne", "split", "label"]


@pytest.mark.parametrize(
    "name",
    ["qc.zarr", "clusters.zarr", "t.h5ad", "named.zarr", "recut.h5ad", "mapped.h5ad", "atlas.zarr"],
)
def test_results_of_format_2_open_whole(second, name):
    assert_opens_whole(name, 2)


def test_format_2_tells_its_history_and_finds_its_inputs(second):
    said = succeeds("info", "named.zarr")
    for fact in "1. qc", "2. cluster", "4. label", "k = 4", "gene1,gene2", "5 cell types":
        assert fact in said
    assert "no longer at" in refused("markers named.zarr -o m.csv")
    theirs = by_anndata("named.zarr")
    theirs.uns["daskclust"]["inputs"] = [os.path.abspath(f"{x}.h5ad") for x in "ab"]
    theirs.write_h5ad("here.h5ad")
    assert (
        dc.pseudobulk("here.h5ad").obs["n_cells"].to_dict()
        == second["cell_type"].value_counts().to_dict()
    )
    split = dc.split("here.h5ad", where="cluster=1", k=2)
    assert texts(split.obs["cell_type"]) == texts(second["cell_type"])


def test_names_of_format_2_are_applied_and_carried_on(second):
    first = [{"0": "T", "1": "B"}.get(x, x) for x in second["cluster"]]
    assert texts(dc.label("clusters.zarr", names="names.csv").obs["cell_type"]) == first
    again = dc.label(dc.label("named.zarr", names={"2": "NK"}), names="names.csv")
    assert texts(again.obs["cell_type"]) == [{"2": "NK"}.get(x, x) for x in second["cell_type"]]
    spliced = dc.label("clusters.zarr", names="names.csv", sub="T=t.h5ad")
    assert texts(spliced.obs["cell_type"]) == texts(second["cell_type"])
    with pytest.raises(dc.InputError, match="subdivided"):
        dc.label("named.zarr", names={"0": "T"})
    recut = dc.label("recut.h5ad", names={"2": "X"}).obs
    assert list(recut["cell_type"] == "X") == list(recut["cluster"] == "2")
    assert set(recut["cell_type"]) - {"T", "B", "X"} <= set(recut["cluster"])
    assert (dc.label("atlas.zarr", names={"B": "Z"}).obs["cell_type"] == "Z").sum() == 84


def test_a_reference_and_a_mapped_sample_of_format_2(second):
    mapped = dc.map_to_reference("c.h5ad", reference="reference.npz")
    # T.0 and T.1 are halves that were forced apart, so their border is any method's to draw.
    now, then = mapped.labels, by_anndata("mapped.h5ad").obs["mapped_label"]
    assert [x.partition(".")[0] for x in now] == [x.partition(".")[0] for x in then]
    assert np.mean(np.array(texts(now)) == texts(then)) > 0.8
    swapped = dc.label("named.zarr", names={"B": "T.0", "T.0": "B"})
    for sample, labels in (mapped, now), ("mapped.h5ad", then):
        dc.convert(
            ["a.h5ad", "b.h5ad", "c.h5ad"],
            "both.h5ad",
            result=["named.zarr", sample],
            overwrite=True,
        )
        both = by_anndata("both.h5ad")
        assert texts(both.obs["cell_type"]) == texts([*second["cell_type"], *labels])
        assert "X_daskclust" in both.obsm
        with pytest.raises(dc.InputError, match="renamed"):
            dc.proportions(["a.h5ad", "b.h5ad", "c.h5ad"], result=[swapped, sample])


@pytest.mark.parametrize(
    "chunk", ["obs/cluster/codes/0", "obs/cell_type/codes/0", "obsm/X_daskclust/0.0"]
)
def test_a_lost_chunk_of_format_2_is_refused(second, chunk):
    os.remove(f"named.zarr/{chunk}")
    assert "chunk" in refused("label named.zarr --drop 1 -o n.zarr")
