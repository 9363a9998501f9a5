"""Find the cell types in single-cell RNA-seq atlases, out of core, on Dask and Zarr."""

import importlib
from typing import TYPE_CHECKING, Any

from daskclust.errors import InputError, RunError
from daskclust.version import __version__

if TYPE_CHECKING:
    from daskclust.api.cluster import cluster
    from daskclust.api.convert import convert, oversample
    from daskclust.api.cut import cut
    from daskclust.api.dataset import open
    from daskclust.api.export import export
    from daskclust.api.heterogeneity import heterogeneity
    from daskclust.api.label import label
    from daskclust.api.layouts import tsne, umap
    from daskclust.api.mapping import map_to_reference, save_reference
    from daskclust.api.markers import markers
    from daskclust.api.pseudobulk import proportions, pseudobulk
    from daskclust.api.qc import qc
    from daskclust.api.result import Result, read_result
    from daskclust.api.simulate import simulate
    from daskclust.api.suggest import suggest
    from daskclust.app import plots
    from daskclust.app.plot import plot
    from daskclust.app.report import report

# Loaded on first use, so that `--help` and workers import only what they need.
_HOMES = {
    **{x: f"api.{x}" for x in ("cluster", "convert", "cut", "export", "heterogeneity", "label")},
    **{x: f"api.{x}" for x in ("markers", "pseudobulk", "qc", "simulate", "suggest")},
    "Result": "api.result",
    "map_to_reference": "api.mapping",
    "open": "api.dataset",
    "oversample": "api.convert",
    "plot": "app.plot",
    "proportions": "api.pseudobulk",
    "read_result": "api.result",
    "report": "app.report",
    "save_reference": "api.mapping",
    "tsne": "api.layouts",
    "umap": "api.layouts",
}
__all__ = [
    "InputError", "Result", "RunError", "__version__", "cluster", "convert", "cut", "export",
    "heterogeneity", "label", "map_to_reference", "markers", "open", "oversample", "plot", "plots",
    "proportions", "pseudobulk", "qc", "read_result", "report", "save_reference", "simulate",
    "suggest", "tsne", "umap",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("daskclust.app.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'daskclust' has no attribute {name!r}")
    return getattr(importlib.import_module(f"daskclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
