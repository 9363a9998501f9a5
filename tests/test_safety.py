"""Nothing of the user's is lost, and no result is wrong in silence."""

import os
import pickle
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import ari, cli, dense, files_in, refusal, succeeds

import daskclust as dc

PIECES = [
    "::GFP",
    "*",
    "?",
    "[ab]",
    "{a,b}",
    " ",
    "%41",
    "#x",
    "$HOME",
    "é",
    ":",
    "'",
    "\\",
    "~",
    ";",
]
WRITERS = {
    "cluster IN": ".zarr .h5ad",
    "qc IN": ".zarr",
    "cut RESULT -k 2": ".zarr .h5ad",
    "tsne RESULT": ".zarr",
    "label RESULT --from cluster": ".zarr",
    "export RESULT": ".csv .parquet",
    "genes IN": ".csv",
    "markers IN --groupby donor": ".csv",
    "suggest IN --result RESULT --marker-sets SETS": ".csv",
    "proportions IN --groupby cell_type --sample donor": ".csv",
    "pseudobulk IN --groupby donor": ".h5ad .zarr",
    "reference IN --labels cell_type": ".npz",
    "map IN --reference IN --labels cell_type": ".zarr",
    "convert IN": ".zarr .h5ad",
    "oversample IN --cells 200": ".zarr",
    "report IN --result RESULT": ".html",
    "plot tree RESULT": ".png .svg .pdf",
}


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.slow
def test_odd_names_are_only_names(small, tmp_path, monkeypatch, command):
    rng = np.random.default_rng(list(WRITERS).index(command))
    small.write_h5ad("in.h5ad")
    for ending in WRITERS[command].split():
        folder, name = ("a" + "".join(rng.choice(PIECES, 3)) + tail for tail in ("::Cre", "::x"))
        for decoy in "a", "aa", f"{folder}/a", f"{folder}/aa":  # what a pattern or a URL would name
            (tmp_path / decoy).mkdir(parents=True, exist_ok=True)
            (tmp_path / decoy / "precious").write_text("mine")
        monkeypatch.chdir(tmp_path / folder)
        given = {"IN": f"{name}-in.zarr", "RESULT": f"{name}-r.zarr", "SETS": f"{name}-sets.csv"}
        dc.convert(tmp_path / "in.h5ad", given["IN"])
        dc.cluster(given["IN"], output=given["RESULT"])
        Path(given["SETS"]).write_text("name,gene\nx,gene1\n")
        before, output = files_in(tmp_path), Path(name + ending).absolute()
        for again in [], ["--overwrite"]:
            succeeds(
                *(given.get(word, word) for word in command.split()), "-o", output.name, *again
            )
        others = {k: x for k, x in files_in(tmp_path).items() if output not in (k, *k.parents)}
        assert output.exists() and others == before


def test_the_demo_keeps_the_users_files():
    Path("markers.csv").write_text("mine")
    assert "markers.csv" in refusal("demo", "-o", ".", "--cells", 200)
    assert files_in(".") == {Path("markers.csv"): b"mine"}


def test_overwrite_spares_inputs_other_kinds_and_additions(small):
    small.write_h5ad("in.h5ad")
    succeeds("cluster", "in.h5ad", "-o", "r.zarr")
    succeeds("genes", "in.h5ad", "-o", "genes.csv")
    succeeds("cluster", "in.h5ad", "-o", "noted.zarr")
    Path("noted.zarr/notes.txt").write_text("mine")
    Path("w.csv").write_text("gene,weight\ngene1,2\n")
    before = files_in(".")
    for command in [
        "cluster in.h5ad --result r.zarr -o r.zarr",
        "genes in.h5ad --weights w.csv -o w.csv",
        "markers in.h5ad --groupby donor -o genes.csv",
        "cluster in.h5ad -o noted.zarr",
    ]:
        refusal(*command.split(), "--overwrite")
    assert files_in(".") == before


@pytest.mark.parametrize(("name", "mode"), [("r.zarr", 0o700), ("r.h5ad", 0o600)])
def test_overwrite_keeps_links_and_privacy(small, name, mode):
    dc.cluster(small, output=name)
    os.chmod(name, mode)
    os.symlink(name, link := f"link-{name}")
    dc.cluster(small, k=2, output=link, overwrite=True)
    assert os.path.islink(link) and stat.S_IMODE(os.stat(name).st_mode) == mode
    assert len(dc.read_result(name).labels.categories) == 2


def test_curation_survives_annotate_and_write(small):
    result = dc.cluster(small)
    result.annotate(small)
    small.obs.loc[small.obs["cluster"] == "2", "cluster"] = "0"
    curated = list(small.obs["cluster"])
    result.annotate(small)
    assert list(small.obs["cluster_original"]) == curated != list(small.obs["cluster"])
    result.obs["mine"] = curated
    result.write("r.zarr")
    assert list(ad.read_zarr("r.zarr").obs["mine"]) == curated


def test_jobs_that_share_a_work_dir_keep_their_work(small):
    dc.save_reference(small, "ref.npz", labels="cell_type")
    first, second = (dc.map_to_reference(small, reference="ref.npz", work_dir="work") for _ in "ab")
    expected = second.embedding()
    del second
    np.testing.assert_array_equal(first.embedding(), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_result_outlives_pickling_and_a_forked_child(small):
    result = dc.cluster(small)
    expected, pickled = result.embedding(), pickle.dumps(result)
    if not (child := os.fork()):
        result.leases[0].remove()
        os._exit(0)
    os.waitpid(child, 0)
    np.testing.assert_array_equal(result.embedding(), expected)
    del result
    np.testing.assert_array_equal(pickle.loads(pickled).embedding(), expected)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_killed_python_call_leaves_no_counts(atlas_path, tmp_path, how):
    code = (
        f"import daskclust as dc; r = dc.cluster({str(atlas_path)!r}); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes
    ) as process:
        process.stdout.readline()
        assert files_in(tmp_path)
        process.send_signal(how)
    deadline = time.monotonic() + 20
    while os.listdir(tmp_path):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_input_saved_again_during_a_run_gives_no_result(atlas, monkeypatch):
    from daskclust.analyses.atlas import passes

    atlas.write_h5ad("in.h5ad")
    draw = passes.draw_and_refit
    monkeypatch.setattr(
        passes, "draw_and_refit", lambda *x: atlas[::-1].write_h5ad("in.h5ad") or draw(*x)
    )
    assert "changed" in refusal("cluster", "in.h5ad", "-o", "r.zarr")
    assert not os.path.exists("r.zarr")


def test_a_result_of_other_cells_with_the_same_names_is_refused(atlas, clustered):
    other = dc.simulate(2400, genes=600, types=6, seed=9)
    with pytest.raises(dc.InputError, match="other counts"):
        dc.markers(other, result=clustered, groupby="cluster")
    assert len(dc.markers(atlas[:, :400].copy(), result=clustered, groupby="cluster")) == 6 * 400


def test_a_replaced_result_is_not_mixed_with_its_successor(small):
    first = dc.cluster(small, output="r.zarr")
    dc.cluster(small[::-1].copy(), output="r.zarr", overwrite=True)
    with pytest.raises(dc.InputError, match="replaced"):
        first.embedding()


def test_excluded_cells_stay_out_unless_asked_for(small):
    kept = dense(small.X).sum(axis=1) >= 1500
    result, expected = dc.cluster(small, min_counts=1500), small[kept].copy()
    assert dc.pseudobulk(small, groupby="donor", result=result).X.sum() == expected.X.sum()
    assert dc.heterogeneity(small, result=result)["total_counts"].sum() == expected.X.sum()
    assert dc.markers(small, groupby="donor", result=result).equals(
        dc.markers(expected, groupby="donor")
    )
    dc.convert(small, "c.zarr", result=result)
    assert list(ad.read_zarr("c.zarr").obs_names) == list(expected.obs_names)
    assert (
        dc.pseudobulk(small, groupby="donor", result=result, include_excluded=True).X.sum()
        == small.X.sum()
    )


def test_repeated_options_all_count(small):
    small.write_h5ad("in.h5ad")
    succeeds("markers", "in.h5ad", "--groupby", "cell_type", "--groupby", "donor", "-o", "a.csv")
    succeeds("markers", "in.h5ad", "--groupby", "cell_type", "donor", "-o", "b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert "type 0_donor 1" in set(pd.read_csv("a.csv")["cluster"])
    assert "--seed" in refusal("cluster", "in.h5ad", "--seed", 1, "--seed", 2, "-o", "r.zarr")
    chosen = dc.open("in.h5ad", where="donor=donor 1")
    assert chosen.X.shape[0] == len(chosen.obs) == (small.obs["donor"] == "donor 1").sum()


def test_another_thread_gets_the_same_result(atlas_path, clustered):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(dc.cluster, [atlas_path] * 2):
            np.testing.assert_array_equal(result.embedding(), clustered.embedding())


@pytest.mark.parametrize("size", [2, 5])
def test_small_batches_without_an_effect_cost_nothing(atlas, size):
    batches = np.random.default_rng(0).permutation(2400) // size
    assert ari(dc.cluster(atlas, batch=batches).labels, atlas.obs["cell_type"]) > 0.99


def test_no_mitochondrial_genes_give_no_share(clustered):
    assert clustered.obs["mito_fraction"].isna().all()


@pytest.mark.parametrize("name", ["c.zarr", "c.h5ad"])
def test_a_converted_subset_goes_through_scanpy(atlas, clustered, name):
    import scanpy as sc

    dc.convert(atlas, name, result=clustered, where="cluster=0,1")
    adata = ad.read_zarr(name) if name.endswith("zarr") else ad.read_h5ad(name)
    sc.pp.calculate_qc_metrics(adata, percent_top=[20], out=False)
    np.testing.assert_array_equal(adata.obs["n_genes_by_counts"], adata.obs["detected_genes"])
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.tl.rank_genes_groups(adata, "cluster")
    assert adata.uns["rank_genes_groups"]["names"].dtype.names == ("0", "1")
    np.testing.assert_array_equal(
        adata.obsm["X_daskclust"], clustered.embedding()[clustered.labels.codes < 2]
    )


def test_huge_values_never_sum_to_negative_ones():
    adata = ad.AnnData(sparse.csr_matrix(np.array([[2.0**63, 1], [2.0**63, 5], [3, 9]])))
    assert dense(dc.pseudobulk(adata, groupby=["a", "a", "b"]).X).tolist() == [[2.0**64, 6], [3, 9]]


def test_a_long_outage_in_the_block_stage_is_reported_and_resumed(
    atlas_path, clustered, monkeypatch
):
    def outage(*_):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr("daskclust.engine.storage.failures.RETRY_PAUSES", (0,) * 4)
        patch.setattr("daskclust.analyses.atlas.passes.nearest", outage)
        code, _, said = cli("cluster", atlas_path, "-o", "r.zarr")
    assert (code, "Traceback" in said, "Input/output" in said) == (1, False, True)
    assert "Continuing" in succeeds("cluster", atlas_path, "-o", "r.zarr")
    assert list(dc.read_result("r.zarr").labels) == list(clustered.labels)


def test_annotate_refuses_other_cells_with_the_same_names(clustered):
    with pytest.raises(dc.InputError, match="other counts"):
        clustered.annotate(dc.simulate(2400, genes=600, seed=9))


def test_an_atlas_to_pass_on_names_no_folders(small, tmp_path):
    dc.save_reference(small, "ref.npz", labels="cell_type")
    dc.convert(small, "atlas.h5ad", result=dc.map_to_reference(small, reference="ref.npz"))
    assert tmp_path.name.encode() not in Path("atlas.h5ad").read_bytes()
