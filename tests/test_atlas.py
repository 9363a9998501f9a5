"""The default method inside an atlas: lineages, rare types, evidence."""

import itertools

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import jaccard_score
from sklearn.neighbors import KNeighborsClassifier
from support import ari, labelled, mean_f1, real

import daskclust as dc
from daskclust.analyses.atlas import blocks
from daskclust.analyses.atlas.dividing import NodeSettings
from daskclust.analyses.atlas.growing import Cluster
from daskclust.analyses.atlas.misfits import MisfitModel, Misfits
from daskclust.analyses.atlas.rare_types import RareCells, RareTypes, sort_into_types
from daskclust.analyses.atlas.recruiting import with_recruits
from daskclust.analyses.atlas.stability import companion_shares
from daskclust.maths.compact import CompactRows


def tissues_together(cells):
    tissues = [dc.simulate(cells, genes=500, types=5, depth=500, seed=seed) for seed in range(8)]
    for number, tissue in enumerate(tissues):
        tissue.var_names = [f"gene{(n + 60 * number) % 900}" for n in range(500)]
    atlas = ad.concat(tissues, join="outer", label="tissue", index_unique="-")
    return atlas, atlas.obs["tissue"].astype(str) + atlas.obs["cell_type"].astype(str)


def test_a_tissue_gets_the_same_clusters_in_company_as_alone():
    atlas, truth = tissues_together(900)
    result = dc.cluster(atlas)
    assert ari(result.labels, truth) > 0.97 and mean_f1(truth, result.labels) > 0.95
    assert ari(result.labels[:900], dc.cluster(atlas[:900].copy()).labels) > 0.97
    points = result.embedding()
    assert points.shape[1] <= 100
    assert (
        KNeighborsClassifier(15).fit(points[::2], truth[::2]).score(points[1::2], truth[1::2])
        > 0.95
    )


def test_joined_real_studies_keep_their_types():
    names = ["pbmc3k", "baron_human1", "darmanis", "kang_ctrl"]
    atlas = ad.concat(list(map(labelled, names)), label="study", index_unique="-")
    truth = atlas.obs["study"].astype(str) + atlas.obs["label"].astype(str)
    labels = dc.cluster(atlas).labels
    assert ari(labels, truth) > 0.72 and mean_f1(truth, labels) > 0.7


@pytest.mark.slow
def test_the_mean_on_the_real_sets_holds():
    scores = []
    for path in real("labelled").glob("*.h5ad"):
        adata = ad.read_h5ad(path)
        truth, labels = adata.obs["label"], dc.cluster(adata).labels
        scores.append((ari(truth, labels), mean_f1(truth, labels)))
    assert (np.mean(scores, axis=0) > [0.755, 0.815]).all()


@pytest.mark.parametrize("name", ["tian_celseq2_3cl", "tian_dropseq_3cl"])
def test_deep_cells_keep_their_types_when_genes_drop_out(name):
    adata = labelled(name).copy()
    adata.X.data[np.random.default_rng(0).random(adata.X.nnz) < 0.2] = 0
    assert ari(dc.cluster(adata).labels, adata.obs["label"]) > 0.9


def test_a_type_beyond_the_sample_is_found(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 500)
    adata = with_few_cells_of(dc.simulate(9000, genes=1000, types=3), ["type 2"], 25)
    assert mean_f1(adata.obs["cell_type"], dc.cluster(adata).labels) > 0.98
    monkeypatch.setattr("daskclust.analyses.atlas.settings.FEWEST_RARE_CELLS", 10**6)
    assert mean_f1(adata.obs["cell_type"], dc.cluster(adata).labels) < 0.7


def with_few_cells_of(adata, types, cells):
    truth = adata.obs["cell_type"]
    return adata[~truth.isin(types) | (truth.groupby(truth).cumcount() < cells)].copy()


def test_rare_types_in_one_cluster_do_not_hide_each_other(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 400)
    adata = dc.simulate(16_000, genes=1000, types=6)
    adata = with_few_cells_of(adata, [f"type {n}" for n in range(1, 6)], 20)
    assert mean_f1(adata.obs["cell_type"], dc.cluster(adata).labels) > 0.95


def test_a_rare_type_gets_its_cells_from_other_clusters():
    adata = dc.simulate(1500, genes=600, types=3)
    truth, counts = adata.obs["cell_type"].cat.codes.to_numpy(), CompactRows.of(adata.X)
    rare_rows, hosts = np.flatnonzero(truth == 2), np.where(truth == 2, np.arange(1500) % 2, truth)
    totals = np.vstack([adata.X[truth == host].sum(axis=0).A1 for host in (0, 1)])
    model = MisfitModel(np.arange(2), totals, np.ones(600, bool), np.zeros(2))
    known, types = rare_rows[hosts[rare_rows] == 0][:12], np.zeros(12, int)
    found = RareTypes(known, types, np.array([0]), np.ones(1), counts[known], types)
    everyone = Misfits(counts, np.arange(1500), np.ones(1500), hosts)
    rows = with_recruits(found, everyone, model).rows
    assert np.isin(rows, rare_rows).all() and np.isin(rare_rows, rows).mean() > 0.9


def test_rare_cells_are_sorted_into_their_types_whatever_cluster_they_lay_in():
    adata = dc.simulate(240, genes=600, types=3)
    counts, halves = CompactRows.of(sparse.csr_matrix(adata.X)), np.arange(240).reshape(2, -1)
    found = [
        RareCells(host, counts[rows], np.zeros(120, int), np.ones(120), rows, np.arange(120))
        for host, rows in enumerate(halves)
    ]
    about = NodeSettings(3000, 5, np.ones(600, bool))
    assert ari(sort_into_types(found, True, about, 0).types, np.arange(240) // 120) == 1
    rare = sort_into_types(found[::-1], False, about, 0)
    assert list(rare.rows) == list(range(240)) and ari(rare.types, adata.obs["cell_type"]) == 1


def test_the_blocks_find_the_types(monkeypatch):
    def scrambled(rows, projections):
        return np.random.default_rng(0).permutation(cluster_block(rows, projections))

    adata = dc.simulate(3000, genes=600, types=12, depth=300)
    assert mean_f1(adata.obs["cell_type"], dc.cluster(adata).labels) > 0.95
    cluster_block = blocks.cluster_block
    monkeypatch.setattr(blocks, "cluster_block", scrambled)
    assert mean_f1(adata.obs["cell_type"], dc.cluster(adata).labels) < 0.8


@pytest.mark.parametrize("options", [{}, {"batch": "donor"}, {"use_rep": "X_pca"}])
@pytest.mark.slow
def test_lineages_draw_the_cells_that_their_types_need(monkeypatch, options):
    atlas, truth = tissues_together(1500)
    atlas.obs["donor"] = pd.Categorical(np.arange(len(atlas)) % 3)
    if "use_rep" in options:
        atlas.obsm["X_pca"] = PCA(60, random_state=0).fit_transform(atlas.X.sqrt())
    from_all = mean_f1(truth, dc.cluster(atlas, **options).labels)
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 1000)
    monkeypatch.setattr("daskclust.analyses.atlas.shelf.HELD_BYTES", 300_000)
    result = dc.cluster(atlas, **options)
    assert mean_f1(truth, result.labels) > from_all - 0.03
    assert (result.summary()["top_genes"] != "").all()
    if "use_rep" in options:  # there the first sample is enough
        return
    monkeypatch.setattr("daskclust.analyses.atlas.settings.ENOUGH_CELLS", 0)
    assert mean_f1(truth, dc.cluster(atlas, **options).labels) < from_all - 0.04
    assert result.summary()["supported"].mean() > 0.9


def test_only_an_atlas_of_many_types_is_read_again(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 1500)
    monkeypatch.setattr("daskclust.analyses.atlas.settings.ENOUGH_CELLS", 0)
    atlas, _ = tissues_together(500)
    for few, is_read_again in (50, False), (20, True):
        monkeypatch.setattr("daskclust.analyses.atlas.settings.FEW_CLUSTERS", few)
        sampled = dc.cluster(atlas).evidence.sampled.sum()
        assert (sampled > 1700) == is_read_again


@pytest.mark.parametrize(("sampled", "batch"), [(50_000, None), (1000, None), (1000, "donor")])
@pytest.mark.slow
def test_the_order_of_the_rows_has_no_say(monkeypatch, sampled, batch):
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", sampled)
    tissues, _ = tissues_together(400)
    continuum = along_a_path(np.linspace(0, 1, 1500), 0.12)
    adata = ad.concat([tissues, continuum], join="outer", index_unique="-")
    adata.obs["donor"] = pd.Categorical(np.arange(len(adata)) % 3)
    order = np.random.default_rng(0).permutation(len(adata))
    in_order, shuffled = (dc.cluster(x, batch=batch) for x in (adata, adata[order].copy()))
    assert list(in_order.labels[order]) == list(shuffled.labels)
    pd.testing.assert_frame_equal(in_order.summary(), shuffled.summary())


def test_states_cut_from_a_continuum_are_less_stable_than_types(clustered):
    states = dc.cluster(along_a_path(np.linspace(0, 1, 3000), 0.12)).summary()["stability"]
    assert 0.4 < states.mean() < 0.95 < clustered.summary()["stability"].min()
    halves = clustered.cut(resolution=2).summary()["stability"]
    assert halves.median() < 0.7


def test_stability_is_each_cells_jaccard_index_with_its_type_in_other_draws():
    rng = np.random.default_rng(0)
    owners, leaves = rng.integers(3, size=200), rng.integers(2, size=200)
    redrawn = np.where(rng.random((4, 200)) < 0.7, owners, rng.integers(4, size=(4, 200)))
    clusters = [
        Cluster(np.flatnonzero(own), leaves[own], np.zeros((2, 1)), redrawn[:, own], (), None)
        for own in owners == np.c_[:3]
    ]
    shares = companion_shares(clusters).toarray()
    for leaf, own in enumerate(2 * owners + leaves == np.c_[:6]):
        cluster = owners == leaf // 2
        expected = [jaccard_score(cluster, draw == x) for draw in redrawn for x in draw[own]]
        assert shares[leaf].reshape(3, 2)[leaf // 2].sum() == pytest.approx(np.mean(expected))


def along_a_path(time, width):
    rng = np.random.default_rng(0)
    rates = 0.05 + 3 * np.exp(-(((time[:, None] - rng.random(600)) / width) ** 2))
    return ad.AnnData(sparse.csr_matrix(rng.poisson(rates).astype("f4")))


@pytest.mark.parametrize(("types", "seed"), [(6, 9), (10, 2), (10, 3)])
def test_a_few_cells_that_lack_some_genes_by_chance_are_no_type(types, seed):
    cells, genes = {6: (1600, {"genes": 600}), 10: (3000, {})}[types]
    adata = dc.simulate(cells, types=types, seed=seed, **genes)
    assert len(dc.cluster(adata).labels.categories) == types


def test_noise_that_is_forced_apart_is_marked(clustered):
    noise = dc.cluster(dc.simulate(1500, genes=600, types=1), k=6)
    assert not noise.summary()["supported"].any() and clustered.summary()["supported"].all()
    assert noise.confidence.max() < np.median(clustered.confidence) / 2


def test_the_evidence_names_genes_that_do_differ(atlas, clustered):
    shares = pd.DataFrame((atlas.X / atlas.X.sum(axis=1)).toarray(), columns=atlas.var_names)
    means = shares.groupby(clustered.labels, observed=True).mean()
    for name, row in clustered.summary().iterrows():
        gene = row["apart_by"].split(", ")[0]
        assert means.loc[name, gene] > 2 * means.loc[row["nearest"], gene]
        assert row["stability"] > 0.9


def test_a_continuum_is_cut_into_the_same_states_at_each_seed():
    adata = along_a_path(time := np.linspace(0, 1, 3000), 0.12)
    found = [dc.cluster(adata, seed=seed).labels for seed in range(5)]
    assert np.mean([ari(*pair) for pair in itertools.combinations(found, 2)]) > 0.6
    first = found[0]
    assert len(first.categories) >= 3
    assert pd.Series(time).groupby(first, observed=True).std().max() < 0.15


def test_excluded_genes_play_no_part(atlas):
    cycling = np.arange(2400) % 2
    extra = np.random.default_rng(0).poisson(20 * cycling[:, None], (2400, 30))
    names = [*atlas.var_names, *(f"HIST{n}" for n in range(30))]
    both = ad.AnnData(sparse.hstack([atlas.X, extra], "csr"), atlas.obs, pd.DataFrame(index=names))
    assert ari(dc.cluster(both).labels, atlas.obs["cell_type"]) < 0.8
    assert ari(dc.cluster(both, exclude_genes="HIST*").labels, atlas.obs["cell_type"]) > 0.99


def test_thinned_copies_of_one_cell_are_no_type(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.sample.MOST_CELLS", 600)
    dc.oversample(
        dc.simulate(1000, genes=4000, types=3, depth=600), "many.zarr", cells=30_000, thin=0.9
    )
    guarded = len(dc.cluster("many.zarr").labels.categories)
    monkeypatch.setattr("daskclust.analyses.atlas.settings.NEAR_COPY", 2)
    assert 2 * guarded < len(dc.cluster("many.zarr").labels.categories)


@pytest.fixture(scope="module")
def blood():
    adata = labelled("pbmc3k")
    return adata, dc.cluster(adata, quiet=True)


def test_a_forced_split_of_naive_from_memory_t_cells_has_its_genes(blood):
    adata = blood[0][blood[0].obs["label"].isin(["Naive CD4 T", "Memory CD4 T"])].copy()
    results = [dc.cluster(adata, k=2, seed=seed) for seed in range(5)]
    assert np.mean([ari(x.labels, adata.obs["label"]) for x in results]) > 0.3
    result = results[0]
    assert result.summary()["supported"].all()
    assert "S100A4" in result.contrast(0, 1).genes.index[:3]


def test_a_contrast_has_the_genes_of_the_cells_themselves(atlas, clustered):
    found = clustered.contrast(0, "3")
    shares = pd.DataFrame(1e4 * (atlas.X / atlas.X.sum(axis=1)).toarray(), columns=atlas.var_names)
    own = [shares.loc[clustered.labels == name, found.genes.index] for name in "03"]
    np.testing.assert_allclose(found.genes["mean_in_3"], own[1].mean(), rtol=0.01, atol=1e-3)
    assert (np.abs(stats.ttest_ind(*map(np.sqrt, own), equal_var=False).statistic) > 3.95).all()
    assert list(found.genes["higher_in"] == "0") == list(own[0].mean() > own[1].mean())
    assert found.verdict == "genes tell them apart" and found.genes.index[0] in str(found)
    assert np.isnan(found.gap) and "not measured" in str(found)


def test_the_gap_between_two_states_is_that_along_their_discriminant():
    result = dc.cluster(along_a_path(np.linspace(0, 1, 3000), 0.12))
    pair = ["0", result.summary().loc["0", "nearest"]]
    is_either = result.labels.isin(pair)
    cells, sides = result.embedding()[is_either], result.labels[is_either] == "0"
    along = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.05).fit(cells, sides)
    along = pd.Series(along.decision_function(cells)).groupby(sides)
    expected = np.ptp(along.mean()) / along.var().mean() ** 0.5
    assert result.contrast(*pair).gap == pytest.approx(expected, rel=0.1)


def test_a_contrast_says_why_parts_of_a_cluster_were_joined(clustered):
    verdicts = {
        clustered.contrast(*pair, key="cluster_fine").verdict
        for _, parts in clustered.obs.groupby("cluster", observed=True)["cluster_fine"]
        for pair in itertools.combinations(parts.unique(), 2)
    }
    assert "too few genes tell them apart" in verdicts and "genes tell them apart" not in verdicts
    for groups, cause in ((0, 0), "two different"), ((0, 99), "99"):
        with pytest.raises(dc.InputError, match=cause):
            clustered.contrast(*groups)


def test_top_genes_are_in_several_cells(blood):
    adata, result = blood
    result = result.cut(k=25)
    for name, genes in result.summary()["top_genes"].items():
        cells = adata[result.labels == name, [gene for gene in genes.split(", ") if gene]]
        assert (cells.X.getnnz(axis=0) >= max(3, 0.02 * len(cells))).all()


def test_a_lineage_with_more_types_than_groups_is_looked_into(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.atlas.settings.MOST_GROUPS", 10)
    monkeypatch.setattr("daskclust.analyses.atlas.dividing.lineages_of", lambda types, _: 0 * types)
    atlas, truth = tissues_together(400)
    assert mean_f1(truth, dc.cluster(atlas).labels) < 0.6
    monkeypatch.setattr("daskclust.analyses.atlas.settings.MOST_TYPES", 4)
    assert mean_f1(truth, dc.cluster(atlas).labels) > 0.85
