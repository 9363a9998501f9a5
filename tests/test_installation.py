"""The package as it is installed: upgraded, read-only, and on other systems."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import daskclust as dc

PACKAGE = Path(dc.__file__).parent
WITHOUT_CACHES = shutil.ignore_patterns("__pycache__")


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_a_changed_kernel_reaches_its_cached_callers_in_other_files():
    code = """
import numpy as np
from daskclust.analyses.markers.ranks import _shares_and_bins as kernel
kernel(np.ones(1, "f4"), shares := np.zeros(1, "f4"), np.zeros(1, "u4"))
print(shares[0], len(kernel.compiled.stats.cache_hits))
"""
    shutil.copytree(PACKAGE, "daskclust", ignore=WITHOUT_CACHES)
    assert [python(code), python(code)] == ["1.0 0", "1.0 1"]
    counts = Path("daskclust/maths/counts.py")
    counts.write_text(counts.read_text().replace("total = 0.0", "total = 3.0"))
    assert python(code) == "0.25 0"


def test_a_result_is_exported_without_numba(study):
    code = """
import sys, daskclust as dc
print(len(dc.export("r.zarr")), "numba" in sys.modules)
"""
    assert python(code) == f"{len(study)} False"


def test_kernels_use_only_what_their_cache_is_keyed_by():
    kernels = 0
    for file in PACKAGE.rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        imports = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
        foreign = {
            name.asname or name.name
            for node in imports
            if node.module.startswith("daskclust") and not node.module.startswith("daskclust.maths")
            for name in node.names
        }
        for node in tree.body:
            if any("kernel" in ast.unparse(x) for x in getattr(node, "decorator_list", ())):
                kernels += 1
                used = {
                    x.id for line in node.body for x in ast.walk(line) if isinstance(x, ast.Name)
                }
                assert not used & foreign, f"{node.name} in {file}"
    assert kernels > 50


@pytest.mark.slow
def test_umap_loads_where_nothing_can_be_cached():
    # A file in a folder's place stops root too, as a lack of permission would not.
    for name in "umap", "pynndescent":
        shutil.copytree(
            Path(importlib.util.find_spec(name).origin).parent, name, ignore=WITHOUT_CACHES
        )
        Path(name, "__pycache__").touch()
    Path("home").touch()
    home = {"HOME": os.path.abspath("home"), "XDG_CACHE_HOME": os.path.abspath("home")}
    with pytest.raises(subprocess.CalledProcessError):
        python("import umap", **home, NUMBA_CACHE_DIR="")
    code = "from daskclust.analyses.layouts import umap; print(umap._umap_learn().__file__)"
    assert python(code, **home, NUMBA_CACHE_DIR="") == os.path.abspath("umap/umap_.py")


def test_a_local_worker_keeps_no_thread_waiting_on_its_input(tmp_path):
    """On Windows such a thread blocks SciPy's import for ever. It would end this worker."""
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    command = [sys.executable, "-m", "daskclust.engine.worker", tmp_path, str(os.getpid())]
    with (
        LocalCluster(n_workers=0, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as worker,
    ):
        try:
            worker.stdin.write(f"{cluster.scheduler_address}\n")
            worker.stdin.close()
            assert client.submit(os.getpid).result(60) == worker.pid
        finally:
            worker.kill()


def test_the_plain_install_reads_the_web():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert any(name.startswith("fsspec[http]") for name in project["dependencies"])
