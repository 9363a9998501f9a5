"""From raw droplets to clean cells; sample sheets, selections, and tables by sample."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.metrics import average_precision_score
from support import among_droplets, dense, labelled, real, thinned, with_doublets

import daskclust as dc
from daskclust.analyses.qc.droplets import Ambient, monte_carlo_p_values


@pytest.mark.parametrize("call", [dc.qc, dc.cluster])
@pytest.mark.parametrize("data", ["simulated", "baron_human1"])
@pytest.mark.slow
def test_a_small_type_is_told_from_empty_droplets(call, data):
    cells = dc.simulate(1500, genes=800, depth=5000) if data == "simulated" else labelled(data)
    small = cells.obs.isin(["type 3", "delta"]).any(axis=1).to_numpy()
    raw = among_droplets(thinned(cells, small, 300), 20_000)
    called = ~call(raw).obs["excluded"].isin(["empty droplet", "no counts"]).to_numpy()
    own, droplets = called[: cells.n_obs], called[cells.n_obs :]
    assert own[~small].all() and own[small].mean() > 0.9 and droplets.sum() <= 10


@pytest.mark.parametrize("data", ["simulated", "kang_stim"])
def test_a_minority_of_droplets_is_told_from_shallow_cells(data):
    cells = (
        dc.simulate(1500, genes=800, depth=3000)
        if data == "simulated"
        else labelled(data)[::4].copy()
    )
    empty = dc.qc(among_droplets(cells, 700), doublets=False).obs["excluded"] == "empty droplet"
    assert not empty[: cells.n_obs].any() and empty[cells.n_obs :].mean() > 0.99
    shallow = thinned(cells, np.arange(cells.n_obs) % 3 == 0, 50)
    assert dc.cluster(shallow).labels.notna().all()


def test_p_values_match_an_exact_sum():
    ambient = Ambient(np.array([0.6, 0.3, 0.1]), 20.0)
    every = np.array([(a, b, 8 - a - b) for a in range(9) for b in range(9 - a)])
    chances = stats.dirichlet_multinomial.pmf(every, 20 * ambient.shares, 8)
    exact = [chances[chances <= own * (1 + 1e-9)].sum() for own in chances]
    observed = ambient.log_chances(sparse.csr_matrix(every))[:, 0]
    found = monte_carlo_p_values(ambient, np.full(len(every), 8), observed, 40_000, 0)
    np.testing.assert_allclose(found, exact, atol=0.01)


@pytest.mark.parametrize("depth", [60, 1500])
def test_a_filtered_matrix_loses_no_cell_to_rows_of_zeros(depth):
    cells = dc.simulate(500, genes=300, depth=depth)
    padded = ad.AnnData(sparse.vstack([cells.X, sparse.csr_matrix((8000, 300))], "csr"))
    assert dc.cluster(padded).labels[:500].notna().all()


def test_doublets_are_found_and_singlets_left(atlas):
    mixed, truth = with_doublets(atlas, 200)
    obs = dc.qc(mixed).obs
    assert average_precision_score(truth, obs["doublet_score"]) > 0.95
    assert obs["doublet"][truth].mean() > 0.85 and obs["doublet"][~truth].mean() < 0.01
    assert ((obs["excluded"] == "doublet") == obs["doublet"]).all()
    assert dc.qc(atlas).obs["doublet"].mean() < 0.02


def test_doublets_known_from_hashing():
    adata = ad.read_h5ad(real("extra/stoeckius_hashing_lines.h5ad"))
    assert average_precision_score(adata.obs["doublet"], dc.qc(adata).obs["doublet_score"]) > 0.38


def test_samples_are_judged_alone_whatever_the_order_or_the_workers(atlas, client):
    expected = dc.qc(atlas, sample="donor").obs
    shuffled = atlas[np.random.default_rng(0).permutation(2400)].copy()
    found = dc.qc(shuffled, sample="donor", client=client).obs.loc[atlas.obs_names]
    pd.testing.assert_frame_equal(found, expected)
    alone = dc.qc(atlas[atlas.obs["donor"] == "donor 2"].copy()).obs
    np.testing.assert_array_equal(alone["doublet_score"], expected["doublet_score"][alone.index])


def test_outliers_go_and_a_small_type_stays():
    adata = dc.simulate(2000, genes=600, depth=6000)
    small, broken = (
        (adata.obs["cell_type"] == "type 5").to_numpy(),
        np.flatnonzero(adata.obs["cell_type"] == "type 0")[:20],
    )
    counts = dense(thinned(adata, small, 500).X)
    counts[:, 0] = np.random.default_rng(0).poisson(0.04 * counts.sum(axis=1))
    counts[broken, 0] *= 20
    adata = ad.AnnData(counts, var=pd.DataFrame(index=["MT-CO1", *adata.var_names[1:]]))
    result = dc.qc(adata, doublets=False)
    assert (result.obs["excluded"].iloc[broken] == "too many mitochondrial counts").all()
    others = [dc.qc(adata, doublets=False, seed=seed) for seed in range(1, 5)]
    assert np.mean([x.obs["excluded"][small].isna() for x in [result, *others]]) > 0.9
    row = result.summary().iloc[0]
    assert (row["barcodes"], row["cells"]) == (2000, result.obs["excluded"].isna().sum())


def test_a_large_sample_is_judged_in_parts_whatever_the_order(atlas, monkeypatch):
    monkeypatch.setattr("daskclust.analyses.qc.passes.PART_CELLS", 1400)
    mixed, truth = with_doublets(atlas, 200)
    obs = dc.qc(mixed).obs
    assert obs["doublet"][truth].mean() > 0.7 and obs["doublet"][~truth].mean() < 0.01
    assert obs["qc_sample"].nunique() == 1
    backwards = dc.qc(mixed[::-1].copy()).obs.loc[mixed.obs_names]
    np.testing.assert_array_equal(backwards["doublet_score"], obs["doublet_score"])


def test_sheets_add_keys_for_samples_and_for_cells(small):
    Path("samples.csv").write_text("donor,age\ndonor 0,20\ndonor 1,40\ndonor 2,60\ndonor 3,80\n")
    pd.DataFrame({"call": np.arange(150) % 3}, small.obs_names)[::-1].to_csv("cells.csv")
    age, call = 20 + 20 * small.obs["donor"].cat.codes, np.arange(150) % 3
    for where, expected in [(["age>30", "age<70"], age.between(30, 70)), ("call!=1", call != 1)]:
        opened = dc.open(small, obs=["samples.csv", "cells.csv"], where=where)
        assert list(opened.obs.index) == list(small.obs_names[expected])
    Path("typo.csv").write_text("donor,age\ndonor 0,20\ndonnor 1,40\n")
    with pytest.raises(dc.InputError, match="donnor 1"):
        dc.pseudobulk(small, obs="typo.csv", groupby="age")


def test_pseudobulk_goes_straight_into_pydeseq2():
    from pydeseq2.dds import DeseqDataSet
    from pydeseq2.ds import DeseqStats

    adata = dc.simulate(600, genes=60, types=1, donors=6)
    treated = adata.obs["donor"].cat.codes.to_numpy() >= 3
    adata.obs["condition"], adata.X = np.where(treated, "drug", "none"), dense(adata.X)
    adata.X[treated, 7] *= 4
    dc.pseudobulk(adata, groupby="donor", output="bulk.h5ad")
    model = DeseqDataSet(adata=ad.read_h5ad("bulk.h5ad"), design="~condition", n_cpus=1, quiet=True)
    model.deseq2()
    (test := DeseqStats(model, ["condition", "drug", "none"], n_cpus=1, quiet=True)).summary()
    assert test.results_df["padj"].idxmin() == "gene7"
    assert test.results_df["log2FoldChange"]["gene7"] == pytest.approx(2, abs=0.2)


def test_proportions(small):
    small = small[(small.obs["donor"] != "donor 0") | (small.obs["cell_type"] != "type 2")].copy()
    table = dc.proportions(small, groupby="cell_type", sample="donor")
    expected = pd.crosstab(small.obs["donor"], small.obs["cell_type"], normalize="index")
    np.testing.assert_allclose(
        table.pivot(index="donor", columns="cell_type", values="share"), expected
    )


def test_a_sheet_may_be_a_data_frame(small):
    sheet = pd.DataFrame({"donor": small.obs["donor"].cat.categories, "arm": list("abab")})
    assert list(dc.pseudobulk(small, obs=sheet, groupby="donor").obs["arm"]) == list("abab")


def test_a_sheet_may_have_two_keys(small):
    sheet = small.obs.drop_duplicates().reset_index(drop=True)
    sheet["number"] = range(len(sheet))
    expected = small.obs.merge(sheet, how="left")["number"]
    assert list(dc.open(small, obs=sheet).obs["number"]) == list(expected)
