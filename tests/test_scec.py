import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.special import softmax
from support import ari, dense, labelled, paper_decomposition, paper_shares, succeeds

import daskclust as dc
from daskclust.analyses.scec.objective import Groups, Objective
from daskclust.maths.entropy import Shrinkage


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.5, 4, (25, 8))).astype(np.float32)
    shrinkage = Shrinkage.of(
        25, counts.sum(axis=0, dtype=float), (counts**2).sum(axis=0, dtype=float)
    )
    return sparse.csr_matrix(counts), shrinkage, rng.uniform(-2, 2, (25, 3))


@pytest.mark.parametrize("fixed", [(), (np.full((3, 8), 0.1), np.array([2.0, 5, 1]))])
def test_the_gradient_agrees_with_finite_differences(problem, fixed):
    counts, shrinkage, logits = problem
    objective = Objective(shrinkage, np.linspace(0.5, 2, 8), *fixed)
    numeric = optimize.approx_fprime(
        logits.ravel(), lambda w: objective.fuzzy(counts, w.reshape(25, 3))[0]
    )
    np.testing.assert_allclose(objective.fuzzy(counts, logits)[1].ravel(), numeric, atol=1e-6)


def test_the_fuzzy_decomposition_sums_to_the_heterogeneity(problem):
    counts, shrinkage, logits = problem
    memberships = softmax(logits, axis=1)
    total, _, intra = paper_decomposition(paper_shares(counts), memberships)
    groups = Groups.fuzzy(counts, memberships)
    np.testing.assert_allclose(shrinkage.inter_cluster(groups.totals, groups.sizes) + intra, total)


@pytest.mark.parametrize("extra", [{}, {"greedy": True}, {"impute": True}])
def test_it_reports_the_h_s_of_good_clusters(atlas, extra):
    result = dc.cluster(atlas, method="scec", k=6, **extra)
    assert ari(result.labels, atlas.obs["cell_type"]) > 0.9
    memberships = result.embedding("X_membership")
    np.testing.assert_allclose(memberships.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(memberships.argmax(axis=1), result.labels.codes)
    if "impute" not in extra:
        x = paper_shares(dense(atlas.X)[:, result.var["selected"]])
        expected = paper_decomposition(x, np.eye(6)[result.labels.codes])[1].sum()
        assert result.uns["scec"]["inter_cluster"] == pytest.approx(expected)
    if "greedy" in extra:
        assert result.uns["scec"]["splits"]["gain"].sum() == pytest.approx(expected)


def test_large_inputs_go_from_a_sample_through_the_map_reduce(atlas, monkeypatch):
    monkeypatch.setattr("daskclust.analyses.scec.clustering.SAMPLE_CELLS", 600)
    monkeypatch.setattr("daskclust.analyses.scec.clustering.POLISH_BELOW", 0)
    result = dc.cluster(atlas, method="scec")
    assert len(result.labels.categories) == 6
    assert ari(result.labels, atlas.obs["cell_type"]) > 0.9


def test_weights_decide_which_genes_count():
    adata = dc.simulate(600, genes=400, types=2, donors=2, donor_effect=2)
    by = {
        key: dc.heterogeneity(adata, groupby=key)["inter_cluster"].to_numpy() for key in adata.obs
    }
    for key, other in ("donor", "cell_type"), ("cell_type", "donor"):
        weights = dict(zip(adata.var_names, 1.0 * (by[key] > 5 * by[other])))
        assert (
            ari(dc.cluster(adata, method="scec", k=2, weights=weights).labels, adata.obs[key]) > 0.9
        )


def test_the_table_of_gains_is_printed(atlas_path):
    printed = succeeds(
        "cluster", atlas_path, "-o", "r.zarr", "--method", "scec", "-k", 3, "--greedy"
    )
    assert [line.split("\t")[0] for line in printed.splitlines()[:3]] == ["clusters", "2", "3"]
    assert len(dc.read_result("r.zarr").uns["scec"]["splits"]["gain"]) == 2


R_PACKAGE = {
    "tian_dropseq_3cl": 115.99,
    "tian_celseq2_5cl": 244.81,
    "baron_human1": 790.84,
    "zheng_facs": 159.58,
    "pbmc3k": 208.20,
}


@pytest.mark.parametrize("name", R_PACKAGE)
def test_h_s_reaches_the_r_packages(name):
    adata = labelled(name)
    result = dc.cluster(adata, method="scec", k=adata.obs["label"].nunique())
    assert result.uns["scec"]["inter_cluster"] >= 0.99 * R_PACKAGE[name]


@pytest.mark.parametrize("name", ["tian_10x_3cl", "tian_celseq2_3cl", "tian_dropseq_3cl"])
def test_three_cell_lines_with_imputation(name):
    adata = labelled(name)
    assert (
        ari(dc.cluster(adata, method="scec", k=3, impute=True).labels, adata.obs["label"]) >= 0.98
    )
