"""A name lands on the cells that it was given for, or the step is refused with the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import refused, run, save_report_names, stored, texts

import daskclust as dc

pytestmark = pytest.mark.usefixtures("small_maps")


def names_of(path):
    return texts(stored(path).obs["cell_type"])


def named(clusters, names):
    return [names.get(cluster, cluster) for cluster in texts(clusters)]


def suggested(result, names, **options):
    table = dc.suggest(result, marker_sets={"a": ["gene1"]}, **options)
    return table.assign(name=table["cluster"].map(names).fillna(""))


@pytest.fixture
def t_cells(study):
    run("cluster r.zarr --where cluster=1,2 -k 2 -o t.zarr")
    return stored("t.zarr").obs["cluster"]


def test_a_subclusterings_typed_numbers_are_not_taken_for_the_atlases(study, t_cells):
    Path("n.csv").write_text("cluster,name\n0,Resting B\n1,Active B\nT,T cell\n")
    assert "write T.0" in refused("label r.zarr --sub T=t.zarr --names n.csv -o n.zarr")
    Path("n.csv").write_text("cluster,name\nT.0,Resting B\n0,Mono\n")
    run("label r.zarr --sub T=t.zarr --names n.csv -o n.zarr")
    parts = ("T." + t_cells.astype(object)).fillna(study["cluster"].astype(object))
    assert names_of("n.zarr") == named(parts, {"T.0": "Resting B", "0": "Mono"})


def test_a_reports_names_go_only_to_its_own_clusters(study, t_cells):
    run("report t.zarr -o t.html")
    save_report_names("t.html", {"0": "Resting B"})
    run("label r.zarr --sub T=t.zarr --names n.csv -o n.zarr")
    assert [name == "Resting B" for name in names_of("n.zarr")] == list(t_cells == "0")
    run("cluster later.h5ad -o other.zarr")
    for more in "", "--from cluster":
        assert "another clustering" in refused(f"label other.zarr --names n.csv {more} -o o.zarr")


def test_after_a_cut_a_number_means_the_new_cluster(study):
    Path("n.csv").write_text("cluster,name\n0,T\n")
    run("label r.zarr --names n.csv -o n.zarr")
    run("cut n.zarr --resolution 2 -o c.zarr")
    new = stored("c.zarr").obs["cluster"].astype(object)
    target = next(x for x in "12345" if not (new == x).equals(study["cluster"] == x))
    Path("n.csv").write_text(f"cluster,name\n{target},X\n")
    run("label c.zarr --names n.csv -o m.zarr")
    assert names_of("m.zarr") == list(
        new.mask(study["cluster"] == "0", "T").mask(new == target, "X")
    )


def test_from_does_not_switch_the_check_off(study):
    suggested("r.zarr", dict.fromkeys("012345", "T")).to_csv("n.csv", index=False)
    pd.read_csv("n.csv").drop(columns="identity").to_csv("sizes.csv", index=False)
    run("cut r.zarr -k 2 -o c.zarr")
    for file in "n.csv", "sizes.csv":
        said = refused(f"label c.zarr --names {file} --from cluster -o n.zarr")
        assert "another clustering" in said and "--from" not in said


def test_a_name_for_a_subdivided_cluster_never_goes_to_one_part(study):
    run("cluster r.zarr --where cluster=0 -k 2 -o m.zarr")
    for rows, cause in ("0,Mono\n", "write 0.0"), ("0,Mono\n5,B\n", "--sub Mono=RESULT"):
        Path("n.csv").write_text(f"cluster,name\n{rows}")
        assert cause in refused("label r.zarr --sub 0=m.zarr --names n.csv -o n.zarr")
    run("label r.zarr --sub 0=m.zarr -o n.zarr")
    assert "subdivided" in refused("label n.zarr --names n.csv -o m2.zarr")
    Path("n.csv").write_text("cluster,name\n0.0,Mono\n5.0,B\n")
    assert "decimals" in refused("label n.zarr --names n.csv -o m2.zarr")


def test_a_file_whose_columns_were_sorted_apart_is_refused(study):
    table = suggested("r.zarr", {"0": "T", "1": "B"})
    table[["cluster", "name"]] = table[["cluster", "name"]].to_numpy()[::-1]
    with pytest.raises(dc.InputError, match="sorted or edited"):
        dc.label("r.zarr", names=table)


def test_a_file_holds_for_the_same_cells_however_they_are_stored(study):
    table = suggested("r.zarr", {"0": "T"}, where="source=a")
    stored("r.zarr")[::-1].copy().write_h5ad("sorted.h5ad")
    run("convert r.zarr -o atlas.h5ad")
    for path in "sorted.h5ad", "atlas.h5ad":
        obs = dc.label(path, names=table).obs.loc[study.index]
        assert texts(obs["cell_type"]) == named(study["cluster"], {"0": "T"})


def test_an_authors_cell_type_is_kept_apart(atlas, clustered):
    dc.convert(atlas, "atlas.h5ad", result=clustered)
    obs = dc.label("atlas.h5ad", names={"0": "T"}).obs
    assert texts(obs["cell_type"]) == named(clustered.labels, {"0": "T"})
    assert texts(obs["cell_type_original"]) == texts(atlas.obs["cell_type"])
    from_theirs = dc.label(clustered, names={"type 0": "T"}, from_="cell_type").obs
    assert texts(from_theirs["cell_type"]) == named(atlas.obs["cell_type"], {"type 0": "T"})


def test_a_cleared_name_is_removed_and_suggest_clears_none(study):
    result = dc.label("r.zarr", names={"0": "T", "1": "T", "2": "B"})
    cleared = dc.label(result, names={"1": "", "2": None})
    assert texts(cleared.obs["cell_type"]) == named(study["cluster"], {"0": "T"})
    table = dc.suggest(result, marker_sets={"a": ["gene1"], "b": ["gene1"]})
    assert dc.label(result, names=table).obs["cell_type"].equals(result.obs["cell_type"])


def test_clusters_merged_by_number_are_not_joined_by_a_later_one(study):
    result = dc.label("r.zarr", names={"0": "5"}).cut(resolution=2)
    assert list(result.obs["cell_type"] == "earlier 5") == list(study["cluster"].isin(["0", "5"]))


def test_one_file_serves_through_drops_and_splits(study):
    table = suggested("r.zarr", {"0": "T", "1": "B", "5": "doublets"})
    table["drop"] = np.where(table["cluster"] == "5", "yes", "")
    result = dc.split(dc.label("r.zarr", names=table), where="cluster=0", k=2)
    table.loc[1, "name"] = "B cell"
    obs = dc.label(result, names=table).obs
    assert texts(obs["cell_type"]) == named(study["cluster"], {"0": "T", "1": "B cell", "5": None})
    assert set(obs["excluded"].dropna()) == {"dropped: doublets"}
    with pytest.raises(dc.InputError, match="has been split"):
        dc.label(result, names={"0": "CD4 T"})
    with pytest.raises(dc.InputError, match="Write yes"):
        dc.label(result, names=table.assign(drop="maybe"))


def test_a_dropped_clusters_row_never_names_the_one_that_takes_its_number(study):
    table = suggested("r.zarr", {"0": "gone"})[:1]
    result = dc.label(dc.label("r.zarr", drop="0").cut(), names=table)
    assert texts(result.obs["cell_type"]) == texts(result.labels)


@pytest.mark.parametrize("labels", ["cell_type", "cluster"])
def test_a_mapped_sample_follows_the_atlases_names(study, labels):
    first = {"0": "T", "1": "B", "2": "NK", "3": "NK", "4": "DC"}
    atlas = dc.label("r.zarr", names=first)
    mapped = dc.map_to_reference("later.h5ad", reference=atlas, labels=labels)
    changes = {"T": "B", "B": "T", "NK": "Other", "DC": "Other"}
    atlas = dc.label(atlas, names=changes, drop="5")
    dc.convert([atlas, mapped], "both.h5ad")
    both = stored("both.h5ad").obs
    expected = named(named(mapped.labels, first), changes | {"5": None})
    assert texts(both["cell_type"][both["source"] == "later"]) == list(filter(None, expected))
    assert set(dc.proportions([atlas, mapped])["cell_type"]) <= {"T", "B", "Other", "unassigned"}

    divided = dc.label(dc.split(atlas, where="cluster=0", k=2), names={"6": "naive"})
    with pytest.raises(dc.InputError, match="divided since"):
        dc.proportions([divided, mapped])


def test_a_sample_is_not_drawn_on_a_map_that_was_made_again(study):
    atlas = dc.tsne("r.zarr")
    mapped = dc.map_to_reference("later.h5ad", reference=atlas)
    dc.convert([atlas, mapped], "same.h5ad")
    dc.convert([dc.tsne(atlas, seed=1), mapped], "other.h5ad")
    assert np.isfinite(stored("same.h5ad").obsm["X_tsne"]).all()
    assert "X_tsne" not in stored("other.h5ad").obsm


def test_a_number_that_was_given_as_a_name_means_the_cells_that_show_it(study):
    merged = dc.label("r.zarr", names={"3": "2"})
    both = list(study["cluster"].isin(["2", "3"]))
    assert list(dc.label(merged, names={"2": "T"}).obs["cell_type"] == "T") == both
    assert list(dc.label(merged, drop="2").obs["excluded"].notna()) == both
    assert texts(dc.label(merged, names={"3": ""}).obs["cell_type"]) == texts(study["cluster"])


def test_a_merge_by_hand_in_obs_is_kept(study):
    result = dc.label("r.zarr", names={"0": "T"})
    result.obs.loc[result.obs["cell_type"] == "3", "cell_type"] = "2"
    names = dc.label(result, names={"1": "B"}).obs["cell_type"]
    assert texts(names) == named(study["cluster"], {"0": "T", "1": "B", "3": "2"})


def test_a_file_that_is_applied_again_keeps_every_part_of_a_subclustering(study, t_cells):
    table = suggested("r.zarr", {"1": "T", "2": "T"})
    spliced = dc.label(dc.label("r.zarr", names=table), sub={"T": "t.zarr"})
    assert dc.label(spliced, names=table).obs["cell_type"].equals(spliced.obs["cell_type"])


def test_names_that_are_replaced_or_passed_over_are_told(study):
    dc.label("r.zarr", names={"0": "Mono"}, drop="5").write("n.zarr")
    Path("n.csv").write_text("cluster,name\n0,B\n5,NK\n")
    said = run("label n.zarr --names n.csv -o m.zarr")
    assert f"Mono → B ({(study['cluster'] == '0').sum()} cells)" in said
    assert "rows for '5' change nothing" in said


def test_a_mapped_sample_keeps_its_own_names_and_its_numbers(study):
    atlas = dc.label("r.zarr", names={"0": "T"})
    mapped = dc.label(dc.map_to_reference("later.h5ad", reference=atlas), names={"1": "mine"})
    dc.convert([atlas, mapped], "both.h5ad")
    obs = dc.label("both.h5ad", names={"T": "T cell"}).obs
    expected = named(mapped.labels, {"T": "T cell", "1": "mine"})
    assert texts(obs["cell_type"][obs["source"] == "later"]) == expected


def test_samples_mapped_before_and_after_a_rename_need_their_atlas(study):
    stored("later.h5ad").write_h5ad("last.h5ad")
    atlas = dc.label("r.zarr", names={"0": "T"})
    renamed = dc.label(atlas, names={"T": "T cell"})
    early = dc.map_to_reference("later.h5ad", reference=atlas)
    late = dc.map_to_reference("last.h5ad", reference=renamed)
    with pytest.raises(dc.InputError, match="Give the atlas too"):
        dc.proportions([early, late])
    assert "T" not in set(dc.proportions([renamed, early, late])["cell_type"])
    by_number = dc.map_to_reference("last.h5ad", reference=renamed, labels="cluster")
    with pytest.raises(dc.InputError, match="different columns"):
        dc.proportions([renamed, early, by_number])


def test_a_finer_column_of_names_does_not_turn_a_mapped_sample_away(study):
    atlas = dc.label("r.zarr", names={"0": "T", "1": "T"})
    mapped = dc.map_to_reference("later.h5ad", reference=atlas)
    atlas = dc.label(atlas, names={"0": "CD4", "1": "CD8", "2": "B"}, column="fine")
    dc.convert([atlas, mapped], "both.h5ad")
    obs = stored("both.h5ad").obs
    assert texts(obs["fine"][obs["source"] == "later"]) == named(mapped.labels, {"2": "B"})
