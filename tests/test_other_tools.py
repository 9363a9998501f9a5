"""What aligners leave in their folders, and what the next tool needs of ours."""

import json
import shutil
from compression import zstd
from pathlib import Path

import anndata as ad
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import dense, refused, run, stored
from test_real_world import BARCODES, IDS, TENX, annotated, reads_as, write_market

import daskclust as dc

KB = "cells_x_genes.mtx", "cells_x_genes.genes.txt", "cells_x_genes.barcodes.txt", False, "{}"


@pytest.fixture
def counts(small):
    return pd.DataFrame(dense(small.X).astype(int), BARCODES, IDS)


def test_multi_gives_its_samples_and_not_the_pool(counts):
    write_market("run/outs/filtered_feature_bc_matrix", counts, *TENX)
    for name, own in ("a", counts[:50]), ("b", counts[50:]):
        write_market(
            f"run/outs/per_sample_outs/{name}/sample_filtered_feature_bc_matrix", own, *TENX
        )
    reads_as("run", counts)
    assert list(dc.open("run").obs["source"]) == ["a"] * 50 + ["b"] * 100


def test_aggr_keeps_its_samples_in_a_result(counts):
    counts.index = [f"{code}-{1 + n // 75}" for n, code in enumerate(BARCODES)]
    write_market("run/outs/count/filtered_feature_bc_matrix", counts, *TENX)
    Path("run/outs/aggregation.csv").write_text("sample_id,molecule_h5\nctrl,a.h5\nstim,b.h5\n")
    assert list(dc.cluster("run").obs["source"]) == ["ctrl"] * 75 + ["stim"] * 75


@pytest.mark.parametrize("has_names", [True, False])
def test_kb_samples_share_barcodes(counts, has_names):
    write_market("run/counts_unfiltered", counts.set_axis(BARCODES[:75] * 2), *KB)
    prefixes = ["A" * 16, "A" * 15 + "C"]
    lines = "".join(f"{prefix}\n" * 75 for prefix in prefixes)
    Path("run/counts_unfiltered/cells_x_genes.barcodes.prefix.txt").write_text(lines)
    if has_names:
        Path("run/matrix.sample.barcodes").write_text("\n".join(prefixes) + "\n")
        Path("run/matrix.cells").write_text("ctrl\nstim\n")
    obs = dc.cluster("run").obs
    assert list(obs["source"]) == list(np.repeat(["ctrl", "stim"] if has_names else prefixes, 75))
    assert obs.index.is_unique and obs.index[0].startswith(BARCODES[0])


def test_kb_nac_is_the_sum_of_its_three_matrices(counts):
    rng = np.random.default_rng(0)
    parts = rng.multinomial(counts.to_numpy(), [0.6, 0.3, 0.1])
    for number, name in enumerate(["mature", "nascent", "ambiguous"]):
        own = pd.DataFrame(parts[..., number], BARCODES, IDS)
        write_market(name, own, f"cells_x_genes.{name}.mtx", *KB[1:])
        for file in Path(name).iterdir():
            Path("run/counts_unfiltered").mkdir(parents=True, exist_ok=True)
            file.replace(Path("run/counts_unfiltered", file.name))
    reads_as("run", counts)
    run("cluster run -o r.zarr")
    assert dc.pseudobulk("r.zarr").X.sum() == counts.to_numpy().sum()
    assert "count the same cells" in refused("info 'run/counts_unfiltered/*.mtx'")
    assert "only a part" in run("info run/counts_unfiltered/cells_x_genes.mature.mtx")


def test_samples_may_share_one_list_of_barcodes(counts):
    write_market("both", counts, "first.mtx", *TENX[1:])
    shutil.copy("both/first.mtx", "both/second.mtx")
    assert len(dc.open(["both/first.mtx", "both/second.mtx"]).obs) == 2 * len(counts)


def test_simpleaf_symbols(counts):
    files = "quants_mat.mtx", "quants_mat_cols.txt", "quants_mat_rows.txt", False, "{}"
    write_market("run/af_quant/alevin", counts, *files)
    lines = [f"{gene}\tS{n}\n" for n, gene in enumerate(IDS)][:0:-1]
    Path("run/af_quant/gene_id_to_name.tsv").write_text("".join(lines))
    assert list(dc.open("run").var["gene_symbols"][:3]) == [IDS[0], "S1", "S2"]


def test_mudatas_shared_columns(counts):
    shared = pd.DataFrame({"donor": list("abc") * 50, "rna:n": 1, "age": range(150)}, BARCODES)
    with h5py.File("a.h5mu", "w") as file:
        ad.io.write_elem(file, "obs", shared[::-1].astype({"donor": "category"}))
        ad.io.write_elem(file, "mod", {"rna": annotated(counts[20:]), "prot": annotated(counts)})
    obs = dc.open("a.h5mu").obs
    assert obs.astype({"donor": str}).to_dict() == shared[["donor", "age"]][20:].to_dict()


def test_blosc_with_snappy(counts):
    annotated(counts).write_h5ad("a.h5ad")
    with h5py.File("a.h5ad", "r+") as file:
        del file["X"]
        packing = {"compression": hdf5plugin.Blosc("snappy")}
        ad.io.write_elem(file, "X", sparse.csr_matrix(counts.to_numpy()), dataset_kwargs=packing)
        chunk = file["X/data"].id.read_direct_chunk((0,))[1]
    reads_as("a.h5ad", counts)
    dc.convert("a.h5ad", "a.zarr")
    assert json.loads(Path("a.zarr/X/data/.zarray").read_text())["compressor"]["id"] == "blosc"
    Path("a.zarr/X/data/0").write_bytes(chunk)
    assert "snappy" in refused("info a.zarr")


def test_a_folder_packed_with_zstandard(counts):
    write_market("run", counts, *TENX)
    for file in list(Path("run").iterdir()):
        Path(f"{file}.zst").write_bytes(zstd.compress(file.read_bytes()))
        file.unlink()
    reads_as("run", counts)


def test_pydeseq2_takes_the_sums_of_fractional_counts(small):
    from pydeseq2.dds import DeseqDataSet

    small.X.data *= np.random.default_rng(0).uniform(0.85, 1, small.X.nnz).astype("f4")
    bulk = dc.pseudobulk(small, groupby=["cell_type", "donor"])
    sums = small.to_df().groupby([small.obs["cell_type"], small.obs["donor"]], observed=True).sum()
    np.testing.assert_allclose(bulk.X, sums, atol=0.501)
    assert DeseqDataSet(adata=bulk, design="~cell_type", quiet=True).X.dtype.kind == "i"


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_an_h5ad_has_unique_names_of_genes(small):
    small.var_names = ["1-Mar", "1-Mar", *small.var_names[2:]]
    small.write_h5ad("x.h5ad")
    assert "'1-Mar'" in run("convert x.h5ad -o atlas.h5ad")
    var = stored("atlas.h5ad").var
    assert var.index.is_unique and list(var["gene_symbols"]) == list(small.var_names)


@pytest.mark.parametrize("through", ["run", "counts.zarr"])
def test_an_h5ad_of_an_aligners_counts_is_indexed_by_symbol(counts, through):
    write_market("run", counts, *TENX)
    symbols = ["TBCE", "TBCE", *(f"S{n}" for n in range(118))]
    Path("run/features.tsv").write_text("".join(map("{}\t{}\n".format, IDS, symbols)))
    dc.convert("run", "counts.zarr")
    dc.convert(through, "atlas.h5ad")
    var = stored("atlas.h5ad").var
    assert list(var.index[:3]) == ["TBCE", "TBCE-1", "S0"] and list(var["gene_ids"]) == IDS
    assert dc.open(["atlas.h5ad", "run"]).shape == (300, 120)
