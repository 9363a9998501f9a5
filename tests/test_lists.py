"""Marker lists, gene lists and sheets, as people download or type them."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import labelled, real, refused, run, stored

import daskclust as dc

SETS = {"T": ["CD3D", "CD3E", "CD2"], "B": ["MS4A1", "CD79A", "CD79B"], "NK": ["GNLY", "NKG7"]}
PAIRS = [(name, gene) for name, genes in SETS.items() for gene in genes]
NAMED = ["T", "B", "NK", "", "", ""]
LAYOUTS = {
    "usual.csv": ["My markers, May", "name,gene", *(f"{n},{g}" for n, g in PAIRS)],
    "panglao.tsv": [
        "species\tofficial gene symbol\tcell type\tnicknames\tgene type",
        *(f"Mm Hs\t{g}\t{n}\tgene599\tprotein-coding gene" for n, g in PAIRS),
    ],
    "sctype.csv": [
        "tissueType,cellName,geneSymbolmore1,geneSymbolmore2,shortName",
        *(f'Blood,{n},"{",".join(g)}","CD2,GNLY,MS4A1",{n}x' for n, g in SETS.items()),
    ],
    "cellxgene.csv": [
        "gene_set_name,gene_set_description,gene_symbol",
        *(f"{n},,{g}" for n, g in PAIRS),
    ],
    "scanpy.csv": [",group,names,scores", *(f"{i},{n},{g},1.5" for i, (n, g) in enumerate(PAIRS))],
    "other title.csv": ["marker;stands for", *(f"{g};{n}" for n, g in PAIRS)],
    "negative first.csv": [
        "cell_type,negative_markers,positive_markers",
        *(f'{n},"CD2,GNLY,MS4A1","{",".join(g)}"' for n, g in SETS.items()),
    ],
    "signs.csv": ["name,gene,direction", *(f"{n},{g},+" for n, g in PAIRS), "B,CD2,-", "B,CD3E,-"],
    "seurat.csv": ["avg_log2FC,cluster,gene", *(f"2,{n},{g}" for n, g in PAIRS), "-4,T,MS4A1"],
    "described.csv": ["symbol,gene name,annotation", *(f"{g},{g} chain,{n}" for n, g in PAIRS)],
    "sets.gmt": ["\t".join([n, "in blood, mostly", *g]) for n, g in SETS.items()],
    "wide.csv": ["T,B,NK,Absent", "CD3D,MS4A1,GNLY,HBB", "CD3E,CD79A,NKG7,", "CD2,CD79B,,"],
    "rows.csv": [
        "cell type,marker1,marker2,marker3",
        *(",".join([n, *g]) for n, g in SETS.items()),
    ],
}


@pytest.fixture(scope="session")
def _blood(_atlas):
    """The first three of the six types have the genes of SETS as their best markers."""
    best = dc.markers(_atlas, groupby="cell_type", rank_by="specificity", top=3)
    names = {
        old: new
        for number, genes in enumerate(SETS.values())
        for old, new in zip(best["gene"][best["cluster"] == f"type {number}"], genes)
    }
    blood = _atlas.copy()
    blood.var_names = [names.get(name, name) for name in blood.var_names]
    return blood


@pytest.fixture
def blood(_blood):
    return _blood.copy()


def write(name, lines):
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def suggested(adata, sets, groupby="cell_type", **options):
    return dc.suggest(adata, groupby=groupby, marker_sets=sets, **options)


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_names_and_evidence(blood, name):
    found = suggested(blood, write(name, LAYOUTS[name]))
    assert list(found["name"]) == NAMED
    assert found["markers"].equals(suggested(blood, SETS)["markers"])


def test_workbooks_and_packed_files(blood):
    table = pd.read_csv(write("s.csv", LAYOUTS["sctype.csv"]))
    table.to_excel("s.xlsx", index=False)
    Path("s.csv.gz").write_bytes(gzip.compress(Path("s.csv").read_bytes()))
    for given in "s.xlsx", "s.csv.gz", table:
        assert list(suggested(blood, given)["name"]) == NAMED
    with pd.ExcelWriter("two.xlsx") as book:
        table.to_excel(book, sheet_name="one")
        table.to_excel(book, sheet_name="other")
    with pytest.raises(dc.InputError, match="'one', 'other'"):
        suggested(blood, "two.xlsx")


def test_columns_tissue_and_species_can_be_chosen(blood):
    rows = [
        (f"{n} of {x}", n, g, x, s) for n, g in PAIRS for x, s in [("Blood", "Hs"), ("Gut", "Mm")]
    ]
    table = pd.DataFrame(rows, columns=["cell name", "short", "symbol", "organ", "species"])
    assert suggested(blood, table, tissue="gut")["name"][0] == "T of Gut"
    assert suggested(blood, table, species="Homo sapiens")["name"][0] == "T of Blood"
    assert list(suggested(blood, table, name_column="Short", gene_column="symbol")["name"]) == NAMED
    with pytest.raises(dc.InputError, match="Did you mean 'blood'"):
        suggested(blood, table, tissue="blod")


@pytest.mark.parametrize(
    "lines",
    [
        [f"{n},{g}" for n, g in PAIRS],
        [",".join([n, *g]) for n, g in SETS.items()],
        ["who,where,gene", *(f"{n},x,{g}" for n, g in PAIRS)],
    ],
)
def test_a_list_that_does_not_show_its_names_is_refused(blood, lines):
    with pytest.raises(dc.InputError, match="--name-column"):
        suggested(blood, write("s.csv", lines))


@pytest.mark.parametrize("names", [["CD2 T", "MS4A1 B", "GNLY NK"], ["CD2", "MS4A1", "GNLY"]])
def test_types_that_are_named_after_genes(blood, names):
    lines = [f"{dict(zip(SETS, names))[name]},{gene}" for name, gene in PAIRS]
    assert list(suggested(blood, write("s.csv", ["lineage,gene", *lines]))["name"][:3]) == names


def test_one_gene_of_several_names_nothing(blood):
    sets = {"Megakaryocyte": ["CD41", "CD42a", "CD61", "MS4A1"], "T": SETS["T"]}
    assert list(suggested(blood, sets)["name"]) == ["T", "", "", "", "", ""]
    assert suggested(blood, {"B": "MS4A1"})["name"][1] == "B"


def test_genes_that_one_set_has_alone_count_most(blood):
    shared = {f"other {n}": ["CD3D", "CD3E", "GNLY", "NKG7"] for n in range(5)}
    sets = {"by shared genes": ["CD3D", "CD3E", "CD79A"], "by its own": ["CD3D", "CD2", "CD79A"]}
    assert suggested(blood, sets | shared)["name"][0] == "by its own"


def test_a_shared_symbol_is_left_out_and_spaces_are_all_alike(blood, capsys):
    symbols = ["CD2" if name == "gene599" else name for name in blood.var_names]
    blood.var = pd.DataFrame({"gene_symbols": symbols}).rename(index="ENSG{:011}".format)
    sets = {"T  cell": ["CD3D", "CD2"], "T\xa0cell": ["CD3E"], "B": SETS["B"]}
    found = suggested(blood, sets)
    assert list(found["name"][:2]) == ["T cell", "B"] and found["markers"][0].count("%") == 2
    assert "Several genes are called 'CD2'" in capsys.readouterr().err


@pytest.mark.parametrize("study", ["pbmc3k", "kang_ctrl"])
def test_published_lists_give_the_right_lineage(study, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(Path(__file__).parents[1] / "benchmarks"), *sys.path])
    from naming import judged

    adata = labelled(study)
    result = dc.cluster(adata)
    for name, tissue, most_wrong in [
        ("ScTypeDB_full.xlsx", "Immune system", 0.03),
        ("PanglaoDB_markers_27_Mar_2020.tsv.gz", None, 0.03),
        ("encyclopedia_table.xlsx", None, 0.035),
    ]:
        names = dc.suggest(result, marker_sets=real(f"lists/{name}"), tissue=tissue)
        shares = judged(adata, result, names)
        assert shares["right"] > 0.85 and shares["wrong"] < most_wrong, name


S, G2M = SETS["T"], SETS["B"]
GENE_LISTS = {
    "lines.txt": [*S, "ABSENT", *G2M],
    "line.txt": [", ".join(S + G2M)],
    "spaces.txt": [" ".join(S + G2M)],
    "columns.csv": ["s.genes,g2m.genes", *map(",".join, zip(S, G2M))],
    "cycle.gmt": ["\t".join(["GNLY", "cycle", *S]), "\t".join(["G2M", "cycle", *G2M])],
    "phases.csv": ["phase,gene", *(f"GNLY,{x}" for x in S), *(f"G2/M,{x}" for x in G2M)],
    "from_r.csv": ['"","x"', *(f'"{n}","{x}"' for n, x in enumerate(S + G2M, 1))],
    "quoted.txt": [", ".join(f'"{x}"' for x in S + G2M)],
    "remarks.txt": [f"{x}\tunlike GNLY # or NKG7" for x in S + G2M],
    "stars.csv": ["name,significance", *(f"{x},***" for x in S + G2M)],
    "one title.csv": ["S genes,G2M", *map(",".join, zip(S, G2M))],
    "patterns.txt": ["# Mine", "CD3?,T cells", "CD79*,B cells", "CD2,", "MS4A1,"],
}


@pytest.mark.parametrize("name", GENE_LISTS)
def test_every_layout_of_a_gene_list_gives_its_genes(blood, name):
    kept = dc.open(blood, drop_features=write(name, GENE_LISTS[name])).var.index
    assert set(blood.var_names.difference(kept)) == {*S, *G2M}


def test_excluded_genes_come_from_a_table_too(blood):
    result = dc.cluster(blood, exclude_genes=write("c.csv", GENE_LISTS["columns.csv"]))
    assert set(result.record.excluded_genes) == {*S, *G2M}


@pytest.fixture
def cells(small):
    small.obs = pd.DataFrame({"sample": ["s1", "s2", "s3"] * 50}, [f"AC{n}T-1" for n in range(150)])
    small.write_h5ad("x.h5ad")
    return pd.DataFrame({"barcode": small.obs_names, "donor": ["a", "b"] * 75})


def donors(file):
    printed = run(f"convert x.h5ad --obs {file} -o out.h5ad")
    return list(stored("out.h5ad").obs["donor"]), printed


def test_comment_lines_above_a_sheet(cells):
    Path("n.csv").write_text("# Saved today\n# From x, in May\n" + cells.to_csv(index=False))
    assert donors("n.csv")[0] == list(cells["donor"])
    Path("bare.csv").write_text("# barcode,donor\n" + cells.to_csv(index=False, header=False))
    assert "'# ' are comments" in refused("info x.h5ad --obs bare.csv")


def test_barcodes_without_their_suffix(cells):
    cells.assign(barcode=cells["barcode"].str[:-2])[::-1].to_csv("n.csv", index=False)
    found, printed = donors("n.csv")
    assert found == list(cells["donor"]) and "without their -1" in printed


def test_rows_for_barcodes_that_were_filtered_out(cells):
    others = pd.DataFrame({"barcode": [f"GG{n}-1" for n in range(5000)], "donor": "c"})
    pd.concat([others, cells]).to_csv("all.csv", index=False)
    found, printed = donors("all.csv")
    assert found == list(cells["donor"]) and "5,000 rows" in printed
    pd.concat([others, cells[:5]]).to_csv("other sample.csv", index=False)
    assert "match no cell" in refused("info x.h5ad --obs 'other sample.csv'")


def test_a_sheets_key_in_another_case_and_a_sample_that_it_lacks(cells):
    write("s.csv", ["Sample,Condition", "s1,control", "s3,treated"])
    printed = run("pseudobulk x.h5ad --obs s.csv --groupby sample -o b.h5ad")
    assert list(stored("b.h5ad").obs["Condition"].isna()) == [False, True, False]
    assert "no row for 's2'" in printed
    write("typo.csv", ["sample,condition", "s1,a", "s2,a", "S3,b"])
    assert "'S3'" in refused("info x.h5ad --obs typo.csv")


@pytest.mark.parametrize(
    "ids",
    [["1E5", "2E5", "3"], ["1.10", "1.2", "2.1"], ["1" * 23, "1" * 22 + "2", "3"], ["007"] * 3],
)
def test_ids_stay_text(cells, ids):
    write("s.csv", ["sample,id", *(f"s{n},{x}" for n, x in enumerate(ids, 1))])
    assert list(dc.open("x.h5ad", obs="s.csv").obs["id"][:3]) == ids


@pytest.mark.parametrize(
    "values", [["0.50", "1.00", "2.50"], ["1e-05", "2", "3"], ["34", "61.5", "7.0"]]
)
def test_measures_are_numbers(cells, values):
    write("s.csv", ["sample,dose", *(f"s{n},{x}" for n, x in enumerate(values, 1))])
    found = dc.open("x.h5ad", obs="s.csv").obs["dose"][:3]
    np.testing.assert_array_equal(found, np.array(values, float))
