import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from support import dense, labelled, refusal, succeeds

import daskclust as dc


def shares(adata):
    counts = dense(adata.X).astype(float)
    return counts / counts.sum(axis=1, keepdims=True)


def test_statistics_match_scikit_learn_and_scipy(atlas):
    table, x = dc.markers(atlas, groupby="cell_type"), shares(atlas)
    inter = dc.heterogeneity(atlas, groupby="cell_type")["inter_cluster"]
    for name, rows in table.groupby("cluster", observed=True):
        assert rows["auroc"].is_monotonic_decreasing
        rows, inside = (
            rows.set_index("gene").loc[atlas.var_names],
            (atlas.obs["cell_type"] == name).to_numpy(),
        )
        expected = [roc_auc_score(inside, gene) for gene in x.T[:60]]
        np.testing.assert_allclose(rows["auroc"][:60], expected, atol=0.002)
        test = stats.mannwhitneyu(x[inside], x[~inside], use_continuity=False)
        np.testing.assert_allclose(
            np.log(rows["p_value"] + 1e-200), np.log(test.pvalue + 1e-200), rtol=0.02, atol=0.06
        )
        np.testing.assert_allclose(rows["q_value"], stats.false_discovery_control(rows["p_value"]))
        np.testing.assert_allclose(rows["fraction_in"], (x[inside] > 0).mean(axis=0))
        np.testing.assert_allclose(rows["fraction_out"], (x[~inside] > 0).mean(axis=0))
        ratio = (x[inside].mean(axis=0) + 1e-6) / (x[~inside].mean(axis=0) + 1e-6)
        np.testing.assert_allclose(rows["log2_fold_change"], np.log2(ratio), atol=1e-5)
        np.testing.assert_allclose(rows["inter_cluster"], inter, atol=1e-10)


def test_thousands_of_groups_are_compared_in_parts_with_the_same_result(atlas, monkeypatch):
    def table():
        return dc.markers(atlas, groupby="cell_type").set_index(["cluster", "gene"]).sort_index()

    whole = table()
    monkeypatch.setattr("daskclust.analyses.markers.passes.BAND_VALUES", 2 * 600)
    monkeypatch.setattr("daskclust.analyses.markers.ranks.VALUES_AT_ONCE", 1000)
    pd.testing.assert_frame_equal(table(), whole, check_dtype=False, rtol=0.01, atol=1e-5)


def test_the_error_of_auroc_is_within_its_stated_bound():
    rng = np.random.default_rng(0)
    counts, inside = rng.poisson(np.geomspace(0.5, 3000, 25), (80, 25)), np.arange(80) < 30
    adata = ad.AnnData(counts)
    found = dc.markers(adata, groupby=inside).query("cluster == 'True'").set_index("gene")["auroc"]
    for gene, x in enumerate(shares(adata).T):
        low, high = np.minimum.outer(x[inside], x[~inside]), np.maximum.outer(x[inside], x[~inside])
        bound = ((low < high) & (high < 1.032 * low)).mean() / 2
        assert abs(found[str(gene)] - roc_auc_score(inside, x)) <= bound + 1e-12


def test_top_markers_agree_with_scanpy(atlas):
    import scanpy as sc

    ours = dc.markers(atlas, groupby="cell_type", top=10)
    sc.pp.normalize_total(atlas)
    sc.pp.log1p(atlas)
    sc.tl.rank_genes_groups(atlas, "cell_type", method="wilcoxon", n_genes=11)
    for name, rows in ours.groupby("cluster", observed=True):
        assert set(rows["gene"]) <= set(atlas.uns["rank_genes_groups"]["names"][name])


def test_sharps_rule_wants_twice_the_next_cluster():
    rates, groups = np.full((3, 40), 5.0), np.arange(300) % 3
    rates[0, 0] = rates[1, 1] = rates[2, 2] = 25
    rates[:2, 3] = 25, 20
    table = dc.markers(ad.AnnData(np.random.default_rng(0).poisson(rates[groups])), groupby=groups)
    assert table[table["is_marker"]][["cluster", "gene"]].values.tolist() == [
        ["0", "0"],
        ["1", "1"],
        ["2", "2"],
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "baron_human1",
            {"alpha": {"GCG"}, "beta": {"INS"}, "delta": {"SST"}, "acinar": {"PRSS1"}},
        ),
        ("pbmc3k", {"B": {"MS4A1", "CD79A"}}),
    ],
)
def test_known_markers(name, expected):
    table = dc.markers(labelled(name), groupby="label", top=10)
    for cell_type, genes in expected.items():
        assert genes <= set(table["gene"][table["cluster"] == cell_type])


def test_the_command_shows_symbols_and_takes_a_result(atlas, clustered):
    atlas.var["feature_name"] = atlas.var_names.str.upper()
    atlas.write_h5ad("in.h5ad")
    clustered.write("r.zarr")
    assert "add --result" in refusal("markers", "in.h5ad", "--groupby", "cluster", "-o", "m.csv")
    succeeds("markers", "in.h5ad", "--result", "r.zarr", "--groupby", "cluster", "-o", "m.csv")
    table = pd.read_csv("m.csv")
    assert len(table) == 6 * 600
    assert (table["gene"] == table["gene_id"].str.upper()).all()


def test_cells_without_a_label_are_left_out(small):
    labels = small.obs["cell_type"].where(np.arange(150) >= 30)
    pd.testing.assert_frame_equal(
        dc.markers(small, groupby=labels), dc.markers(small[30:].copy(), groupby="cell_type")
    )


def test_pseudobulk_sums_each_combination(atlas, atlas_path, clustered):
    clustered.write("r.zarr")
    succeeds(
        "pseudobulk",
        atlas_path,
        "--result",
        "r.zarr",
        "--groupby",
        "cluster",
        "donor",
        "-o",
        "bulk.h5ad",
    )
    bulk = ad.read_h5ad("bulk.h5ad")
    grouped = atlas.to_df().groupby([clustered.labels, atlas.obs["donor"]], observed=True)
    assert list(zip(bulk.obs["cluster"], bulk.obs["donor"])) == list(grouped.size().index)
    np.testing.assert_array_equal(dense(bulk.X), grouped.sum())
    np.testing.assert_array_equal(bulk.obs["n_cells"], grouped.size())


def test_a_table_too_long_for_every_gene_has_each_groups_best(atlas, monkeypatch):
    whole = dc.markers(atlas, groupby="cell_type")
    monkeypatch.setattr("daskclust.api.markers.MOST_ROWS", 2 * atlas.n_vars)
    best = whole.groupby("cluster").head(100)
    assert list(dc.markers(atlas, groupby="cell_type")["gene"]) == list(best["gene"])
    one = dc.markers(atlas, groupby="cell_type", group="type 1")
    assert list(one["q_value"]) == list(whole.query("cluster == 'type 1'")["q_value"])
