"""Finding the counts, combining inputs, and leaving out cells."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import ari, dense, refusal, succeeds
from test_formats import write_tenx_folder, write_tenx_h5

import daskclust as dc


def normalised(adata, total=1e4):
    return sparse.csr_matrix(dense(adata.X) / dense(adata.X).sum(axis=1, keepdims=True) * total)


@pytest.mark.parametrize("where", ["raw", "counts"])
@pytest.mark.parametrize("kind", ["normalised", "logged", "scaled"])
def test_counts_are_found_behind_x(small, where, kind):
    expected = dc.cluster(small).obs
    if where == "raw":
        small.raw = small.copy()
    else:
        small.layers["counts"] = small.X.copy()
    x = normalised(small)
    small.X = {"normalised": x, "logged": x.log1p(), "scaled": dense(x) - dense(x).mean(axis=0)}[
        kind
    ]
    small = small[:, :50].copy() if where == "raw" else small
    small.write_h5ad("in.h5ad")
    assert f"from {where} (counts)" in succeeds("cluster", "in.h5ad", "-o", "r.zarr")
    assert list(dc.read_result("r.zarr").labels) == list(expected["cluster"])
    assert dc.cluster(small).obs.equals(expected)


@pytest.mark.parametrize("base", [np.e, 2, 10])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_logged_values_are_not_logged_twice(atlas, clustered, base, layout):
    counts = atlas.X.copy()
    atlas.X = (normalised(atlas).log1p() / np.log(base)).astype(np.float32).asformat(layout)
    np.testing.assert_allclose(dc.open(atlas).X.compute().sum(axis=1), 1e4, rtol=1e-4)
    assert ari(dc.cluster(atlas).labels, clustered.labels) > 0.99
    for call in dc.heterogeneity, lambda data: dc.pseudobulk(data, groupby="donor"):
        with pytest.raises(dc.InputError, match="needs counts"):
            call(atlas)
    atlas.X = (counts.log1p() / np.log(base)).asformat(layout)
    np.testing.assert_array_equal(dc.heterogeneity(atlas)["total_counts"], counts.sum(axis=0).A1)


def test_tpm_and_fractional_counts(atlas, clustered):
    lengths = np.random.default_rng(0).uniform(0.5, 2, atlas.n_vars)
    for x in (
        normalised(ad.AnnData(dense(atlas.X) / lengths), 1e6),
        atlas.X * 0.01,
        normalised(atlas, 1),
    ):
        data = ad.AnnData(x)
        assert dc.heterogeneity(data)["total_counts"].sum() == pytest.approx(
            x.sum(dtype=float), rel=1e-5
        )
        assert ari(dc.cluster(data).labels, clustered.labels) > 0.95


def test_scaled_data_alone_is_refused_and_layer_overrides(small):
    small.layers["doubled"] = small.X * 2
    assert dc.heterogeneity(small, layer="doubled")["total_counts"].sum() == 2 * small.X.sum()
    with pytest.raises(dc.InputError, match="scaled or negative.*--layer.*--use-rep"):
        dc.cluster(ad.AnnData(dense(small.X) - 1.5))


def test_several_inputs_are_one_data_set(atlas, clustered):
    for number, donor in enumerate(atlas.obs["donor"].cat.categories):
        part = atlas[atlas.obs["donor"] == donor].copy()[:, :: -1 if number else 1].copy()
        part.obs_names = [f"barcode{n}" for n in range(part.n_obs)]
        write_tenx_folder(part, f"samples/s{number}/outs/filtered_feature_bc_matrix")
    obs = dc.cluster("samples/*").obs
    assert list(obs["cluster"]) == list(clustered.labels)
    assert obs.index.is_unique and obs.index[0] == "barcode0-s0"
    assert list(obs["source"].cat.codes) == list(atlas.obs["donor"].cat.codes)
    assert ari(dc.cluster("samples/*", batch="source").labels, atlas.obs["cell_type"]) > 0.98
    assert "given twice" in refusal("info", "samples/s0", "samples/*")


def test_differing_gene_sets_create_no_clusters(atlas):
    atlas[:1200, :500].write_h5ad("a.h5ad")
    atlas[1200:, 100:].write_h5ad("b.h5ad")
    assert "400 are in all of them" in succeeds("cluster", "a.h5ad", "b.h5ad", "-o", "r.zarr")
    expected = list(dc.cluster(atlas[:, 100:500].copy()).labels)
    assert list(dc.read_result("r.zarr").labels) == expected
    dc.convert(["a.h5ad", "b.h5ad"], "both.zarr")
    assert list(dc.cluster("both.zarr").labels) == expected
    assert (
        dc.heterogeneity("both.zarr")["heterogeneity"].notna().tolist()
        == [False] * 100 + [True] * 400 + [False] * 100
    )
    atlas.var_names = "other" + atlas.var_names
    with pytest.raises(dc.InputError, match="share too few genes"):
        dc.open(["a.h5ad", atlas])


@pytest.mark.filterwarnings("ignore:.*not unique")
def test_odd_names_and_columns(small):
    small.var_names = ["twice", "twice", "基因", *small.var_names[3:]]
    small.var["feature_name"] = pd.Categorical(["MT-CO1", *small.var_names[1:]])
    small.obs_names = [f"клетка {n % 100}" for n in range(150)]
    halves = np.arange(150) % 2
    columns = {
        "number": halves,
        "real": halves / 1,
        "flag": halves > 0,
        "text": [f"ü{n}" for n in halves],
    }
    columns["nullable"] = pd.array([1, None] * 75, "Int64")
    columns["gaps"] = pd.Categorical(["x", None] * 75)
    small.obs = pd.DataFrame(columns, small.obs_names)
    small.write_h5ad("in.h5ad")
    results = [dc.cluster("in.h5ad", batch=key, output=f"{key}.zarr") for key in columns]
    for result in results:
        assert result.obs.equals(results[0].obs)
    stored = ad.read_zarr("gaps.zarr")
    assert (list(stored.obs_names), list(stored.var_names)) == (
        list(small.obs_names),
        list(small.var_names),
    )
    np.testing.assert_allclose(
        stored.obs["mito_fraction"], dense(small.X)[:, 0] / dense(small.X).sum(axis=1), 1e-6
    )
    for condition in "number=1", "real=1", "flag=True", "text=ü1":
        assert dc.cluster("in.h5ad", where=condition).labels.notna().tolist() == list(halves > 0)


@pytest.mark.parametrize("method", ["atlas", "sharp", "scec"])
def test_empty_cells_change_nothing_for_the_others(atlas, method):
    options = {
        "method": method,
        **({"block_size": 600, "projections": 3} if method == "sharp" else {}),
    }
    places = np.random.default_rng(0).integers(0, 2400, 700)
    padded = dc.cluster(ad.AnnData(np.insert(dense(atlas.X), places, 0, axis=0)), **options)
    empty = np.insert(np.zeros(2400, bool), places, True)
    assert (padded.obs["excluded"][empty] == "no counts").all()
    assert padded.labels.isna().tolist() == empty.tolist()
    plain = dc.cluster(atlas, **options)
    assert list(padded.labels[~empty]) == list(plain.labels)
    np.testing.assert_array_equal(padded.embedding()[~empty], plain.embedding())


def test_filters(small):
    small.var_names = [f"mt-{name}" if n < 10 else name for n, name in enumerate(small.var_names)]
    x = dense(small.X)
    totals, genes, mito = x.sum(axis=1), (x > 0).sum(axis=1), x[:, :10].sum(axis=1) / x.sum(axis=1)
    for option, limit, kept, reason in [
        ("min_counts", 1400, totals >= 1400, "too few counts"),
        ("min_genes", int(np.median(genes)), genes >= int(np.median(genes)), "too few genes"),
        ("max_mito", float(mito.mean()), mito <= mito.mean(), "too many mitochondrial counts"),
    ]:
        obs = dc.cluster(small, **{option: limit}).obs
        assert obs["cluster"].notna().tolist() == kept.tolist()
        assert set(obs["excluded"][~kept]) == {reason}
        np.testing.assert_array_equal(
            dc.heterogeneity(small, **{option: limit})["total_counts"], x[kept].sum(axis=0)
        )


def test_empty_droplets_do_not_become_cell_types(atlas, clustered):
    rng, soup = np.random.default_rng(0), atlas.X.sum(axis=0).A1 / atlas.X.sum(dtype=float)
    depths = np.r_[rng.lognormal(np.log(40), 0.4, 8000), rng.exponential(1, 12_000)]
    droplets = sparse.csr_matrix(rng.poisson(depths[:, None] * soup))
    write_tenx_h5(ad.AnnData(sparse.vstack([atlas.X, droplets], "csr")), "raw.h5")
    obs = dc.cluster("raw.h5").obs
    assert list(obs["cluster"][:2400]) == list(clustered.labels)
    assert set(obs["excluded"][2400:]) == {"no counts", "empty droplet"}


def test_limits_are_refused_quickly(atlas_path, monkeypatch):
    with pytest.raises(dc.InputError, match="500,000 genes"):
        dc.open(ad.AnnData(sparse.csr_matrix((2, 500_001))))
    monkeypatch.setattr("daskclust.results.keys.MOST_GROUPS", 3)
    assert "may have 3" in refusal("cluster", atlas_path, "-o", "r.zarr", "--batch", "donor")


def test_info(atlas_path):
    printed = succeeds("info", atlas_path, "--workers", 1)
    for fact in (
        "2,400 cells by 600 genes",
        "would use: X (counts)",
        "'cell_type', 'donor'",
        "1 thread",
    ):
        assert fact in printed


def test_the_best_of_several_matrices(small):
    counts, logged = small.X.copy(), normalised(small).log1p()

    def chosen(x, raw=None, var=None, **layers):
        adata = ad.AnnData(x, var=var, layers=layers)
        adata.raw = None if raw is None else ad.AnnData(raw)
        return dc.cluster(adata).uns["matrix"]

    uncentred = sparse.csr_matrix(dense(logged) / (dense(logged).std(axis=0) + 0.1))
    assert chosen(uncentred, logged, {"std": np.ones(120)}) == "raw (log-normalised values)"
    assert chosen(logged, SCT_counts=counts * 2, counts=counts) == "counts (counts)"
    assert chosen(normalised(small).rint(), counts=counts) == "counts (counts)"
    assert chosen(logged[:, :50], counts, counts=counts[:, :50]) == "raw (counts)"
    assert chosen(logged, spliced=counts) == "spliced (counts)"
    assert chosen(logged, spliced=counts[::-1]) == "X (log-normalised values)"
    for x, var, cause in [
        (uncentred, {"std": np.ones(120)}, "scaled"),
        (sparse.vstack([counts, logged], "csr"), None, "counts for some cells"),
        (counts, pd.DataFrame(index=[f"ACGTACGTACGTACGT-{n}" for n in range(120)]), "barcodes"),
    ]:
        with pytest.raises(dc.InputError, match=cause):
            chosen(x, var=var)


def test_what_needs_true_counts_refuses_normalised_values(small):
    small.X = normalised(small)
    for call in (
        lambda: dc.pseudobulk(small, groupby="donor"),
        lambda: dc.cluster(small, min_counts=5),
    ):
        with pytest.raises(dc.InputError, match="needs counts"):
            call()


def test_keys_from_python(small):
    types, donors = small.obs["cell_type"], small.obs["donor"]
    expected = dc.markers(small, groupby="cell_type")
    for key in types.sort_values(), list(types), types.to_numpy():
        pd.testing.assert_frame_equal(dc.markers(small, groupby=key), expected)
    with pytest.raises(dc.InputError, match="does not name each cell"):
        dc.markers(small, groupby=types.rename(str.upper))
    assert dc.cluster(small, where=types == "type 0").labels.notna().tolist() == list(
        types == "type 0"
    )
    assert dc.pseudobulk(small, groupby=[types.values, donors.values]).n_obs == len(
        small.obs.drop_duplicates()
    )
    combined = dc.cluster(small, batch=types.astype(str) + donors.astype(str))
    assert dc.cluster(small, batch=["cell_type", "donor"]).obs.equals(combined.obs)


def test_a_pattern_inside_a_folder_with_brackets(small):
    write_tenx_folder(small, "my data [1]/a")
    assert dc.open("my data [1]/*").shape == small.shape
