import anndata as ad
import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from support import dense, labelled, refusal, succeeds

import daskclust as dc
from daskclust.analyses.mapping.matching import match_clusters
from daskclust.maths.logistic import fit_binary_logistic, fit_logistic


def accuracy(result, truth):
    return (np.asarray(result.labels) == np.asarray(truth)).mean()


def plain_names(labels):
    """Those that the blood studies share."""
    plain = {"CD14+ Mono": "CD14 Mono", "FCGR3A+ Mono": "CD16 Mono"}
    return np.array(["CD4" if "CD4" in x else plain.get(x, x) for x in labels])


@pytest.fixture
def pair(atlas):
    """The query is shallower, has its genes in another order, and has another mix of types."""
    rng, query = np.random.default_rng(0), atlas[1200:, ::-1].copy()
    query = query[(query.obs["cell_type"] != "type 0") | (rng.random(1200) < 0.1)].copy()
    query.X = sparse.csr_matrix(rng.binomial(dense(query.X).astype(int), 0.4))
    return query, atlas[:1200].copy()


@pytest.mark.parametrize("method", ["atlas", "scec", "scec out of core"])
def test_depth_gene_order_and_mix_do_not_matter(pair, method, monkeypatch):
    if "core" in method:
        monkeypatch.setattr("daskclust.analyses.mapping.scec.POLISH_BELOW", 0)
    query, reference = pair
    result = dc.map_to_reference(
        query, reference=reference, labels="cell_type", method=method.split()[0]
    )
    assert accuracy(result, query.obs["cell_type"]) > 0.95
    assert 0.7 < result.confidence.mean() <= 1


def test_a_type_that_the_reference_lacks_is_unassigned(pair):
    query, reference = pair
    result = dc.map_to_reference(
        query,
        reference=reference[reference.obs["cell_type"].cat.codes < 3].copy(),
        labels="cell_type",
    )
    expected = np.where(query.obs["cell_type"].cat.codes < 3, query.obs["cell_type"], "unassigned")
    assert accuracy(result, expected) > 0.97


def test_a_query_of_one_type(pair):
    query, reference = pair
    query = query[query.obs["cell_type"] == "type 1"].copy()
    assert (
        accuracy(dc.map_to_reference(query, reference=reference, labels="cell_type"), "type 1")
        > 0.97
    )


def test_a_saved_reference_gives_the_same_labels_and_matches_by_symbol(pair):
    query, reference = pair
    reference.var["feature_name"] = reference.var_names
    reference.var_names = [f"ENSG{n:011}" for n in range(reference.n_vars)]
    reference.write_h5ad("ref.h5ad")
    query.write_h5ad("query.h5ad")
    succeeds("reference", "ref.h5ad", "--labels", "cell_type", "-o", "ref.npz")
    succeeds("map", "query.h5ad", "--reference", "ref.npz", "-o", "saved.h5ad")
    succeeds(
        "map", "query.h5ad", "--reference", "ref.h5ad", "--labels", "cell_type", "-o", "direct.zarr"
    )
    saved = ad.read_h5ad("saved.h5ad").obs
    assert saved.equals(ad.read_zarr("direct.zarr").obs)
    assert (saved["mapped_label"].astype(str) == query.obs["cell_type"].astype(str)).mean() > 0.95
    with np.load("ref.npz", allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)


def test_too_little_overlap_shows_examples_from_both(pair):
    query, reference = pair
    query.var_names = [f"FBgn{n}" for n in range(query.n_vars)]
    query.write_h5ad("query.h5ad")
    reference.write_h5ad("ref.h5ad")
    message = refusal(
        "map", "query.h5ad", "--reference", "ref.h5ad", "--labels", "cell_type", "-o", "r.zarr"
    )
    assert "FBgn0" in message and "gene0" in message


def test_missing_labels_and_one_cell_groups_in_the_reference(pair):
    query, reference = pair
    labels = reference.obs["cell_type"].cat.add_categories(["alone", "unused"]).copy()
    labels.iloc[:50], labels.iloc[50] = None, "alone"
    result = dc.map_to_reference(query, reference=reference, labels=labels)
    assert accuracy(result, query.obs["cell_type"]) > 0.95
    assert "unused" not in result.labels.categories


@pytest.mark.parametrize(
    ("reference", "query", "logistic", "removed"),
    [
        ("kang_ctrl", "kang_stim", 0.914, ["B", "B Activated"]),
        ("baron_human1", "baron_human_quarter", 0.965, ["acinar"]),
        ("tian_celseq2_5cl", "tian_dropseq_3cl", 1.0, ["H2228"]),
        ("tian_celseq2_5cl", "tian_10x_3cl", 1.0, ["HCC827"]),
    ],
)
@pytest.mark.slow
def test_real_pairs(reference, query, logistic, removed):
    reference, query = labelled(reference), labelled(query)
    if "acinar" in removed:
        query = query[query.obs["batch"] != "human1"].copy()
    assert (
        accuracy(
            dc.map_to_reference(query, reference=reference, labels="label"), query.obs["label"]
        )
        >= logistic - 0.01
    )
    result = dc.map_to_reference(
        query, reference=reference[~reference.obs["label"].isin(removed)].copy(), labels="label"
    )
    assert (result.labels[query.obs["label"].isin(removed)] == "unassigned").mean() >= 0.8


def test_the_classifier_matches_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 300)
    scores = rng.normal(size=(4, 5))[labels] + rng.normal(size=(300, 5))
    weights, intercepts = fit_logistic(scores, labels, 0.1)
    # Its default penalty is ten times ours, which scaling the features makes up for.
    expected = (
        LogisticRegression(max_iter=1000)
        .fit(scores * 10**0.5, labels)
        .predict_proba(scores * 10**0.5)
    )
    np.testing.assert_allclose(softmax(scores @ weights + intercepts, axis=1), expected, atol=0.01)
    binary = LogisticRegression(alpha=0.5).fit(scores, labels == 0)
    found = fit_binary_logistic(np.c_[scores, np.ones(300)].astype("f4"), labels == 0, 0.5)
    np.testing.assert_allclose(found, np.r_[binary.coef_[0], binary.intercept_], atol=0.01)


def test_a_saved_reference_refuses_other_labels(small):
    dc.save_reference(small, "ref.npz", labels="cell_type")
    assert dc.map_to_reference(small, reference="ref.npz", labels="cell_type").labels.notna().all()
    with pytest.raises(dc.InputError, match="only the labels 'cell_type'"):
        dc.map_to_reference(small, reference="ref.npz", labels="donor")


def shifted_pair():
    atlas = dc.simulate(4000, genes=800, types=6, donors=3, donor_effect=1)
    return (atlas[(atlas.obs["donor"] == "donor 0") == first].copy() for first in (True, False))


@pytest.mark.parametrize("types", [range(6), [1], [0, 5]])
def test_each_batch_is_corrected_whatever_its_mix(types):
    known, query = shifted_pair()
    query = query[query.obs["cell_type"].cat.codes.isin(types)].copy()
    mapped = dc.map_to_reference(query, reference=known, labels="cell_type", batch="donor")
    assert (np.asarray(mapped.labels) == np.asarray(query.obs["cell_type"])).mean() > 0.97


@pytest.mark.parametrize("name", ["kang_ctrl", "kang_stim"])
def test_across_labs(name):
    query = labelled(name)
    mapped = dc.map_to_reference(query, reference=labelled("pbmc3k"), labels="label")
    truth, found = plain_names(query.obs["label"]), plain_names(mapped.labels)
    judged = np.isin(truth, ["CD14 Mono", "CD16 Mono", "CD4", "CD8 T", "NK", "B", "DC"])
    assert (truth == found)[judged].mean() > 0.93
    assert (truth == found)[judged & (mapped.confidence > 0.9)].mean() > 0.95
    assigned = judged & (found != "unassigned")
    assert mapped.confidence[assigned].mean() == pytest.approx(
        (truth == found)[assigned].mean(), abs=0.04
    )


def test_faded_differences_are_not_taken_for_one_type():
    known, query = shifted_pair()
    shares = dense(query.X) / dense(query.X).sum(axis=1, keepdims=True)
    soupy = 0.4 * shares + 0.6 * shares.mean(axis=0)
    query.X = sparse.csr_matrix(np.random.default_rng(0).poisson(3000 * soupy))
    mapped = dc.map_to_reference(query, reference=known, labels="cell_type", batch="donor")
    assert accuracy(mapped, query.obs["cell_type"]) > 0.97


# Most seeds doubt only half of the DCs.
@pytest.mark.parametrize(("removed", "least"), [("NK", 0.65), ("CD16 Mono", 0.65), ("DC", 0.45)])
@pytest.mark.slow
def test_a_close_type_that_the_reference_lacks_is_doubted(removed, least):
    known, query = labelled("kang_ctrl"), labelled("kang_stim")
    known = known[known.obs["label"] != removed].copy()
    # Whether a type is one of the query's own clusters varies with the seed.
    runs = [dc.map_to_reference(query, reference=known, labels="label", seed=s) for s in (0, 1)]
    doubted = np.mean([mapped.confidence < 0.5 for mapped in runs], axis=0)
    own = query.obs["label"] == removed
    assert doubted[own].mean() > least and doubted[~own].mean() < 0.1


def test_the_query_lands_in_the_atlas_and_is_used_with_it():
    known, query = shifted_pair()
    known.write_h5ad("known.h5ad")
    query.write_h5ad("query.h5ad")
    atlas = dc.tsne(dc.cluster("known.h5ad"))
    dc.save_reference("known.h5ad", "ref.npz", result=atlas, labels="cluster")
    mapped = dc.map_to_reference("query.h5ad", reference="ref.npz", batch="donor")
    for space in "X_daskclust", "X_tsne":
        vote = KNeighborsClassifier(15).fit(atlas.embedding(space), atlas.labels)
        assert vote.score(mapped.embedding(space), mapped.labels) > 0.97
    both = {"data": ["known.h5ad", "query.h5ad"], "result": [atlas, mapped]}
    assert dc.pseudobulk(**both, groupby="cluster").obs["n_cells"].sum() == 4000
    dc.report(**both, output="report.html")
    both["result"] = [dc.label(atlas, names={"0": "T"}, column="name"), mapped]
    sizes = dc.pseudobulk(**both, groupby="name").obs["n_cells"]
    assert sizes["T"] == (atlas.labels == "0").sum() + (mapped.labels == "0").sum()
    for other in atlas.cut(k=3), dc.cluster("known.h5ad", seed=1):
        with pytest.raises(dc.InputError, match="another clustering"):
            dc.pseudobulk(both["data"], result=[other, mapped], groupby="cluster")


def test_an_atlas_and_a_sample_share_labels_that_came_from_the_input():
    known, query = shifted_pair()
    truth = [*known.obs["cell_type"], *query.obs.pop("cell_type")]
    atlas = dc.tsne(dc.cluster(known))
    results = [
        atlas,
        dc.map_to_reference(
            query, reference=known, result=atlas, labels="cell_type", batch="donor"
        ),
    ]
    bulk = dc.pseudobulk([known, query], result=results, groupby="mapped_label")
    assert bulk.obs["n_cells"]["type 0"] == pytest.approx(truth.count("type 0"), rel=0.02)
    assert (
        len(dc.plot("map", [known, query], result=results).axes[0].collections[0].get_offsets())
        == 4000
    )


def test_a_cell_with_none_of_the_genes_is_unassigned(pair):
    query, reference = pair
    counts = dense(query.X)
    counts[:2], counts[:2, 0] = 0, 50
    query.X = sparse.csr_matrix(counts)
    known = reference[:, reference.var_names != query.var_names[0]].copy()
    labels = dc.map_to_reference(query, reference=known, labels="cell_type").labels
    assert list(np.flatnonzero(labels == "unassigned")) == [0, 1]


@pytest.mark.parametrize("cells", [1, 3, 6, 11])
def test_a_query_of_a_few_cells(atlas, cells):
    for query in atlas[:cells].copy(), atlas[50 : 50 + cells].copy():
        mapped = dc.map_to_reference(query, reference=atlas[1200:].copy(), labels="cell_type")
        assert accuracy(mapped, query.obs["cell_type"]) == 1


def enriched_share(atlas, later, neighbours=30):
    """Of the neighbourhoods, those with more of the later cells than chance allows."""
    both = np.vstack([atlas.embedding(), later.embedding()])
    is_later = np.arange(len(both)) >= len(atlas)
    found = is_later[NearestNeighbors(n_neighbors=neighbours).fit(both).kneighbors(both)[1]]
    return (binom.sf(found.sum(axis=1) - 1, neighbours, is_later.mean()) < 0.001).mean()


@pytest.mark.parametrize("name", ["simulated", "kang_ctrl"])
def test_mapped_cells_mix_with_those_of_the_atlas(name):
    adata = dc.simulate(3000, genes=800, types=5) if name == "simulated" else labelled(name)
    is_later = np.random.default_rng(0).random(len(adata)) < 1 / 6
    known = adata[~is_later].copy()
    atlas = dc.cluster(known)
    mapped = dc.map_to_reference(adata[is_later].copy(), reference=known, result=atlas)
    assert enriched_share(atlas, mapped) < 0.02


def test_a_cell_of_the_atlas_is_mapped_to_its_own_place(atlas):
    result = dc.cluster(atlas)
    mapped = dc.map_to_reference(atlas[::4].copy(), reference=atlas, result=result)
    search = NearestNeighbors(n_neighbors=5).fit(result.embedding())
    near = search.kneighbors(mapped.embedding())[1]
    assert (near == np.arange(0, len(atlas), 4)[:, None]).any(axis=1).mean() > 0.8


def test_a_few_abundant_genes_do_not_decide_a_match():
    rng = np.random.default_rng(0)
    known = rng.normal(size=(4, 1000)).astype("f4")
    known[0, :5] += 30
    query = known[:1].copy()
    query[0, :5] = known[1, :5]
    assert np.linalg.norm(query - known, axis=1).argmin() != 0
    assert match_clusters(query, np.array([100]), known) == [0]


def test_another_tissue_is_unassigned():
    mapped = dc.map_to_reference(
        labelled("baron_human1"), reference=labelled("pbmc3k"), labels="label"
    )
    assert (mapped.labels == "unassigned").mean() > 0.9


@pytest.mark.parametrize("name", ["B", "CD14 Mono", "CD16 Mono", "CD4", "CD8 T", "DC", "NK"])
def test_a_sorted_type_from_another_lab(name):
    query = labelled("kang_ctrl")
    query = query[plain_names(query.obs["label"]) == name].copy()
    mapped = dc.map_to_reference(query, reference=labelled("pbmc3k"), labels="label")
    assert (plain_names(mapped.labels) == name).mean() > 0.8


def test_a_dozen_cells_of_many_types_are_not_taken_for_another_tissue():
    query = labelled("kang_stim")
    query = query[np.random.default_rng(12).choice(len(query), 12, replace=False)].copy()
    mapped = dc.map_to_reference(query, reference=labelled("kang_ctrl"), labels="label")
    assert accuracy(mapped, query.obs["label"]) > 0.8
