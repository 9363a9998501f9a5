import json
import re
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from support import dense, real, report_data, succeeds

import daskclust as dc


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.layouts.passes.TSNE_CELLS", 300)


@pytest.mark.parametrize("memberships", [True, False])
def test_cells_outside_the_sample_land_with_their_type(clustered, atlas, memberships):
    mapped = dc.tsne(clustered, memberships=memberships, output="map.zarr")
    points, types = ad.read_zarr("map.zarr").obsm["X_tsne"], atlas.obs["cell_type"]
    assert (
        KNeighborsClassifier().fit(points[::2], types[::2]).score(points[1::2], types[1::2]) > 0.98
    )
    assert ("memberships shaped" in dc.plots.map(mapped).axes[0].get_xlabel()) == memberships
    assert ("X_tsne" in mapped.cut(k=3).obsm) != memberships
    assert "X_tsne" not in clustered.obsm


def test_plots_show_the_data(clustered, atlas):
    mapped, markers = dc.tsne(clustered), dc.markers(atlas, groupby=clustered)
    by_gene = dc.plots.map(mapped, "gene7", data=atlas).axes[0].collections[0].get_array()
    expected = np.log1p(1e4 * dense(atlas.X)[:, 7] / dense(atlas.X).sum(axis=1))
    np.testing.assert_allclose(by_gene, np.sort(expected), rtol=1e-5)
    legend = dc.plots.map(mapped, "donor", data=atlas).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == list(
        atlas.obs["donor"].cat.categories
    )
    for plot in dc.plots.heat_map, dc.plots.dot_plot:
        assert plot(markers).axes[0].get_xticklabels()[0].get_text() == markers["gene"][0]
    leaves = dc.plots.cluster_tree(clustered).axes[0].get_yticklabels()
    assert sorted(text.get_text() for text in leaves) == list("012345")
    bars = dc.plots.batch_makeup(clustered, atlas.obs["donor"]).axes[0].patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(6)
    assert dc.plots.heterogeneity(dc.heterogeneity(atlas), 2400)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", ["one cluster", "one cell", "mapped", "no embedding"])
def test_reports_of_unusual_results(small, kind):
    small = small[:1].copy() if kind == "one cell" else small
    if "one" in kind:
        result = dc.cluster(small, k=1)
    else:
        result = dc.map_to_reference(
            small,
            reference=small,
            labels="cell_type",
            method="atlas" if kind == "mapped" else "scec",
        )
    dc.report(small, "report.html", result=result)
    content = json.loads(
        re.search('application/json">(.*?)</script>', Path("report.html").read_text("utf-8"))[1]
    )
    assert sum(group["cells"] for group in content["groups"].values()) == small.n_obs


def test_the_default_map_is_not_shaped_by_clusters(small):
    one, six = (dc.tsne(dc.cluster(small, k=k)).embedding("X_tsne") for k in (1, 6))
    assert np.corrcoef(pdist(one), pdist(six))[0, 1] > 0.99


def test_umap_keeps_types_apart_a_continuum_whole_and_draws_one_lineage(
    clustered, atlas, monkeypatch
):
    monkeypatch.setattr("daskclust.analyses.layouts.passes.UMAP_CELLS", 600)
    points, types = dc.umap(clustered).embedding("X_umap"), atlas.obs["cell_type"]
    assert (
        KNeighborsClassifier().fit(points[::2], types[::2]).score(points[1::2], types[1::2]) > 0.99
    )
    own = dc.umap(clustered, where="cluster=0,1").embedding("X_umap")
    assert (np.isfinite(own[:, 0]) == (clustered.labels.codes < 2)).all()
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 2000)
    rates = 0.05 + np.exp(-(((time[:, None] - rng.random(400)) / 0.3) ** 2))
    path = dc.umap(dc.cluster(ad.AnnData(rng.poisson(rates).astype("f4")), k=8)).embedding("X_umap")
    assert linkage(path, "single")[-1, 2] < 0.05 * np.ptp(path, axis=0).max()


@pytest.mark.parametrize(
    "words",
    [
        "map R",
        "map IN --color gene7",
        "map IN --color donor",
        "dots IN --genes gene9,gene2",
        "heatmap IN",
        "violins IN --genes gene9 --genes gene2",
        "makeup IN --sample donor",
        "qc IN --sample donor",
        "qc R",
        "tree R",
    ],
)
@pytest.mark.slow
def test_every_kind_of_plot_is_saved_with_its_text(small, words):
    small.write_h5ad("IN.h5ad")
    dc.tsne(dc.cluster(small), output="R.zarr")
    arguments = (
        words.replace("IN", "IN.h5ad --result R.zarr")
        .replace(" R", " R.zarr")
        .replace(".zarr.zarr", ".zarr")
    )
    succeeds("plot", *arguments.split(), "-o", "figure.svg")
    texts = re.findall(r">([^<>]+)</text>", Path("figure.svg").read_text("utf-8"))
    assert {"gene9", "gene7", "donor 3", "2", "all"} & {text.strip() for text in texts}


def test_chosen_genes_keep_their_order_and_dots_their_shares(small):
    axes = dc.plot("dots", small, groupby="cell_type", genes=["gene9", "GENE2", "gene30"]).axes[0]
    assert [text.get_text() for text in axes.get_xticklabels()] == ["gene9", "gene2", "gene30"]
    shares = (
        pd.DataFrame(dense(small.X)[:, [9, 2, 30]] > 0)
        .groupby(small.obs["cell_type"].values, observed=True)
        .mean()
    )
    np.testing.assert_allclose(
        axes.collections[0].get_sizes() / 90, shares.to_numpy().ravel(), atol=1e-6
    )
    with pytest.raises(dc.InputError, match="gene999"):
        dc.plot("dots", small, groupby="cell_type", genes="gene999")


def test_a_cluster_has_one_colour_in_every_figure(small):
    result = dc.tsne(dc.cluster(small))
    on_map = dc.plots.map(result, where="cluster=2").axes[0].collections[0].get_facecolors()[0]
    bars = dc.plots.sample_makeup(result, small.obs["donor"]).axes[0].patches
    np.testing.assert_allclose(on_map, bars[-1].get_facecolor())


@pytest.mark.slow
def test_the_demo():
    printed = succeeds("demo", "--cells", 3000, "--quiet")
    assert float(re.search(r"ARI (\S+)", printed)[1]) > 0.95
    assert {path.name for path in Path("daskclust-demo").iterdir()} == {
        "atlas.zarr",
        "counts.zarr",
        "markers.csv",
        "report.html",
    }


@pytest.mark.parametrize("weight", [0, -1, np.nan, np.inf])
def test_a_weight_is_a_positive_number(atlas_path, clustered, weight):
    with pytest.raises(dc.InputError, match="weight"):
        dc.tsne(clustered, weight=weight)
    with pytest.raises(dc.InputError, match="weight"):
        dc.report(atlas_path, "report.html", result=clustered, weight=weight)


def test_a_map_of_very_few_cells_keeps_their_distances(small):
    result = dc.tsne(dc.cluster(small[:3].copy()), memberships=False)
    ratios = pdist(result.embedding("X_tsne")) / pdist(result.embedding())
    assert np.allclose(ratios, ratios[0], rtol=1e-3)


def test_a_map_takes_any_seed_and_does_not_depend_on_threads(small):
    result = dc.cluster(small)
    one, two = (dc.tsne(result, seed=2**40, workers=n).embedding("X_tsne") for n in (1, 2))
    assert np.array_equal(one, two) and one.std() > 1


def test_a_continuum_is_drawn_as_one_path():
    adata = ad.read_h5ad(real("extra/bastidas_endocrinogenesis.h5ad"))
    points = dc.umap(dc.cluster(adata)).embedding("X_umap")
    islands = connected_components(kneighbors_graph(points, 10), directed=False)[1]
    assert np.bincount(islands).max() > 0.985 * len(points)  # a rare type is drawn apart


def test_the_report_lists_a_clusters_top_genes_first(atlas, clustered):
    dc.report(atlas, "r.html", result=clustered)
    page = report_data("r.html")
    for group in page["groups"].values():
        listed = [page["genes"][str(int(row[0]))]["name"] for row in group["markers"][:5]]
        assert ", ".join(listed) == clustered.summary().loc[group["id"], "top_genes"]
