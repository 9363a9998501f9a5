import re
from html.parser import HTMLParser
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier
from support import dense, succeeds

import daskclust as dc

HOSTILE = '</td><script>alert("$x^$")</script>'


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("daskclust.steps.layout.SAMPLE_CELLS", 300)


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
    leaves = dc.plots.cluster_tree(clustered).axes[0].get_xticklabels()
    assert sorted(text.get_text() for text in leaves) == list("012345")
    bars = dc.plots.batch_makeup(clustered, atlas.obs["donor"]).axes[0].patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(6)
    assert dc.plots.heterogeneity(dc.heterogeneity(atlas), 2400)._repr_png_().startswith(b"\x89PNG")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_is_self_contained_flags_clusters_and_keeps_names_as_text(atlas):
    x, rng = dense(atlas.X), np.random.default_rng(0)
    poor = (atlas.obs["cell_type"] == "type 3").to_numpy()
    x[poor] = rng.binomial(x[poor].astype(int), 0.05)
    atlas.X, atlas.var_names = sparse.csr_matrix(x), HOSTILE + atlas.var_names
    atlas.obs["<b>batch"] = np.where(
        atlas.obs["cell_type"] == "type 1", HOSTILE, atlas.obs["donor"]
    )
    atlas.write_h5ad("in.h5ad")
    succeeds("cluster", "in.h5ad", "-o", "r.zarr")
    succeeds("report", "in.h5ad", "--result", "r.zarr", "--batch", "<b>batch", "-o", "report.html")
    page = Page("report.html")
    assert (page.tags.count("script"), page.tags.count("img"), page.tags.count("b")) == (1, 8, 0)
    assert all(link.startswith(("data:image", "#")) for link in page.links)
    assert f"mostly one batch: {HOSTILE}" in page.texts
    assert "low quality: few genes" in page.texts
    assert any(re.search(r"explain \d+% of the heterogeneity", text) for text in page.texts)


@pytest.mark.parametrize("kind", ["one cluster", "one cell", "mapped"])
def test_reports_of_unusual_results(small, kind):
    small = small[:1].copy() if kind == "one cell" else small
    result = (
        dc.map_to_reference(small, reference=small, labels="cell_type")
        if kind == "mapped"
        else dc.cluster(small, k=1)
    )
    dc.report(small, "report.html", result=result)
    assert repr(result) in Page("report.html").texts


def test_the_demo():
    printed = succeeds("demo", "--cells", 3000, "--quiet")
    assert float(re.search(r"ARI (\S+)", printed)[1]) > 0.95
    assert {path.name for path in Path("daskclust-demo").iterdir()} == {
        "atlas.zarr",
        "clusters.zarr",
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
