"""Find the cell types in single-cell RNA-seq atlases, out of core, on Dask and Zarr."""

import importlib
from typing import TYPE_CHECKING, Any

from daskclust.errors import InputError, RunError
from daskclust.version import __version__

if TYPE_CHECKING:
    from daskclust.api.cluster import cluster
    from daskclust.api.convert import convert, oversample
    from daskclust.api.dataset import open
    from daskclust.api.from_result import cut, tsne
    from daskclust.api.heterogeneity import heterogeneity
    from daskclust.api.mapping import map_to_reference, save_reference
    from daskclust.api.markers import markers
    from daskclust.api.pseudobulk import pseudobulk
    from daskclust.api.result import Result, read_result
    from daskclust.api.simulate import simulate
    from daskclust.app import plots
    from daskclust.app.report import report

# Loaded on first use, so that `--help` and workers import only what they need.
_HOMES = {
    "Result": "api.result",
    "cluster": "api.cluster",
    "convert": "api.convert",
    "cut": "api.from_result",
    "heterogeneity": "api.heterogeneity",
    "map_to_reference": "api.mapping",
    "markers": "api.markers",
    "open": "api.dataset",
    "oversample": "api.convert",
    "pseudobulk": "api.pseudobulk",
    "read_result": "api.result",
    "report": "app.report",
    "save_reference": "api.mapping",
    "simulate": "api.simulate",
    "tsne": "api.from_result",
}
__all__ = [
    "InputError", "Result", "RunError", "__version__", "cluster", "convert", "cut", "heterogeneity",
    "map_to_reference", "markers", "open", "oversample", "plots", "pseudobulk", "read_result",
    "report", "save_reference", "simulate", "tsne",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("daskclust.app.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'daskclust' has no attribute {name!r}")
    return getattr(importlib.import_module(f"daskclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
