"""What `cluster` and `map_to_reference` return."""

import html
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from daskclust.api.annotation import add_result
from daskclust.api.options import Path
from daskclust.errors import InputError, require_at_least, require_positive
from daskclust.execution.plan import MOST_THREADS
from daskclust.execution.progress import Reporter
from daskclust.execution.runner import one_blas_thread, thread_runner
from daskclust.maths.hierarchy import Tree
from daskclust.steps.leaves import rate_cells
from daskclust.steps.preflight import require_output
from daskclust.steps.run import Run
from daskclust.storage.dense import DenseRows
from daskclust.storage.location import Location
from daskclust.storage.names import CellNames
from daskclust.storage.output import Output
from daskclust.storage.result_file import (
    EMBEDDING,
    MEMBERSHIPS,
    TSNE,
    read_stored_result,
    stored_obsm,
)
from daskclust.storage.writer import Contents, write_anndata

if TYPE_CHECKING:
    from anndata import AnnData

ENDINGS = (".zarr", ".h5ad")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Labels for every input cell. Names and embeddings stay in storage until asked for."""

    names: CellNames
    columns: dict[str, Any]
    var: pd.DataFrame
    obsm: dict[str, DenseRows]
    uns: dict[str, Any]
    location: Location | None = None
    inputs: list[Location] = field(default_factory=list)
    leases: tuple[object, ...] = ()
    name_sample: list[str] | None = None

    def checked_names(self) -> CellNames:
        if self.name_sample is not None and self.names.sample() != self.name_sample:
            raise InputError(
                "The file that holds this result's cell names has changed since. "
                "Its `labels` are in the order that the cells had then."
            )
        return self.names

    @property
    def labels(self) -> pd.Categorical:
        """Each cell's cluster or, from `map_to_reference`, its mapped label."""
        return self.columns["cluster" if "cluster" in self.columns else "mapped_label"]

    @property
    def confidence(self) -> np.ndarray:
        return self.columns[
            "cluster_confidence" if "cluster" in self.columns else "mapped_confidence"
        ]

    @property
    def obs(self) -> pd.DataFrame:
        return pd.DataFrame(
            self.columns, index=pd.Index(self.checked_names().read(0, len(self.names)))
        )

    @property
    def tree(self) -> Tree:
        if "tree" not in self.uns:
            raise InputError("This result has no cluster tree: it is not from `daskclust cluster`.")
        return Tree(**self.uns["tree"])

    def embedding(self, name: str = EMBEDDING) -> np.ndarray:
        """One of `obsm`, loaded whole."""
        return self.obsm[name].read(0, len(self.names))

    def annotate(self, adata: "AnnData", prefix: str = "") -> None:
        """Add the obs and var columns, obsm and uns["daskclust"] to an AnnData.

        It may hold any of the cells in any order: they are matched by name. A column that the
        user made or relabelled is kept as NAME_original. Those of an earlier result are
        replaced, unless this one has a `prefix` to put before each name.
        """
        obsm = ((name, self.embedding(name)) for name in self.obsm)
        add_result(adata, prefix, self.obs, self.var, obsm, self.uns)

    def cut(self, *, k: int | None = None, resolution: float = 1.0) -> "Result":
        """The same tree cut at another level, without reading the count matrix.

        `k` gives exactly k clusters; a higher `resolution` gives more.
        """
        with _local_run() as run:
            return self.cut_on(run, k, resolution)

    def cut_on(self, run: Run, k: int | None, resolution: float) -> "Result":
        """`cut`, with the tasks of a run that is under way."""
        check_level(k, resolution)
        tree, leaves = self.tree, self.columns["cluster_leaf"]
        count = tree.count_for(k, resolution)
        if count > len(tree.sizes):
            raise InputError(
                f"{count} clusters were asked for, but the tree has only {len(tree.sizes)} "
                "leaves. Ask for fewer or, if this is a cut, run `cluster -k` instead."
            )
        counts = {
            "cluster": count,
            "cluster_coarse": tree.coarse_count(count),
            "cluster_fine": tree.fine_count(count),
        }
        columns: dict[str, Any] = {
            name: pd.Categorical.from_codes(
                np.append(tree.level(number), -1).astype(np.int16)[leaves],
                [str(n) for n in range(number)],
            )
            for name, number in counts.items()
        }
        rows = np.flatnonzero(leaves >= 0).astype(np.int32)
        confidence = np.sqrt(self.columns["cluster_support"])
        confidence[rows] *= rate_cells(run, self.obsm[EMBEDDING], rows, leaves[rows], tree, count)
        columns["cluster_confidence"] = confidence
        columns |= {name: values for name, values in self.columns.items() if name not in columns}
        parameters = {name: value for name, value in self.uns["parameters"].items() if name != "k"}
        parameters |= {"resolution": resolution} | ({"k": k} if k else {})
        # These were shaped by the clusters that are being replaced.
        stale = {TSNE, "tsne"} if self.uns.get("tsne", {}).get("memberships") else set()
        stale |= {MEMBERSHIPS, "scec"} if count != tree.natural_count else set()
        obsm, uns = (
            {key: x for key, x in old.items() if key not in stale} for old in (self.obsm, self.uns)
        )
        return replace(self, columns=columns, obsm=obsm, uns=uns | {"parameters": parameters})

    def write(self, path: Path, *, overwrite: bool = False) -> None:
        """Save as .zarr or .h5ad. `overwrite` replaces only an earlier output of daskclust."""
        output = Output.of(path, ENDINGS, overwrite)
        output.check([*self.inputs, *filter(None, [self.location])])
        require_output(None, output)
        with _local_run() as run:
            self.delivered(run, output)

    def delivered(self, run: Run, output: Output | None, run_name: str = "") -> "Result":
        """The end of a run: announced and, if there is an output, written and then read there."""
        if output is None:
            run.note(repr(self))
            return self
        contents = Contents(
            self.checked_names(), self.columns.items(), self.var, {"daskclust": self.uns}, self.obsm
        )
        write_anndata(output, contents, run_name or uuid.uuid4().hex, run.map_writes)
        run.note(f"{self!r}, written to {output.location}")
        return replace(self, obsm=stored_obsm(output.location), location=output.location, leases=())

    def summary(self) -> pd.DataFrame:
        """Each cluster's size, share and mean confidence."""
        grouped = pd.Series(self.confidence).groupby(self.labels, observed=True)
        sizes = grouped.size()
        table = pd.DataFrame(
            {"cells": sizes, "share": sizes / sizes.sum(), "confidence": grouped.mean()}
        )
        return table.rename_axis("cluster" if "cluster" in self.columns else "label")

    def __repr__(self) -> str:
        codes = self.labels.codes
        kept, kind = int((codes >= 0).sum()), "cluster" if "cluster" in self.columns else "label"
        groups = int(np.count_nonzero(np.bincount(codes[codes >= 0])))
        left_out = f", {len(codes) - kept:,} left out" if kept < len(codes) else ""
        method = self.uns["parameters"]["method"]
        found = f"{groups} {kind}{'s' * (groups != 1)}"
        return f"{kept:,} cells in {found} by the {method} method{left_out}"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.2f}".format, max_rows=20)
        return f"<p>daskclust: {html.escape(repr(self))}</p>{table}"


def check_level(k: int | None, resolution: float) -> None:
    require_at_least(1, k=k)
    if not isinstance(k, Integral | None):
        raise InputError(f"k must be an integer, not {k!r}.")
    require_positive(resolution=resolution)
    if k is not None and resolution != 1:
        raise InputError("Give either -k or --resolution, not both.")


@contextmanager
def _local_run() -> Iterator[Run]:
    from dask.system import CPU_COUNT

    with (
        one_blas_thread,
        thread_runner(Reporter(quiet=True), min(CPU_COUNT, MOST_THREADS)) as runner,
    ):
        yield Run(runner)


def read_result(path: Path) -> Result:
    """Open a RESULT that `cluster` or `map_to_reference` wrote."""
    location = Location.of(path)
    stored = read_stored_result(location)
    return Result(**vars(stored), location=location, name_sample=stored.names.sample())
