"""A result stands for its inputs, is split, dropped from and replaced, and keeps its history."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from support import ari, files_in, refused, report_data, run, stored, texts

import daskclust as dc

pytestmark = pytest.mark.usefixtures("small_maps")


def truth():
    return pd.concat([stored(f"in/{name}.h5ad").obs["truth"] for name in "ab"]).to_numpy()


@pytest.mark.parametrize(
    "command",
    [
        "markers {} --groupby cluster --top 5",
        "genes {} --groupby truth",
        "proportions {} --groupby cluster --sample donor",
    ],
)
def test_a_result_gives_what_its_inputs_do(study, command):
    run(command.format("r.zarr") + " -o short.csv")
    run(command.format("'in/*' --result r.zarr") + " -o long.csv")
    assert Path("short.csv").read_text() == Path("long.csv").read_text()


@pytest.mark.parametrize("move", [os.rename, shutil.copytree])
def test_it_brings_its_reading_sheet_and_batch_wherever_both_go(small, move):
    Path("project/data").mkdir(parents=True)
    small.layers["twice"] = 2 * small.X
    small.write_h5ad("project/data/in.h5ad")
    Path("sheet.csv").write_text("donor,site\ndonor 0,x\ndonor 1,x\ndonor 2,y\ndonor 3,y\n")
    Path("features.txt").write_text("gene1\nabsent\n")
    reading = "--layer twice --drop-features features.txt --obs sheet.csv"
    run(f"cluster project/data/in.h5ad {reading} --batch site -o project/r.zarr")
    move("project", "moved")
    shutil.rmtree("project", ignore_errors=True)
    os.remove("features.txt")
    os.rename("sheet.csv", "new.csv")
    bulk = dc.pseudobulk("moved/r.zarr", groupby="site")
    assert "gene1" not in bulk.var_names and list(bulk.obs_names) == ["x", "y"]
    assert bulk.X.sum() == 2 * (small.X.sum() - small[:, "gene1"].X.sum())
    again = dc.cluster("moved/r.zarr")
    np.testing.assert_array_equal(again.embedding(), dc.read_result("moved/r.zarr").embedding())
    Path("new.csv").write_text("site,donor\np,donor 0\nq,donor 1\nr,donor 2\ns,donor 3\n")
    assert list(dc.pseudobulk("moved/r.zarr", groupby="site", obs="new.csv").obs_names) == [*"pqrs"]


def test_inputs_that_are_gone_are_asked_for(study):
    run("cluster 'in/*' -o r.zarr --overwrite")
    os.rename("in", "elsewhere")
    for command in (
        "markers r.zarr -o m.csv",
        "split r.zarr --where cluster=0 -o s.zarr",
        "plot map r.zarr --color donor -o m.png",
    ):
        said = refused(command)
        assert "no longer at" in said and "--result" in said
    run("proportions r.zarr -o shares.csv")
    run("split 'elsewhere/*' --result r.zarr --where cluster=0 -k 2 -o s.zarr")
    run("markers s.zarr -o m.csv")


def test_a_result_of_an_anndata_finds_it_but_does_not_keep_it(small):
    data = small.copy()
    result = dc.cluster(data)
    assert dc.markers(result).equals(dc.markers(data, groupby=result))
    result.write("r.zarr")
    with pytest.raises(dc.InputError, match="in memory"):
        dc.markers("r.zarr")


def test_groups_are_the_names_or_else_the_clusters(study):
    assert set(dc.markers("r.zarr", top=1)["cluster"]) == set("012345")
    named = dc.label("r.zarr", names=dict.fromkeys("012", "T") | dict.fromkeys("345", "B"))
    assert list(dc.pseudobulk(named).obs_names) == ["T", "B"]
    assert list(dc.proportions(named)["cell_type"]) == ["T", "B"] * 2
    with pytest.raises(dc.InputError, match="--groupby"):
        dc.markers("in/a.h5ad")


def test_any_column_of_the_input_colours_a_map_or_chooses_cells(study):
    mapped = dc.tsne("r.zarr", output="m.zarr")
    stored("m.zarr")[::-1].copy().write_h5ad("sorted.h5ad")
    for path in "m.zarr", "sorted.h5ad":
        dots = dc.plot("map", path, color="truth").axes[0].collections[0]
        colours = dict(zip(map(tuple, dots.get_offsets()), map(str, dots.get_facecolors())))
        assert ari([colours[tuple(x)] for x in mapped.embedding("X_tsne")], truth()) == 1
        table = dc.export(path, where="truth=type 1")
        assert set(table["cell"]) == set(study.index[truth() == "type 1"])


def assert_valid(result):
    obs, tree = result.obs.dropna(subset="cluster"), result.tree
    assert hierarchy.is_valid_linkage(tree.linkage) and hierarchy.is_monotonic(tree.linkage)
    np.testing.assert_array_equal(tree.sizes, np.bincount(obs["cluster_leaf"]))
    for key in "cluster_coarse", "cluster", "cluster_fine":
        by_scipy = hierarchy.fcluster(tree.linkage, obs[key].nunique(), "maxclust")
        assert ari(by_scipy[obs["cluster_leaf"]], obs[key]) == 1
    assert obs["cluster_confidence"].between(0, 1).all()
    assert result.summary()["top_genes"].all()
    assert ari(result.cut().labels, result.labels) == 1


@pytest.mark.parametrize("method", ["atlas", "sharp", "scec"])
def test_split_finds_the_types_and_leaves_the_rest(study, method):
    before = dc.tsne(dc.cluster("in/*", method=method, k=2))
    before = dc.label(before, names={"1": "rest"})
    chosen = np.asarray(before.labels == "0")
    result = dc.split(before, where="cluster=0", k=3, output="s.zarr")
    alone = dc.cluster("in/*", method=method, k=3, where=chosen)
    assert texts(result.labels[chosen]) == [str(2 + int(x)) for x in alone.labels[chosen]]
    assert set(result.labels[~chosen]) == {"1"}
    assert texts(result.obs["cell_type"]) == ["rest" if x == "1" else x for x in result.labels]
    np.testing.assert_array_equal(result.embedding("X_tsne"), before.embedding("X_tsne"))
    assert_valid(result)
    if method == "atlas":
        best = dc.markers(result, groupby="cluster", rank_by="specificity", top=10)
        for cluster, genes in result.summary()["top_genes"].items():
            assert genes.split(", ")[0] in set(best["gene"][best["cluster"] == cluster])
        assert result.summary()["supported"].all()


def test_split_takes_the_results_own_settings(study):
    settings = {"batch": "donor", "exclude_genes": "gene1*", "genes": 50, "seed": 3}
    before = dc.cluster("in/*", k=2, **settings)
    alone = dc.cluster("in/*", k=7, where=before.labels == "0", **settings)
    result = dc.split(before, where="cluster=0", k=7)
    assert ari(result.labels[before.labels == "0"], alone.labels.dropna()) == 1


def test_split_coarser_finer_in_part_and_never_with_an_old_number(study):
    coarser = dc.split("r.zarr", where="cluster=0,1,2,3", resolution=0.5)
    assert list(coarser.labels.categories) == ["4", "5", "6", "7"]
    finer = dc.split(dc.label(coarser, drop="7"), where="cluster=4", resolution=2)
    assert list(finer.labels.categories) == ["5", "6", "8", "9"]
    part = dc.split("r.zarr", where=["cluster=0", "source=a"], k=2)
    untouched = (study["cluster"] != "0") | (study["source"] == "b")
    assert texts(part.labels[untouched]) == texts(study["cluster"][untouched])
    for result in coarser, finer, part:
        assert_valid(result)
    assert texts(dc.split("r.zarr", where="cluster=0").labels) == texts(study["cluster"])


def test_a_converted_atlas_can_be_split(study):
    run("convert r.zarr -o atlas.h5ad")
    found, expected = (dc.split(x, where="cluster=0,1", k=3) for x in ("atlas.h5ad", "r.zarr"))
    assert texts(found.labels) == texts(expected.labels)


def test_dropped_clusters_stay_out(study):
    dc.tsne("r.zarr", output="m.zarr")
    run("label m.zarr --drop 1,4 -o d.zarr")
    gone, result = study["cluster"].isin(["1", "4"]), dc.read_result("d.zarr")
    assert texts(result.obs["excluded"]) == ["dropped" if x else None for x in gone]
    assert texts(result.labels) == texts(study["cluster"].mask(gone))
    assert list(np.isnan(result.embedding("X_tsne")[:, 0])) == list(gone)
    assert_valid(result)
    for later in result.cut(k=7), dc.cluster(result), dc.qc(result, doublets=False, outliers=False):
        assert texts(later.obs["excluded"]) == texts(result.obs["excluded"])
    assert dc.pseudobulk(result, groupby="source").obs["n_cells"].sum() == (~gone).sum()
    assert "every cell" in refused("label d.zarr --drop 0,2,3,5 -o e.zarr")


def test_what_a_subclustering_dropped_leaves_the_atlas(study):
    sub = dc.cluster("r.zarr", where="cluster=0", k=2)
    result = dc.label("r.zarr", sub={"T": dc.label(sub, drop=1)})
    assert list(result.obs["excluded"].notna()) == list(sub.labels == "1")


@pytest.mark.parametrize("name", ["r.zarr", "r.h5ad"])
@pytest.mark.parametrize(
    "command", ["umap", "tsne", "label --drop 2", "cut -k 3", "split --where cluster=0 -k 2"]
)
@pytest.mark.slow
def test_a_result_may_replace_itself(study, name, command):
    dc.read_result("r.zarr").write(name, overwrite=True)
    run(f"{command} {name} -o beside.h5ad")
    assert "--overwrite" in refused(f"{command} {name} -o {name}")
    run(f"{command} {name} -o {name} --overwrite")
    found, expected = stored(name), stored("beside.h5ad")
    pd.testing.assert_frame_equal(found.obs, expected.obs)
    for key, values in expected.obsm.items():
        np.testing.assert_array_equal(found.obsm[key], values)
    assert not list(Path().glob("*.work"))


def test_an_atlas_with_counts_is_never_replaced_by_its_result(study):
    run("convert r.zarr -o atlas.zarr")
    before = files_in("atlas.zarr")
    refused("label atlas.zarr --drop 1 -o atlas.zarr --overwrite")
    assert files_in("atlas.zarr") == before


def test_a_colleagues_names_are_not_overwritten(study, monkeypatch):
    from daskclust.outputs import writer

    fill = writer._fill

    def meanwhile(*arguments):
        fill(*arguments)
        monkeypatch.setattr(writer, "_fill", fill)
        dc.label("r.zarr", names={"1": "theirs"}, output="r.zarr", overwrite=True)

    monkeypatch.setattr(writer, "_fill", meanwhile)
    assert "replaced" in refused("label r.zarr --drop 1 -o r.zarr --overwrite")
    assert "theirs" in set(stored("r.zarr").obs["cell_type"])


KILLER = """
import os, shutil, signal, sys
import daskclust as dc
from daskclust.outputs import output

def then_die(owner, name, turn):
    real, calls = getattr(owner, name), []
    def dying(*arguments, **options):
        found = real(*arguments, **options)
        calls.append(arguments)
        if len(calls) == turn:
            os.kill(os.getpid(), signal.SIGKILL)
        return found
    setattr(owner, name, dying)

{}
dc.label("r.zarr", drop="1", output="r.zarr", overwrite=True)
"""


@pytest.mark.parametrize(
    ("when", "is_new"),
    [
        ("then_die(os, 'replace', 40)", False),
        ("then_die(output, 'exchange', 1)", sys.platform == "linux"),
        ("output.exchange = lambda *_: False; then_die(os, 'rename', 2)", False),
        ("output.exchange = lambda *_: False; then_die(os, 'rename', 3)", True),
    ],
)
@pytest.mark.slow
def test_it_is_whole_or_unchanged_after_a_kill(study, when, is_new):
    assert subprocess.run([sys.executable, "-c", KILLER.format(when)]).returncode == -signal.SIGKILL
    expected = study["cluster"].mask((study["cluster"] == "1") & is_new)
    assert texts(dc.read_result("r.zarr").labels) == texts(expected)
    run("label r.zarr --drop 1 -o r.zarr --overwrite")
    assert "1" not in set(stored("r.zarr").obs["cluster"])


def test_the_history_and_the_methods_say_what_was_done(study):
    Path("n.csv").write_text("cluster,name\n1,B\n2,B\n5,naive\n")
    for line in [
        "qc 'in/*' --min-genes 330 --no-doublets -o a.zarr",
        "cluster a.zarr --where 'donor!=donor 3' --exclude-genes 'gene1?' -k 5 --batch source "
        "-o b.zarr",
        "split b.zarr --where cluster=0 -k 2 -o b.zarr --overwrite",
        "label b.zarr --names n.csv --drop 4 -o b.zarr --overwrite",
        "report b.zarr -o b.html",
    ]:
        run(line)
    result, sizes = dc.read_result("b.zarr"), stored("b.zarr").obs["excluded"].value_counts()
    assert [step.command for step in result.history] == ["qc", "cluster", "split", "label"]
    by_step = pd.DataFrame([step.left_out for step in result.history]).sum()
    assert by_step.to_dict() == sizes[sizes > 0].to_dict()
    info, methods = run("info b.zarr"), report_data("b.html")["methods"]
    assert "3. split: where=cluster=0, k=2" in info
    for fact in [
        "fewer than 330 detected genes",
        f"{sizes['too few genes']} (too few genes)",
        "selected by donor!=donor 3",
        "10 genes (gene1?)",
        "effect of source",
        "k = 5",
        "clusters 5 and 6",
        f"The {sizes['dropped']} cells of cluster 4 were dropped",
        "1 and 2 as B",
        "4 cell types, 2 of them without a name",
    ]:
        assert fact in methods and fact in info
    assert "Doublets" not in methods and os.getcwd() not in Path("b.html").read_text("utf-8")


def test_the_methods_have_a_subclusterings_settings_until_it_is_discarded(study):
    run("cluster r.zarr --where cluster=1,2 -k 3 --genes 200 -o t.zarr")
    run("label r.zarr --sub T=t.zarr -o n.zarr")
    cells = study["cluster"].isin(["1", "2"]).sum()
    fact = f"{cells:,} cells were clustered again (where=cluster=1,2, method=atlas, k=3, genes=200,"
    run("convert n.zarr -o atlas.h5ad")
    assert fact in run("info n.zarr") and fact in run("info atlas.h5ad")
    run("label n.zarr --from donor -o m.zarr")
    said = run("info m.zarr")
    assert "clustered again" not in said and "were taken from donor" in said
    stored("r.zarr")[7:].copy().write_zarr("fewer.zarr")
    assert "7 cells were then removed outside daskclust" in run("info fewer.zarr")


def test_settings_may_be_numpy_numbers(small):
    result = dc.cluster(small, k=np.int64(2), seed=np.int64(1), min_counts=np.float64(1))
    assert result.cut(resolution=np.float64(2)).history[0].settings["k"] == 2


def test_dropped_cells_stay_out_when_a_results_embedding_is_clustered(study):
    run("label r.zarr --drop 5 -o n.zarr")
    result = dc.cluster("n.zarr", use_rep="X_daskclust")
    assert list(result.obs["excluded"] == "dropped") == list(study["cluster"] == "5")
    assert [step.command for step in result.history] == ["cluster", "label", "cluster"]


def test_a_sheets_cell_type_is_never_replaced_by_old_names(small):
    sheet = small.obs[["cell_type"]]
    del small.obs["cell_type"]
    named = dc.label(dc.cluster(small, obs=sheet), names={"0": "T"})
    obs = dc.cluster(named).obs
    assert "cell_type" not in obs and texts(obs["cell_type_original"]) == texts(sheet["cell_type"])


def test_converting_again_keeps_one_column_of_the_authors_names(atlas):
    atlas[:600].write_h5ad("first.h5ad")
    atlas[600:].write_h5ad("new.h5ad")
    dc.convert(dc.label(dc.cluster("first.h5ad"), names={"0": "T"}), "atlas.h5ad")
    renamed = dc.label("atlas.h5ad", names={"T": "T cell"})
    dc.convert([renamed, dc.map_to_reference("new.h5ad", reference=renamed)], "both.h5ad")
    obs = stored("both.h5ad").obs
    assert [key for key in obs if "original" in key] == ["cell_type_original"]
    assert texts(obs["cell_type_original"]) == texts(atlas.obs["cell_type"])
