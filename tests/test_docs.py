"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import anndata as ad
import pytest
from support import among_droplets, labelled, run_examples
from test_formats import write_tenx_folder

import daskclust as dc
from daskclust.app.commands import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("small_maps")]
MARKERS = {"T": "CD3D CD3E CD2", "type 3": "MS4A1 CD79A CD79B", "type 4": "LYZ S100A8 FCGR3A"}


def blood(data):
    """Two samples, with the true T cells in obs["is_t"]."""
    if data == "real":
        samples = [labelled(f"kang_{name}")[::3].copy() for name in ("ctrl", "stim")]
        return [(x, x.obs["label"].str.contains(r"\bT\b").to_numpy()) for x in samples]
    atlas = dc.simulate(2400, genes=600, types=6)
    atlas.obs["cell_type"] = (
        atlas.obs["cell_type"].astype(str).str.replace("type [012]", "T", regex=True)
    )
    best = dc.markers(atlas, groupby="cell_type", rank_by="specificity", top=3)
    names = {
        old: new
        for kind, genes in MARKERS.items()
        for old, new in zip(best["gene"][best["cluster"] == kind], genes.split())
    }
    atlas.var_names = [names.get(name, name) for name in atlas.var_names]
    return [(x, (x.obs["cell_type"] == "T").to_numpy()) for x in (atlas[:1200], atlas[1200:])]


def write_samples(data):
    """Returns the names of the T cells."""
    t_cells = set()
    Path("samples").mkdir()
    for name, (cells, is_t) in zip(("ctrl", "stim"), blood(data)):
        write_tenx_folder(raw := among_droplets(cells, 8000), Path("samples", name))
        t_cells |= {f"{barcode}-{name}" for barcode in raw.obs_names[: len(is_t)][is_t]}
    return t_cells


@pytest.mark.parametrize("data", ["simulated", "real"])
def test_the_tutorial(data):
    t_cells, page = write_samples(data), ROOT / "docs/tutorial.md"
    assert run_examples(page) > 15
    commands = re.findall(r"^daskclust (\w+) (.*)", page.read_text("utf-8"), re.M)
    assert [name for name, rest in commands if "samples/*" in rest] == ["info", "run", "qc"]
    obs = ad.read_h5ad("atlas.h5ad").obs
    assert ((obs["cell_type"] == "T") == obs.index.isin(t_cells)).mean() > 0.9
    assert obs["cluster"][obs["cell_type"] == "T"].nunique() >= 4
    assert "B cell" in set(obs["cell_type"]) and set(obs["condition"]) == {"control", "interferon"}


def test_the_released_tutorial():
    t_cells = write_samples("simulated")
    assert run_examples(ROOT / "tests/released/docs/0.2/tutorial.md") == 22
    obs = ad.read_h5ad("atlas.h5ad").obs
    assert (obs["cell_type"].str.startswith("T.") == obs.index.isin(t_cells)).mean() > 0.9
    assert "B cell" in set(obs["cell_type"]) and set(obs["condition"]) == {"control", "interferon"}


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_other_examples(atlas, page):
    atlas.write_h5ad("atlas.h5ad")
    assert run_examples(ROOT / page) > 0


def test_links_and_options_exist():
    options = {
        name
        for c in commands.commands.values()
        for p in c.params
        for name in p.opts + p.secondary_opts
    }
    for page in PAGES:
        text = page.read_text("utf-8")
        for target in re.findall(r"\]\(([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
        if page.name not in ("benchmarks.md", "scale.md"):  # these also show other programs
            assert set(re.findall(r"`(--[a-z-]+)", text)) <= options, page.name
