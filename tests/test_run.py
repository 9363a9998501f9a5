"""`run` is the public steps in order, on one cluster, and continues where it was stopped."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import among_droplets, files_in, refused, report_data, run, stored
from test_formats import write_tenx_folder

import daskclust as dc
from daskclust.engine import local
from daskclust.inputs.formats.market import MarketMatrix

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_maps")]
COMMAND = "run 'in/*' --obs sheet.csv --batch source --marker-sets sets.csv -o out"
OUTPUTS = {"atlas.zarr", "markers.csv", "names.csv", "report.html"}


@pytest.fixture(scope="session")
def _raw(_atlas, tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    cells = _atlas[np.random.default_rng(0).permutation(2400)]
    for name, own in {"a": cells[:400], "b": cells[400:800], "failed": cells[800:815]}.items():
        write_tenx_folder(among_droplets(own, 3000), folder / "in" / name)
    best = dc.markers(_atlas, groupby="cell_type", rank_by="specificity", top=4)
    best[["cluster", "gene"]].to_csv(folder / "sets.csv", index=False)
    (folder / "sheet.csv").write_text("Sample,condition\na,x\nb,y\nfailed,y\n")
    return folder


@pytest.fixture
def raw(_raw):
    shutil.copytree(_raw, ".", dirs_exist_ok=True)


@pytest.fixture
def parsed(monkeypatch):
    """The matrix files that were parsed, once for each time."""
    files, scatter = [], MarketMatrix.scatter
    monkeypatch.setattr(
        MarketMatrix, "scatter", lambda own, job: files.append(own.location) or scatter(own, job)
    )
    return files


def stop_in(monkeypatch, target):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(target, interrupt)
        dc.run("in/*", "out", batch="source", marker_sets="sets.csv")


def test_it_equals_its_steps_and_says_what_to_do_next(raw, parsed):
    printed = run(COMMAND)
    assert len(parsed) == 3 and {path.name for path in Path("out").iterdir()} == OUTPUTS
    for step in (
        "qc 'in/*' --obs sheet.csv -o q.zarr",
        "cluster q.zarr --batch source -o c.zarr",
        "umap c.zarr -o atlas.zarr",
        "markers atlas.zarr -o markers.csv",
        "suggest atlas.zarr --marker-sets sets.csv -o names.csv",
        "report atlas.zarr -o report.html",
    ):
        run(step)
    whole, apart = stored("out/atlas.zarr"), stored("atlas.zarr")
    pd.testing.assert_frame_equal(whole.obs, apart.obs)
    for name in "X_daskclust", "X_umap":
        np.testing.assert_array_equal(whole.obsm[name], apart.obsm[name])
    assert dc.read_result("out/atlas.zarr").history == dc.read_result("atlas.zarr").history
    for name in "markers.csv", "names.csv":
        assert Path("out", name).read_bytes() == Path(name).read_bytes()
    assert report_data("out/report.html") == report_data("report.html")

    kept, samples, _, page, command = printed.strip().splitlines()[-5:]
    assert kept.startswith(f"{whole.obs['cluster'].notna().sum()} of ")
    assert samples.startswith("Samples to distrust: failed (") and page.endswith("out/report.html")
    run(command.partition("daskclust ")[2])
    shares = dc.proportions("out/atlas.zarr", sample="condition")
    assert set(shares["cell_type"]) == {f"type {n}" for n in range(6)}


def test_one_cluster_of_workers_serves_all_steps(small, monkeypatch):
    started, embedded = [], local.embedded_cluster
    monkeypatch.setattr(local, "embedded_cluster", lambda n: started.append(n) or embedded(n))
    small.write_h5ad("in.h5ad")
    result = dc.run("in.h5ad", "out", workers=2)
    assert started == [2]
    assert result.labels.equals(dc.cluster(dc.qc("in.h5ad")).labels)


@pytest.mark.parametrize(
    ("target", "repeated"),
    [
        ("daskclust.api.qc.check_samples", {"qc", "cluster", "markers"}),
        ("daskclust.app.run.umap", {"markers"}),
        ("daskclust.app.report.save_page", set()),
    ],
)
def test_a_rerun_does_only_what_is_left(raw, parsed, monkeypatch, target, repeated):
    stop_in(monkeypatch, target)
    called = set()
    for name in "qc", "cluster", "markers":
        step = getattr(dc, name)
        monkeypatch.setattr(
            f"daskclust.app.run.{name}",
            lambda *a, name=name, step=step, **k: called.add(name) or step(*a, **k),
        )
    result = dc.run("in/*", "out", batch="source", marker_sets="sets.csv")
    assert called == repeated and len(parsed) == 3
    assert {path.name for path in Path("out").iterdir()} == OUTPUTS
    assert result.labels.equals(dc.cluster(dc.qc("in/*"), batch="source").labels)


def test_a_late_refusal_keeps_the_earlier_steps(raw, parsed, monkeypatch):
    def refuse(*_, **__):
        raise dc.InputError("Raise --memory.")

    with monkeypatch.context() as patch:
        patch.setattr("daskclust.app.run.markers", refuse)
        assert "stay in" in refused(COMMAND)
    monkeypatch.setattr("daskclust.app.run.cluster", refuse)
    run(f"{COMMAND} --memory 8GB")
    assert len(parsed) == 3 and {path.name for path in Path("out").iterdir()} == OUTPUTS


def test_a_rerun_spares_an_atlas_that_was_named_meanwhile(raw, monkeypatch):
    stop_in(monkeypatch, "daskclust.app.report.save_page")
    run("label out/atlas.zarr --names out/names.csv -o out/atlas.zarr --overwrite")
    before = files_in("out/atlas.zarr")
    with pytest.raises(dc.InputError, match="--overwrite"):
        dc.run("in/*", "out", batch="source", marker_sets="sets.csv")
    assert files_in("out/atlas.zarr") == before and Path("out/atlas.zarr.work").exists()


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--batch donr", "no obs column 'donr'"),
        ("--sample donr", "no obs column 'donr'"),
        ("--tissue blood", "only to --marker-sets"),
        ("--exclude-genes XIST", "matches no gene"),
        ("--marker-sets sheet.csv", "holds genes of the data"),
        ("--marker-sets sets.csv --tissue blood", "no column of tissue"),
    ],
)
def test_a_late_steps_mistake_is_refused_at_once(raw, parsed, option, cause):
    assert cause in refused(f"run 'in/*' {option} -o out")
    assert not parsed and not Path("out").exists()


def test_the_users_files_are_never_replaced(raw, parsed):
    Path("out").mkdir()
    Path("out/names.csv").write_text("cluster,name\n0,mine\n")
    assert "never replaced" in refused(f"{COMMAND} --overwrite")
    assert "is a file" in refused("run 'in/*' -o sets.csv")
    assert files_in("out") == {Path("out/names.csv"): b"cluster,name\n0,mine\n"} and not parsed


def test_logged_values_in_memory_go_without_qc(small, capsys):
    small.X = small.X.multiply(1e4 / small.X.sum(axis=1)).tocsr().log1p().astype("f4")
    result = dc.run(small, "out")
    assert "could not be checked" in capsys.readouterr().err
    assert result.labels.equals(dc.cluster(small).labels)
    assert set(dc.markers(result)["cluster"]) == set(result.labels)
    assert "--overwrite" in str(pytest.raises(dc.InputError, dc.run, small, "out").value)
    assert len(dc.run(small, "out", k=1, overwrite=True).labels.categories) == 1
    assert not Path("out/markers.csv").exists()
