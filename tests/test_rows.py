"""A result's rows are matched to the right cells, and none is lost."""

import os
import shutil
from pathlib import Path
from unittest import mock

import anndata as ad
import numpy as np
import pytest
import zarr
from scipy import sparse
from support import among_droplets, cli, refused, report_data, run, stored, texts

import daskclust as dc
from daskclust.engine.progress import Reporter
from daskclust.engine.run import Run
from daskclust.engine.storage.location import Location
from daskclust.engine.threads import threads
from daskclust.engine.workstore import WorkStore
from daskclust.results import matching

pytestmark = pytest.mark.usefixtures("small_maps")


@pytest.mark.parametrize("name", ["s.zarr", "s.h5ad"])
@pytest.mark.parametrize("kept", [1600, 700])
def test_a_result_that_was_sorted_and_saved_again(study, name, kept):
    result = stored("r.zarr")
    rows = np.argsort(study["cluster_confidence"].to_numpy())[:kept]
    (result[rows].copy().write_zarr if name.endswith("zarr") else result[rows].copy().write_h5ad)(
        name
    )
    expected = result[np.sort(rows)]
    for number, given in enumerate([name, f"'in/*' --result {name}"]):
        run(f"convert {given} -o {number}.h5ad")
        found = stored(f"{number}.h5ad")
        assert list(found.obs_names) == list(expected.obs_names)
        assert texts(found.obs["cluster"]) == texts(expected.obs["cluster"])
        np.testing.assert_array_equal(found.obsm["X_daskclust"], expected.obsm["X_daskclust"])


def test_a_result_that_was_sorted_in_its_own_store(atlas_path):
    result = dc.cluster(atlas_path, output="r.zarr")
    expected, obs = texts(result.labels), result.obs[::-1]
    ad.io.write_elem(zarr.open_group("r.zarr", use_consolidated=False), "obs", obs)
    assert texts(dc.open("r.zarr").obs["cluster"]) == expected


def test_an_input_in_another_order_or_in_part(atlas, clustered):
    for rows in np.arange(2400)[::-1], np.arange(100, 900):
        found = dc.open(atlas[rows].copy(), result=clustered).obs["cluster"]
        assert texts(found) == texts(clustered.labels[rows])


@pytest.mark.parametrize("layout", ["csr", "csc", "dense"])
def test_counts_are_compared_throughout(atlas, clustered, layout):
    rows = np.r_[:300, 600:300:-1, 300, 601:2400]  # away from the start, the middle and the end
    atlas.X = {"csr": sparse.csr_matrix, "csc": sparse.csc_matrix}.get(layout, np.array)(
        atlas.X[rows].toarray()
    )
    with pytest.raises(dc.InputError, match="other counts"):
        dc.proportions(atlas, result=clustered, sample="donor")


def test_stored_zeros_and_fewer_genes_are_the_same_cells(atlas, clustered):
    counts, expected = atlas.X.toarray(), dc.proportions(atlas, result=clustered, sample="donor")
    counts[
        np.random.default_rng(0).random(counts.shape) < np.random.default_rng(1).random((2400, 1))
    ] += 0.5
    padded = atlas.copy()
    padded.X = sparse.csr_matrix(counts)
    padded.X.data[:] = np.floor(padded.X.data)
    for data in padded, atlas[:, 1:].copy():
        assert dc.proportions(data, result=clustered, sample="donor").equals(expected)


def test_exchanged_qc_results_never_turn_droplets_into_cells():
    expected = []
    for number in range(5):
        raw = among_droplets(dc.simulate(150, genes=300, types=2, seed=number), 1500)
        raw = raw[np.random.default_rng(number).permutation(raw.n_obs)].copy()
        raw.obs_names = [f"AAAC{n}" for n in range(raw.n_obs)]
        raw.write_h5ad(f"s{number}.h5ad")
        obs = dc.qc(f"s{number}.h5ad", doublets=False, output=f"q{number}.zarr").obs
        expected += list(obs.index[obs["excluded"].isna()] + f"-s{number}")
    results = [f"q{number}.zarr" for number in (0, 3, 2, 1, 4)]
    dc.convert("s?.h5ad", "all.h5ad", result=results)
    assert list(stored("all.h5ad").obs_names) == expected
    unnamed = [stored(f"s{number}.h5ad") for number in range(5)]
    with pytest.raises(dc.InputError, match="other counts"):
        dc.convert(unnamed, "again.h5ad", result=results)


def test_samples_that_share_a_few_barcodes_are_not_one(small):
    result = dc.cluster(small)
    other = small.copy()
    other.obs_names = [name if n < 5 else f"x{name}" for n, name in enumerate(small.obs_names)]
    with pytest.raises(dc.InputError, match="not of these cells"):
        dc.markers(other, result=result)


@pytest.mark.parametrize(
    "damage", [os.remove, lambda path: os.truncate(path, os.path.getsize(path) - 3)]
)
@pytest.mark.parametrize(
    "chunk",
    ["obs/cluster/codes/0", "obs/_index/0", "obsm/X_daskclust/0.0", "uns/daskclust/tree/sizes/0"],
)
@pytest.mark.slow
def test_a_lost_or_truncated_chunk_is_refused(study, damage, chunk):
    damage(f"r.zarr/{chunk}")
    for command in "label r.zarr --from cluster -o n.zarr", "label r.zarr --drop 1 -o n.h5ad":
        assert "damaged" in refused(command)
    assert not list(Path().glob("n.*"))
    assert "damaged" in refused("label r.zarr --from cluster -o r.zarr --overwrite")


@pytest.mark.parametrize("has_links", [True, False])
def test_results_share_no_file(study, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    embedding = stored("r.zarr").obsm["X_daskclust"]
    run("label r.zarr --from cluster -o n.zarr")
    run("label r.zarr --from cluster -o n.zarr --overwrite")
    run("label n.zarr --drop 1 -o n.zarr --overwrite")
    np.testing.assert_array_equal(stored("n.zarr").obsm["X_daskclust"], embedding)
    assert {path.stat().st_nlink for path in Path("n.zarr").rglob("*") if path.is_file()} == {1}


def test_names_whose_hashes_differ_only_in_their_last_bits_are_sorted():
    rng = np.random.default_rng(0)
    hashes = rng.choice([-(2**63), -(2**40), 0, 2**62], 1000) + rng.permutation(1000)
    found, rows = matching._sorted(hashes)
    np.testing.assert_array_equal(found, np.sort(hashes))
    np.testing.assert_array_equal(rows, np.argsort(hashes))


def test_a_column_of_zeros_is_no_lost_chunk(small):
    result = dc.cluster(small, k=1)
    result.obs["zeros"] = 0
    result.write("r.zarr")
    stored("r.zarr").write_zarr("theirs.zarr")
    for path in "r.zarr", "theirs.zarr":
        assert dc.read_result(path).obs.equals(result.obs)


@pytest.mark.parametrize("order", ["r.zarr t.zarr", "t.zarr r.zarr"])
def test_an_atlas_is_converted_whole_with_its_subclustering(study, order):
    run("cluster r.zarr --where cluster=0 -k 2 -o t.zarr")
    run(f"convert 'in/*' {''.join(f'--result {x} ' for x in order.split())} -o a.h5ad")
    atlas, sub = stored("a.h5ad"), stored("t.zarr")
    assert texts(atlas.obs["cluster"]) == texts(study["cluster"])
    assert texts(atlas.obs["cluster_t"]) == texts(sub.obs["cluster"])
    np.testing.assert_array_equal(atlas.obsm["X_daskclust"], stored("r.zarr").obsm["X_daskclust"])
    np.testing.assert_array_equal(atlas.obsm["X_daskclust_t"], sub.obsm["X_daskclust"])
    run("cut r.zarr -k 2 -o c.zarr")
    assert "only one" in refused("convert r.zarr c.zarr -o b.h5ad")


def test_converting_again_keeps_every_embedding(study):
    dc.tsne("r.zarr", where="cluster=0,1", output="0.zarr")
    run("convert 0.zarr -o 0.h5ad")
    for turn in 1, 2:
        run(f"cluster {turn - 1}.h5ad --seed {turn} -o {turn}.zarr")
        run(f"convert {turn - 1}.h5ad --result {turn}.zarr -o {turn}.h5ad")
    run("convert 2.h5ad --result 2.zarr -o 3.h5ad")
    found = stored("3.h5ad").obsm
    assert len(found) == 4
    for turn in range(3):
        for values in stored(f"{turn}.zarr").obsm.values():
            assert any(np.array_equal(values, own, equal_nan=True) for own in found.values())


def test_a_reference_from_an_atlas_with_a_map_of_one_lineage(study):
    dc.convert(dc.tsne("r.zarr", where="cluster=0,1"), "atlas.h5ad")
    plain = stored("atlas.h5ad")
    plain.uns = {}
    plain.write_h5ad("plain.h5ad")
    for name in "atlas", "plain":
        run(f"reference {name}.h5ad --labels cluster -o {name}.npz")
        mapped = dc.map_to_reference("later.h5ad", reference=f"{name}.npz")
        on_map = np.isfinite(mapped.embedding("X_tsne")[:, 0])
        assert (on_map == mapped.labels.isin(["0", "1"])).mean() > 0.97


def test_a_new_sample_has_a_source_beside_a_converted_atlas(study):
    run("convert r.zarr -o atlas.h5ad")
    run("map later.h5ad --reference atlas.h5ad -o m.zarr")
    for results in ["atlas.h5ad", "m.zarr"], ["r.zarr", "m.zarr"], ["m.zarr"]:
        table = dc.proportions(["atlas.h5ad", "later.h5ad"], result=results, sample="source")
        assert table.groupby("source", observed=True)["cells"].sum().to_dict() == dict.fromkeys(
            ["a", "b", "later"], 800
        )
    run("convert atlas.h5ad m.zarr -o both.h5ad")
    assert stored("both.h5ad").obs["donor"].notna().all()
    shutil.copy("later.h5ad", "a.h5ad")
    result = dc.cluster(["both.h5ad", "a.h5ad"], batch="source")
    assert list(result.obs["cluster_batch"].value_counts()) == [800] * 4


def test_files_of_one_name_are_samples_of_their_own(study):
    for folder, name in ("d1", "a"), ("d2", "b"):
        os.renames(f"in/{name}.h5ad", f"{folder}/counts.h5ad")
        run(f"qc {folder}/counts.h5ad --no-doublets -o {folder}.zarr")
    result = dc.cluster(["d1.zarr", "d2.zarr"])
    assert texts(result.obs["qc_sample"]) == ["d1"] * 800 + ["d2"] * 800
    assert list(result.qc_summary().index) == ["d1", "d2"]


def test_a_resumed_report_has_the_map_of_its_own_options(study, monkeypatch):
    run("report r.zarr -o plain.html")
    with monkeypatch.context() as patch:
        patch.setattr("daskclust.app.report.describe_groups", lambda *_: 1 / 0)
        assert cli("report", "r.zarr", "--memberships", "-o", "r.html")[0] == 1
    run("report r.zarr -o r.html")
    assert report_data("r.html")["x"] == report_data("plain.html")["x"]
    assert "Continuing" in run("report r.zarr --memberships -o r.html --overwrite")
    assert report_data("r.html")["x"] != report_data("plain.html")["x"]


CALLS = []


def doubled(values):
    CALLS.append(values)
    return 2 * values


def test_a_checkpoint_follows_from_the_arguments_and_not_the_progress_text(tmp_path):
    store = WorkStore(Location.of(tmp_path))
    for text, values, calls in ("first", [1, 2], 1), ("other", [1, 2], 1), ("first", [1, 3], 2):
        with threads(1) as scheduler:
            again = Run(scheduler, Reporter(), open_store=lambda: store, resumable=True)
            assert list(again.map(text, doubled, [(np.array(values),)])[0]) == [
                2 * x for x in values
            ]
        assert len(CALLS) == calls
