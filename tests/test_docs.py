"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest
from support import real, run_examples

import daskclust as dc
from daskclust.app.cli import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def small_maps(monkeypatch):
    monkeypatch.setattr("daskclust.analyses.layouts.passes.TSNE_CELLS", 300)


@pytest.mark.parametrize("data", ["simulated", "real"])
def test_the_tutorial(data):
    atlas = dc.simulate(2400, genes=600, types=9)
    for name, rows in ("kang_ctrl.h5ad", slice(1200)), ("kang_stim.h5ad", slice(1200, None)):
        if data == "real":
            shutil.copyfile(real(f"labelled/{name}"), name)
        else:
            atlas[rows].write_h5ad(name)
    assert run_examples(ROOT / "docs/tutorial.md") == 10
    assert (
        dc.read_result("t_cells.zarr").labels.notna().sum()
        == dc.read_result("clusters.zarr").labels.isin(["1", "2", "5", "8"]).sum()
    )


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
