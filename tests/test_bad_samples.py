"""Samples that went wrong: the right cells are kept, and the verdict says what happened."""

import runpy
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, f1_score
from support import among_droplets, dense, labelled, real, refused, run, thinned
from test_formats import write_tenx_folder

import daskclust as dc
from daskclust.inputs.mitochondria import are_mitochondrial

DYING = "too many mitochondrial counts"
MITO = ["MT-ND1", "MT-CO1", "MT-CO2", "MT-ATP6", "MT-CYB"]


@pytest.fixture(scope="module")
def cells():
    return dc.simulate(900, genes=500, types=4, depth=3000)


def called(result):
    return ~result.obs["excluded"].isin(["empty droplet", "no counts"]).to_numpy()


def verdict(result):
    return result.qc_summary()["verdict"].item()


def totals_of(adata):
    return np.ravel(adata.X.sum(axis=1))


@pytest.mark.parametrize("call", [dc.qc, dc.cluster])
@pytest.mark.parametrize(("depth", "cut"), [(50, 0), (50, 90), (300, 0), (300, 450)])
@pytest.mark.slow
def test_droplets_are_found_at_any_level_and_any_cut(cells, call, depth, cut):
    raw = among_droplets(cells, 5000, depth)
    is_cell = (np.arange(raw.n_obs) < cells.n_obs)[above := totals_of(raw) > cut]
    found = called(call(raw[above].copy()))
    assert found[is_cell].mean() > 0.98 and found[~is_cell].mean() < 0.02


def test_fractional_counts_are_called_as_whole_ones_are(cells):
    raw = among_droplets(cells, 3000)
    expected = called(dc.qc(raw))
    raw.X.data += 0.3 * (np.random.default_rng(0).random(raw.X.nnz) < 0.05)
    assert expected.sum() == 900 and list(called(dc.qc(raw))) == list(expected)


def test_a_capture_without_cells_keeps_no_droplet():
    cells = dc.simulate(200, genes=6000, depth=4000)
    blank = among_droplets(cells, 3000)[200:].copy()
    table = dc.qc([cells, blank], doublets=False).summary()
    assert list(table["cells"] > 0) == [True, False]
    assert table["verdict"].iloc[1].startswith("failed")
    shallow = thinned(dc.simulate(1200, genes=6000, depth=1000), np.ones(1200, bool), 60)
    assert called(dc.qc(shallow, doublets=False)).all()


def test_the_user_overrules_whether_a_sample_is_raw(cells):
    among_droplets(cells, 3000).write_h5ad("raw.h5ad")
    thinned(cells, np.arange(900) < 300, 50).write_h5ad("shallow.h5ad")
    for line, expected in [
        ("raw.h5ad", 900),
        ("raw.h5ad --filtered", 3900),
        ("shallow.h5ad", 900),
        ("shallow.h5ad --unfiltered", 600),
    ]:
        run(f"cluster {line} -o c.zarr --overwrite")
        assert called(dc.read_result("c.zarr")).sum() == expected
    assert "--min-counts" in refused("qc raw.h5ad --unfiltered --min-counts 9 -o q.zarr")


def test_a_quarter_of_doublets(atlas):
    first, second, rest = np.split(np.random.default_rng(0).permutation(2400), [480, 960])
    types = atlas.obs["cell_type"].to_numpy()
    result = dc.qc(
        ad.AnnData(sparse.vstack([atlas.X[first] + atlas.X[second], atlas.X[rest]], "csr"))
    )
    doublets, singlets = np.split(result.obs["doublet"].to_numpy(), [480])
    assert doublets[types[first] != types[second]].mean() > 0.6 and singlets.mean() < 0.03
    assert verdict(result).startswith("overloaded")


def test_a_deeper_donor_loses_no_more_cells(capsys):
    adata = dc.simulate(1600, genes=500, types=4, depth=4000, donors=2, donor_effect=0)
    assert len(dc.qc(adata).summary()) == 1
    assert "'donor' are judged together" in capsys.readouterr().err
    first = (adata.obs["donor"] == "donor 0").to_numpy()
    adata.X = dense(adata.X)
    adata.X[first] = np.random.default_rng(0).binomial(adata.X[first].astype(int), 0.4)
    found = dc.qc(adata)
    assert "'donor' differ in depth" in capsys.readouterr().err
    pd.testing.assert_frame_equal(found.obs, dc.qc(adata, sample="donor").obs)
    adata.obs.loc[adata.obs_names[:3], "donor"] = None
    assert sorted(dc.qc(adata).summary()["barcodes"])[0] == 3


@pytest.mark.parametrize("sheet", [None, "sample_id,molecule_h5\nb,1.h5\na,2.h5\n"])
def test_the_captures_of_cellranger_aggr_are_samples(small, sheet):
    letters = np.random.default_rng(0).choice(list("ACGT"), (150, 16))
    small.obs_names = [f"{''.join(x)}-{1 + (n >= 60)}" for n, x in enumerate(letters)]
    Path("aggr/outs/count").mkdir(parents=True)
    write_tenx_folder(small, Path("aggr/outs/count/filtered_feature_bc_matrix"))
    if sheet:
        Path("aggr/outs/aggregation.csv").write_text(sheet)
    run("qc aggr -o q.zarr")
    run("convert q.zarr --include-excluded -o all.h5ad")
    expected = list(np.repeat(["b", "a"] if sheet else ["1", "2"], [60, 90]))
    for obs in dc.read_result("q.zarr").obs, ad.read_h5ad("all.h5ad").obs:
        assert list(obs["source"]) == list(obs["qc_sample"]) == expected
        assert list(obs.index) == list(small.obs_names)
    run("convert aggr -o store.zarr")
    assert list(dc.qc("store.zarr").obs["qc_sample"]) == expected
    assert list(dc.qc("aggr", where=f"source={expected[0]}").summary().index) == expected[:1]
    Path("aggr/outs/aggregation.csv").write_text("sample_id\nonly\n")
    assert "no row for capture 2" in refused("qc aggr -o other.zarr")


@pytest.mark.parametrize(
    "names",
    [
        ["mt-Nd1", "mt:CoI", "MT.ND1", "MT_CO1", "GRCh38_MT-CYB", "MTATP6", "nduo-1"],
        ["ND1", "COX1", "COX2", "CYTB", "ND4L"],
        ["ENSG00000198888.2", "ENSMUSG00000064351"],
    ],
)
def test_mitochondrial_genes_are_known_by_their_usual_names(names):
    others = ["MT1A", "MTOR", "MTND1P23", "COX4I1", "ATP6V1A", "TRMT-CAT1", "ENSG00000198889"]
    found = are_mitochondrial(pd.DataFrame(index=names + others))
    assert list(found) == [True] * len(names) + [False] * len(others)
    assert not are_mitochondrial(pd.DataFrame(index=["COX1", "COX2", *others])).any()


def with_mito(adata, shares, torn=False):
    """With these shares of mitochondrial counts. A torn cell has lost as many others."""
    rng, counts = np.random.default_rng(0), dense(adata.X).astype(int)
    counts = rng.binomial(counts, np.where(torn, 1 - shares, 1)[:, None])
    mito = rng.multinomial((counts.sum(axis=1) * shares / (1 - shares)).astype(int), [0.2] * 5)
    var = pd.DataFrame(index=[*adata.var_names, *MITO])
    return ad.AnnData(np.hstack([counts, mito]).astype("f4"), adata.obs, var)


@pytest.mark.parametrize("share", [0.1, 0.55, 0.85])
def test_dying_cells_go_however_many_they_are(cells, share):
    rng = np.random.default_rng(1)
    torn = rng.random(900) < share
    shares = np.where(torn, rng.uniform(0.3, 0.8, 900), 0.03)
    result = dc.qc(with_mito(cells, shares, torn), doublets=False)
    assert list(result.obs["excluded"] == DYING) == list(torn)
    assert verdict(result).startswith("mostly dying" if share > 0.5 else "good")


@pytest.mark.parametrize("seed", range(4))
def test_a_type_that_is_rich_in_mitochondria_stays_beside_dying_cells(cells, seed):
    rng = np.random.default_rng(1)
    muscle = (cells.obs["cell_type"] == "type 1").to_numpy()
    torn = ~muscle & (rng.random(900) < 0.2)
    shares = np.where(torn | muscle, rng.normal(0.45, 0.04, 900), 0.03)
    result = dc.qc(with_mito(cells, shares, torn), doublets=False, seed=seed)
    gone = result.obs["excluded"] == DYING
    assert gone[torn].mean() > 0.95 and gone[muscle].mean() < 0.05


def test_other_mitochondrial_genes_are_named_once(cells):
    torn = np.arange(900) < 60
    adata = with_mito(cells, np.where(torn, 0.5, 0.03), torn)
    adata.var_names = [*cells.var_names, *(f"organelle{n}" for n in range(5))]
    adata.write_h5ad("x.h5ad")
    assert "--mito-genes" in run("qc x.h5ad -o q.zarr")
    assert "matches no gene" in refused("qc x.h5ad --mito-genes MT-* -o other.zarr")
    Path("genes.txt").write_text("\n".join(adata.var_names[-5:]))
    assert "--mito-genes" not in run("qc x.h5ad --mito-genes genes.txt -o q.zarr --overwrite")
    Path("genes.txt").unlink()
    for obs in dc.cluster("q.zarr").obs, dc.cluster("x.h5ad", result="q.zarr").obs:
        assert obs["excluded"][torn].notna().all()
        assert obs["mito_fraction"].median() == pytest.approx(0.03, abs=0.005)
    assert "every gene" in refused("qc x.h5ad --mito-genes * -o other.zarr")


def test_each_sample_gets_a_verdict_and_the_figure_names_the_bad_ones(cells):
    def some(number):
        return cells[number * 100 :][:150].copy()

    samples = {f"good{n}": among_droplets(some(n), 600) for n in range(4)}
    samples["failed"] = among_droplets(cells[:20].copy(), 600)
    samples["much ambient RNA"] = among_droplets(some(5), 600, 300)
    samples["unlike the rest"] = thinned(some(6), np.ones(150, bool), 300)
    result = dc.qc(ad.concat(samples, label="lane", index_unique="-"), sample="lane")
    table = result.qc_summary()
    kinds = {name: text.partition(":")[0] for name, text in table["verdict"].items()}
    assert kinds == {name: name.strip("0123") for name in samples}
    assert table.loc["failed", "cells"] == 20
    lost = result.obs.query("excluded != 'empty droplet'").groupby("qc_sample")["excluded"]
    np.testing.assert_allclose(table["share lost"], lost.count() / lost.size())

    counts, *_, lowest, _ = dc.plot("qc", result).axes
    lines = [
        x for own in counts.collections if hasattr(own, "get_segments") for x in own.get_segments()
    ]
    limits = table[["fewest counts", "most counts"]].to_numpy().T.ravel()
    np.testing.assert_allclose([x[0, 1] for x in lines if len(x)], limits[~np.isnan(limits)])
    red = {text.get_text() for text in lowest.texts if text.get_color() != "black"}
    assert red == {"failed", "much ambient RNA", "unlike the rest"}


@pytest.mark.parametrize("kind", ["qc", "makeup"])
def test_figures_of_400_samples_fit_a_screen(atlas, clustered, kind):
    figure = dc.plot(kind, clustered, sample=(np.arange(2400) % 400).astype(str))
    assert figure.get_figwidth() < 16


def hard_case(name):
    """The files of a case that was made from real counts, with the truth in obs."""
    runpy.run_path(real("../tools/hard_samples.py"))[name](Path())
    return sorted(Path().glob("*.h5ad"))


def outcome(path, **options):
    result = dc.qc(path, **options)
    return result, ad.read_h5ad(path, backed="r").obs["truth"].to_numpy()


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
@pytest.mark.parametrize("name", ["high_ambient", "fractional_raw", "failed_capture"])
@pytest.mark.slow
def test_real_cells_among_droplets(name):
    for path in hard_case(name):
        result, truth = outcome(path, doublets=False, outliers=False)
        is_cell, found = truth == "cell", called(result)
        assert found[is_cell].mean() > 0.95 and found[~is_cell].sum() <= 0.01 * is_cell.sum()
    assert verdict(result).startswith("failed") == (name == "failed_capture")


@pytest.mark.parametrize("cut", [0, 20])
def test_a_real_raw_matrix(cut):
    raw = ad.read_h5ad(real("batches/raw_neurons_900_part.h5ad"))
    totals = totals_of(raw := raw[totals_of(raw) > cut].copy())
    found = called(dc.qc(raw, doublets=False))
    assert found[totals > 2000].all() and not found[totals < 100].any()


@pytest.mark.parametrize("name", ["young_kidney", "cao_worm_neuron", "zheng_facs"])
def test_real_cells_of_uneven_depth_are_neither_droplets_nor_doublets(name):
    result = dc.qc(labelled(name))
    assert called(result).all() and result.obs["doublet"].mean() < 0.05
    assert verdict(result) == "good"


@pytest.mark.parametrize("rate", [None, 0.25])
def test_a_real_superloaded_lane(rate):
    result, truth = outcome(*hard_case("superloaded_lane"), doublet_rate=rate)
    shares = result.obs["doublet"].groupby(truth).mean()
    assert shares["two types"] > 0.7 and shares["singlet"] < 0.03


def test_doublets_known_from_genotypes():
    adata = ad.read_h5ad(real("batches/kang_doublets.h5ad"))
    obs, truth = dc.qc(adata, sample="batch").obs, adata.obs["doublet"]
    assert average_precision_score(truth, obs["doublet_score"]) > 0.63
    assert f1_score(truth, obs["doublet"]) > 0.6


@pytest.mark.parametrize("name", ["mito_other_names", "mostly_dying", "mito_rich_type"])
def test_real_cells_that_are_rich_in_mitochondria(name):
    for path in hard_case(name):
        result, truth = outcome(path)
        kept = result.obs["excluded"].isna().groupby(truth).mean()
        assert kept.get("dying", 0) < 0.02 and kept.drop("dying", errors="ignore").min() > 0.95
    assert verdict(result).startswith("mostly dying") == (name == "mostly_dying")


def test_a_real_aggregation():
    hard_case("aggr_captures")
    assert dc.qc("aggr").obs["source"].value_counts().to_dict() == {"ctrl": 500, "stim": 500}
