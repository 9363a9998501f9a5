"""Inputs as the field's tools and people save them: each gives the clean result, or says why
not."""

import gzip
import zipfile
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse
from support import dense, real, refusal, succeeds

import daskclust as dc

IDS = [f"ENSG{n:011}" for n in range(120)]
BARCODES = ["".join("ACGT"[n >> 2 * k & 3] for k in range(16)) for n in range(150)]


@pytest.fixture
def counts(small):
    return pd.DataFrame(dense(small.X).astype(int), BARCODES, IDS)


def annotated(counts, **more):
    return ad.AnnData(sparse.csr_matrix(counts.to_numpy("f4")), counts[[]], counts.T[[]], **more)


def logged(counts):
    return np.log1p(1e4 * counts / counts.to_numpy().sum(axis=1, keepdims=True))


def reads_as(data, counts, **options):
    np.testing.assert_allclose(dc.open(data, **options).X.compute().toarray(), counts, rtol=1e-6)


def write_market(folder, counts, matrix, genes, cells, genes_in_rows=True, gene_line="{0}\t{0}"):
    Path(folder).mkdir(parents=True)
    io.mmwrite(
        f"{folder}/{matrix}", sparse.coo_matrix((counts.T if genes_in_rows else counts).to_numpy())
    )
    Path(folder, genes).write_text("".join(f"{gene_line.format(x)}\n" for x in counts.columns))
    Path(folder, cells).write_text("".join(f"{x}\n" for x in counts.index))


TENX = "matrix.mtx", "features.tsv", "barcodes.tsv"
FOLDERS = {
    "run/outs/filtered_gene_bc_matrices/GRCh38": ("matrix.mtx", "genes.tsv", "barcodes.tsv"),
    "run/outs/filtered_feature_bc_matrix": TENX,
    "run/outs/count/filtered_feature_bc_matrix": TENX,
    "run/outs/per_sample_outs/a/count/sample_filtered_feature_bc_matrix": TENX,
    "run/Solo.out/Gene/filtered": TENX,
    "run/counts_unfiltered": (
        *(f"cells_x_genes.{x}" for x in ("mtx", "genes.txt", "barcodes.txt")),
        False,
        "{}",
    ),
    "run/alevin": ("quants_mat.mtx", "quants_mat_cols.txt", "quants_mat_rows.txt", False, "{}"),
}


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_tools_folder(counts, folder):
    write_market(folder, counts, *FOLDERS[folder])
    for given in "run", folder, f"{folder}/{FOLDERS[folder][0]}":
        reads_as(given, counts)


def test_parse(counts):
    write_market("run", counts, "count_matrix.mtx", "all_genes.csv", "cell_metadata.csv", False)
    pd.DataFrame({"gene_id": IDS, "gene_name": IDS, "genome": "hg38"}).to_csv(
        "run/all_genes.csv", index=False
    )
    pd.DataFrame({"bc_wells": BARCODES, "sample": "a"}).to_csv("run/cell_metadata.csv", index=False)
    reads_as("run", counts)
    assert list(dc.open("run").obs.index) == BARCODES


def test_matrix_market_with_padding_or_more_values(counts):
    write_market("run", counts, *TENX)
    banner, *lines = Path("run/matrix.mtx").read_text().splitlines()
    Path("run/matrix.mtx").write_text(
        "\n".join([banner, *(x.replace(" ", " \t ") for x in lines), ""])
    )
    reads_as("run", counts)
    Path("run/matrix.mtx").write_text(
        "\n".join([banner, *lines[:2], *(f"{x} 1 2" for x in lines[2:]), ""])
    )
    assert "numbers a line" in refusal("genes", "run", "-o", "g.csv")


@pytest.mark.parametrize("first,is_title", [("gene_id", True), ('"x"', True), ("Zfp1", False)])
def test_a_list_with_a_line_too_many_needs_a_title(counts, first, is_title):
    write_market("run", counts, *TENX)
    Path("run/features.tsv").write_text("\n".join([first, *counts.columns]))
    if is_title:
        reads_as("run", counts)
    else:
        assert "must come from one run" in refusal("info", "run")


def test_fractions_in_a_file_that_declares_integers(counts):
    write_market("run", counts / 2, *TENX)
    path = Path("run/matrix.mtx")
    path.write_text(path.read_text().replace("real", "integer"))
    assert dc.open("run", units="counts").X.compute().sum() == counts.to_numpy().sum() / 2


def test_two_genomes_by_prefix(counts):
    names = [
        f"{'GRCh38' if n < 70 else 'mm10__'}_{'MT-CO1' if n == 0 else f'g{n}'}" for n in range(120)
    ]
    write_market("run", counts.set_axis(names, axis=1), *TENX)
    assert "--genome" in refusal("genes", "run", "-o", "g.csv")
    reads_as("run", counts.iloc[:, 70:], genome="mm10")
    share = counts.iloc[:, 0] / counts.iloc[:, :70].sum(axis=1)
    np.testing.assert_allclose(
        dc.cluster("run", genome="GRCh38").obs["mito_fraction"], share, rtol=1e-5
    )


TABLES = {
    "summary rows": lambda x: pd.concat(
        [x.T, pd.DataFrame(999, ["N_unmapped", "__no_feature"], x.index)]
    ).to_csv(),
    "id columns": lambda x: x.assign(fov=1, cell_ID=range(150), seurat_clusters=2).to_csv(),
    "featureCounts": lambda x: (
        "# Program:featureCounts\n"
        + pd.concat(
            [
                pd.DataFrame({"Chr": 1, "Start": 5, "End": 90, "Strand": "+", "Length": 85}, IDS),
                x.T,
            ],
            axis=1,
        ).to_csv(sep="\t", index_label="Geneid")
    ),
    "row numbers": lambda x: x.T.rename_axis("gene").reset_index().to_csv(),
    "gaps in symbols": lambda x: pd.concat(
        [pd.Series(["A1BG", None] * 60, IDS, name="symbol"), x.T], axis=1
    ).to_csv(),
    "long": lambda x: x.T.stack().rename_axis(["gene", "cell"]).rename("count").to_csv(sep="\t"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables_give_only_the_genes(counts, kind):
    Path("counts.txt").write_text(TABLES[kind](counts))
    opened = dc.open("counts.txt")
    found = pd.DataFrame(opened.X.compute().toarray(), opened.obs.index, opened.var.index)
    assert found.shape == counts.shape and (found.loc[BARCODES, IDS] == counts).all(axis=None)


def test_points_between_thousands_are_refused(counts):
    counts.iloc[0, 0] = 1500
    counts.T.map("{:,}".format).replace(",", ".", regex=True).to_csv("counts.csv", sep=";")
    assert "thousands" in refusal("genes", "counts.csv", "-o", "g.csv")


def test_what_is_left_out_is_said(counts):
    adata = annotated(counts)
    adata.var["Type"] = ["Antibody Capture"] * 3 + ["Gene Expression"] * 117
    adata.write_h5ad("a.h5ad")
    said = succeeds("genes", "a.h5ad", "--drop-features", IDS[9], "-o", "g.csv")
    assert IDS[0] in said and IDS[9] in said and len(pd.read_csv("g.csv")) == 116
    annotated(counts.set_axis([f"chr1:{n}00-{n}90" for n in range(120)], axis=1)).write_h5ad(
        "b.h5ad"
    )
    assert "--all-features" in refusal("genes", "b.h5ad", "-o", "b.csv")


@pytest.mark.parametrize("layer", ["whole", "smoothed", "a part", "empty for some"])
def test_a_layer_replaces_x_only_if_it_is_the_counts_behind_it(counts, layer):
    values = {
        "whole": counts,
        "smoothed": counts.rolling(9, min_periods=1).mean() * 7,
        "a part": np.random.default_rng(0).binomial(counts, 0.2),
        "empty for some": counts * (np.arange(150) < 75)[:, None],
    }[layer]
    adata = annotated(logged(counts), layers={"any": sparse.csr_matrix(np.asarray(values, "f4"))})
    assert dc.cluster(adata).uns["matrix"].split()[0] == ("any" if layer == "whole" else "X")


def test_shallow_fractions_need_units(counts):
    shallow = counts.clip(upper=5) * np.random.default_rng(0).uniform(0.5, 1, counts.shape)
    annotated(shallow).write_h5ad("a.h5ad")
    assert "--units" in refusal("cluster", "a.h5ad", "-o", "r.zarr")
    reads_as("a.h5ad", shallow, units="counts")


def test_genes_are_matched_by_id_without_its_version(counts):
    annotated(counts[:70]).write_h5ad("a.h5ad")
    annotated(counts[70:].add_suffix(".7").iloc[:, ::-1]).write_h5ad("b.h5ad")
    reads_as(["a.h5ad", "b.h5ad"], counts)
    ad.AnnData(counts.to_numpy("f4")).write_h5ad("unnamed.h5ad")
    refusal("genes", "a.h5ad", "unnamed.h5ad", "-o", "g.csv")


def test_looms_in_two_gene_orders(counts):
    for name, part in ("a", counts[:70]), ("b", counts[70:].iloc[:, ::-1]):
        with h5py.File(f"{name}.loom", "w") as file:
            file["matrix"], file["row_attrs/gene_names"] = part.T, list(part.columns)
            file["col_attrs/CellID"] = list(part.index)
    reads_as(["a.loom", "b.loom"], counts)


def test_mudata(counts):
    with h5py.File("a.h5mu", "w") as file:
        file.attrs["encoding-type"] = "MuData"
        ad.io.write_elem(file, "obs", counts[[]])
        ad.io.write_elem(
            file, "mod", {"rna": annotated(counts), "prot": annotated(counts.iloc[:, :5])}
        )
    reads_as("a.h5mu", counts)


@pytest.mark.parametrize("name", ["zstd", "blosc", "lz4"])
def test_plugin_filters_are_read_on_workers_too(counts, client, name):
    import hdf5plugin

    annotated(counts).write_h5ad("a.h5ad")
    with h5py.File("a.h5ad", "r+") as file:  # Blosc crashes on the text in obs
        del file["X"]
        filtered = {"compression": hdf5plugin.FILTERS[name], "chunks": (30,)}
        ad.io.write_elem(file, "X", sparse.csr_matrix(counts.to_numpy()), dataset_kwargs=filtered)
    assert list(dc.heterogeneity("a.h5ad", client=client)["total_counts"]) == list(counts.sum())


def test_packed_files_are_refused_with_the_step_to_take(counts):
    annotated(counts).write_h5ad("a.h5ad")
    Path("b.h5ad.gz").write_bytes(gzip.compress(Path("a.h5ad").read_bytes()))
    write_market("run", counts, *TENX)
    with zipfile.ZipFile("run.zip", "w") as archive:
        for path in Path("run").iterdir():
            archive.write(path)
    assert "gunzip" in refusal("info", "b.h5ad.gz")
    assert "unzip run.zip -d counts" in refusal("info", "run.zip")
    zipfile.ZipFile("run.zip").extractall("counts")
    reads_as("counts", counts)


def test_an_embedding_may_be_a_data_frame(small):
    small.obsm["frame"] = pd.DataFrame(dc.cluster(small).embedding(), small.obs_names).rename(
        columns=str
    )
    small.obsm["array"] = small.obsm["frame"].to_numpy()
    small.write_h5ad("a.h5ad")
    frame, array = (dc.cluster("a.h5ad", use_rep=key, k=3).labels for key in ("frame", "array"))
    assert list(frame) == list(array)


def test_real_files():
    assert "Ms" not in dc.cluster(real("formats/scvelo_preprocessed.h5ad")).uns["matrix"]
    table = pd.read_csv(path := real("formats/umi_tools.tsv.gz"), sep="\t")
    assert dc.heterogeneity(path)["total_counts"].sum() == table["count"].sum()
    zipfile.ZipFile(real("formats/zipped_matrix_folder.zip")).extractall("counts")
    assert (
        dc.open("counts").X.compute().sum()
        == io.mmread(next(Path("counts").rglob("matrix.mtx*")), spmatrix=False).sum()
    )


def test_unnamed_genes_are_aligned_by_position_however_they_are_numbered(counts):
    parts = [
        annotated(x.set_axis(np.arange(n, n + 120).astype(str), axis=1))
        for n, x in enumerate([counts[:70], counts[70:]])
    ]
    reads_as(parts, counts)


def test_a_first_column_that_may_be_counts_is_not_taken_for_names(counts):
    counts.insert(0, "Ttr", np.random.default_rng(0).permutation(150) + 900)
    counts.to_csv("counts.csv", index=False)
    assert "counts or ids" in refusal("genes", "counts.csv", "--genes-in", "columns", "-o", "g.csv")


@pytest.mark.parametrize("output", ["a.zarr", "a.h5ad"])
def test_convert_takes_odd_columns_and_streams_long_ones(small, output, monkeypatch):
    monkeypatch.setattr("daskclust.inputs.cells.MOST_HELD_TEXTS", 10)
    small.obs["id"] = [None, *(f"id{n}" for n in range(1, small.n_obs))]
    small.obs["mixed"] = np.resize(np.array([1, "1", None], object), small.n_obs)
    small.obs[".zattrs"] = small.obs["x" * 300] = 1
    small.obsm = {
        k: np.ones((small.n_obs, *x)) for k, x in {"a/b": [2], "c": [0], "d": [2, 2]}.items()
    }
    dc.convert(small, output, where=np.arange(small.n_obs) != 1)
    found = ad.read_zarr(output) if output == "a.zarr" else ad.read_h5ad(output)
    assert list(found.obs["id"][:3]) == ["", "id2", "id3"] and found.obs["id"].dtype != "category"
    assert list(found.obs["mixed"].cat.categories) == ["1"] and list(found.obsm) == ["a_b"]
    assert len(found.obs.columns) == len(small.obs.columns)


def test_a_feature_to_drop_need_be_in_only_one_input(small):
    inputs = [small, small[:, 1:].copy()]
    assert dc.open(inputs, drop_features="gene0").shape[1] == small.n_vars - 1
    with pytest.raises(dc.InputError, match="matches no gene"):
        dc.open(inputs, drop_features="gene0x")


def test_a_converted_atlas_is_its_own_result(small, capsys):
    dc.convert(small, "atlas.h5ad", result=dc.tsne(dc.cluster(small)))
    assert dc.plot("map", "atlas.h5ad", color="gene3").axes
    dc.label("atlas.h5ad", names={"0": "T"}, column="name", output="named.zarr")
    assert "without counts" in capsys.readouterr().err
    dc.convert("atlas.h5ad", "renamed.h5ad", result="named.zarr")
    assert "T" in ad.read_h5ad("renamed.h5ad").obs["name"].cat.categories
    succeeds("info", "named.zarr")
    dc.report("renamed.h5ad", "report.html")
    assert "Plotly" in Path("report.html").read_text()


def test_a_typo_in_a_list_of_genes_is_refused(small):
    with pytest.raises(dc.InputError, match="'gene2x' matches no gene"):
        dc.cluster(small, exclude_genes="gene1*,gene2x,gene3")


@pytest.mark.parametrize(
    ("values", "read"),
    [(["61,5", "34"], [61.5, 34]), (["61,5", "1.200"], None), (["1,200", "34"], None)],
)
def test_a_sheets_numbers_are_not_guessed(small, values, read):
    small.obs["donor"] = ["a", "b"] * 75
    Path("sheet.csv").write_text(f"donor;dose\na;{values[0]}\nb;{values[1]}\n")
    assert list(dc.pseudobulk(small, groupby="donor", obs="sheet.csv").obs["dose"]) == (
        read or values
    )


def test_inputs_keep_their_names_beside_a_sample_from_another_folder(small):
    for path in "samples/a.h5ad", "samples/b.h5ad", "later/c.h5ad":
        Path(path).parent.mkdir(exist_ok=True)
        small.write_h5ad(path)
    atlas = dc.cluster("samples/*")
    mapped = dc.map_to_reference(
        "later/c.h5ad", reference="samples/*", labels="cluster", result=atlas
    )
    dc.convert(["samples/*", "later/c.h5ad"], "both.h5ad", result=[atlas, mapped])
    both = ad.read_h5ad("both.h5ad").obs
    assert list(both["source"].unique()) == ["a", "b", "c"]
    assert list(both.index[:300]) == list(atlas.obs.index)
