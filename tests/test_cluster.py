import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score
from support import ari, labelled, real, refusal, succeeds

import daskclust as dc

METHODS = ["atlas", "sharp", "scec"]


def is_nested(fine, coarse):
    return pd.Series(coarse).groupby(fine, observed=True).nunique().max() == 1


def test_it_finds_the_simulated_types(clustered, atlas):
    assert ari(clustered.labels, atlas.obs["cell_type"]) > 0.99
    assert list(clustered.labels.categories) == list("012345")
    assert (np.diff(np.bincount(clustered.labels.codes)) <= 0).all()
    obs = clustered.obs
    assert is_nested(obs["cluster_fine"], obs["cluster"])
    assert is_nested(obs["cluster"], obs["cluster_coarse"])
    assert obs["cluster_coarse"].nunique() < 6 < obs["cluster_fine"].nunique()


def test_pbmc3k_with_no_options():
    succeeds("cluster", real("labelled/pbmc3k.h5ad"), "-o", "out.zarr")
    assert ari(ad.read_zarr("out.zarr").obs["cluster"], labelled("pbmc3k").obs["label"]) >= 0.6


@pytest.mark.parametrize("cells", [300, 6000])
def test_one_population_is_one_cluster(cells):
    assert len(dc.cluster(dc.simulate(cells, genes=1000, types=1)).labels.categories) == 1


def test_ten_times_the_cells_give_the_same_clusters():
    many = dc.simulate(12_000, genes=800, types=6)
    for adata in many, many[::10].copy():
        result = dc.cluster(adata)
        assert len(result.labels.categories) == 6
        assert ari(result.labels, adata.obs["cell_type"]) > 0.99


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [1, 4, 60])
def test_k_is_exact(small, method, k):
    assert len(set(dc.cluster(small, method=method, k=k).labels)) == k


def test_cutting_a_result_needs_no_matrix_and_equals_a_fresh_run(atlas, tmp_path):
    atlas.write_h5ad("in.h5ad")
    succeeds("cluster", "in.h5ad", "-o", "r.zarr")
    fresh = dc.cluster("in.h5ad", k=9).obs
    (tmp_path / "in.h5ad").unlink()
    succeeds("cut", "r.zarr", "-k", 9, "-o", "nine.h5ad")
    pd.testing.assert_frame_equal(dc.read_result("nine.h5ad").obs, fresh)
    stored = dc.read_result("r.zarr")
    assert [len(stored.cut(resolution=r).labels.categories) for r in (0.5, 1, 2)] == [3, 6, 12]


def test_subclustering_one_lineage(atlas_path, atlas, clustered):
    clustered.write("r.zarr")
    succeeds(
        "cluster", atlas_path, "--result", "r.zarr", "--where", "cluster=0,1", "-o", "sub.zarr"
    )
    obs, chosen = ad.read_zarr("sub.zarr").obs, clustered.labels.isin(["0", "1"])
    assert (obs["excluded"][~chosen] == "not selected").all()
    assert obs["cluster"].notna().tolist() == chosen.tolist()
    assert (
        obs["cluster"][chosen].to_numpy() == np.asarray(dc.cluster(atlas[chosen].copy()).labels)
    ).all()


def test_confidence_is_low_for_cells_between_types(atlas):
    first, second = (
        atlas.X[(atlas.obs["cell_type"] == f"type {n}").to_numpy()][:8] for n in (0, 3)
    )
    result = dc.cluster(ad.AnnData(sparse.vstack([atlas.X, first + second], "csr")))
    assert result.confidence.min() >= 0 and result.confidence.max() <= 1
    assert roc_auc_score(np.arange(2408) < 2400, result.confidence) > 0.85  # seven of eight


# With batches of 30 cells, most seeds leave one donor's cells of one type apart.
@pytest.mark.parametrize(("batches", "least"), [(4, 0.9), (1000, 0.8)])
@pytest.mark.slow
def test_batches_are_corrected(batches, least):
    cells = max(4000, 30 * batches)
    adata = dc.simulate(cells, genes=400, types=6, donor_effect=1)
    adata.obs["batch"] = np.arange(cells) // 30 if batches > 4 else adata.obs["donor"]
    assert ari(dc.cluster(adata).labels, adata.obs["cell_type"]) < 0.7
    assert ari(dc.cluster(adata, batch="batch").labels, adata.obs["cell_type"]) > least


def test_a_type_in_one_batch_stays_separate():
    adata = dc.simulate(5000, genes=800, types=6, donor_effect=0.6)
    adata = adata[(adata.obs["cell_type"] != "type 2") | (adata.obs["donor"] == "donor 0")].copy()
    labels, own = dc.cluster(adata, batch="donor").labels, adata.obs["cell_type"] == "type 2"
    assert ari(labels == pd.Series(labels[own]).mode()[0], own) > 0.95


@pytest.mark.parametrize("width", [2, 10])
@pytest.mark.parametrize("x", ["counts", "scaled", "none"])
def test_the_users_own_embedding(small, width, x):
    rng, groups = np.random.default_rng(0), np.arange(150) % 3
    small.obsm["X_scvi"] = 30 * groups[:, None] * rng.normal(size=width) + rng.normal(
        size=(150, width)
    )
    small.X = {"counts": small.X, "scaled": small.X.toarray() - 1, "none": None}[x]
    small.write_h5ad("in.h5ad")
    assert ari(dc.cluster("in.h5ad", use_rep="X_scvi", output="r.zarr").labels, groups) == 1


def test_exact_copies_form_no_clusters_of_their_own():
    dc.oversample(dc.simulate(150, genes=600, types=3), "big.zarr", cells=9000)
    result = dc.cluster("big.zarr")
    assert len(result.labels.categories) == 3
    assert ari(result.labels, dc.open("big.zarr").obs["cell_type"]) > 0.9


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [[0], [0, 0], [0] * 60])
def test_one_cell_and_identical_cells_are_one_cluster(small, method, rows):
    result = dc.cluster(ad.AnnData(small.X[rows]), method=method, output="r.h5ad")
    assert list(result.labels) == ["0"] * len(rows)
    assert np.isfinite(result.confidence).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(2, 120), (5, 120), (150, 1), (150, 3)])
def test_tiny_inputs_get_labels(small, method, shape):
    result = dc.cluster(ad.AnnData(small.X[: shape[0], : shape[1]].toarray() + 1), method=method)
    assert result.labels.notna().all()
    assert np.isfinite(result.embedding()).all() and np.isfinite(result.confidence).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-k", 5000], "only 2,400"),
        (["-k", 0], "at least 1"),
        (["-k", 3, "--resolution", 2], "not both"),
        (["--resolution", "nan"], "above 0"),
        (["--batch", "Donors"], "Did you mean 'donor'"),
        (["--where", "donor=donor 9"], "no value 'donor 9'"),
        (["--where", "donor"], "KEY=VALUE"),
        (["--use-rep", "X_pca"], "no obsm entry"),
        (["--layer", "counts"], "no layer 'counts'"),
        (["--impute"], "does not apply to --method atlas"),
        (["--method", "sharp", "--batch", "donor"], "does not apply"),
        (["--method", "leiden"], "not one of"),
        (["--memory", "100MB"], "budget is 0.10 GB"),
        (["--memory", "lots"], "like 4GB"),
        (["--min-genes", 10**6], "too few genes"),
        (["--max-mito", 20], "0.2 for 20%"),
    ],
)
def test_bad_options_name_the_cause_and_leave_nothing(atlas_path, tmp_path, options, cause):
    assert cause in refusal("cluster", atlas_path, "-o", "r.zarr", *options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scale,wild", [(1, 1000), (1e-8, 0), (1e8, 0)])
def test_an_embedding_of_any_scale_or_with_a_wild_row(scale, wild):
    rng, types = np.random.default_rng(0), np.arange(1200) % 4
    rows = scale * (2 * rng.normal(size=(4, 20))[types] + rng.normal(size=(1200, 20)))
    rows[0] += wild
    adata = ad.AnnData(shape=(1200, 0), obsm={"X": rows, "thin": rows[:, :1], "huge": 1e30 * rows})
    assert ari(dc.cluster(adata, use_rep="X").labels, types) > 0.99
    for key, advice in ("thin", "at least two"), ("huge", "Rescale"):
        with pytest.raises(dc.InputError, match=advice):
            dc.cluster(adata, use_rep=key)
