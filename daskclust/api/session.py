"""A call on count data: its inputs, its cells and its keys."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from daskclust.api.call import Call
from daskclust.api.keys import Keys
from daskclust.api.options import Options, Path
from daskclust.errors import InputError
from daskclust.execution.plan import Needs
from daskclust.steps.run import Run
from daskclust.steps.staging import make_readable
from daskclust.steps.survey import Filter, Survey, survey
from daskclust.storage.cells import Cells
from daskclust.storage.counts import Counts
from daskclust.storage.source import gene_symbols
from daskclust.storage.stacked import Stacked
from daskclust.storage.workstore import digest
from daskclust.version import __version__


class Opened:
    """Inputs together with the options that they were opened with."""

    def __init__(self, data: Any, options: Options) -> None:
        self.data, self.options = data, options


class Session(Call):
    """Opens the inputs, and answers what is asked of their cells."""

    def __init__(
        self,
        data: Any,
        options: Options,
        output: Path | None = None,
        endings: tuple[str, ...] = (),
        kind: str = "result",
    ) -> None:
        if isinstance(data, Opened):
            data, options = data.data, data.options | options
        super().__init__(options, output, endings, kind)
        self.cells = Cells(data, self.settings.read)
        self.inputs = [source.location for source in self.cells.sources if source.location]
        self.keys = Keys(self.cells, self.settings.result)
        if self.output:
            self.protect(*self.inputs, self.keys.result.location if self.keys.result else None)

    @cached_property
    def counts(self) -> Counts:
        counts = Counts(self.cells, self.settings.read)
        cells, genes = counts.matrix.shape
        self.reporter.note(f"{cells:,} cells by {genes:,} genes, from {counts.description}")
        for remark in {chosen.remark for chosen in counts.chosen if chosen.remark}:
            self.reporter.note(remark)
        if self.settings.filter.min_counts:
            counts.require_counts("--min-counts", or_normalised=False)
        if not counts.shared.all():
            self.reporter.note(
                f"The inputs differ in their genes: {counts.shared.sum():,} are in all of them, "
                f"and {(~counts.shared).sum():,} are not and will not be compared."
            )
        return counts

    @cached_property
    def rows(self) -> np.ndarray:
        """The input rows that --where selects."""
        return self.keys.select(self.settings.where)

    def start(self, needs: Needs, *identity: object) -> Run:
        """`identity` is all that, with the settings, decides what the tasks compute."""
        settings = self.settings
        name = digest(__version__, settings.seed, settings.filter, self.rows, *identity)
        self.run = self.open_run(needs, self.inputs, name)
        return self.run

    @cached_property
    def matrix(self) -> Stacked:
        return make_readable(self.run, "input", self.counts.matrix)

    def survey(
        self,
        groups: np.ndarray | None = None,
        rows: np.ndarray | None = None,
        only_cells: bool = False,
    ) -> Survey:
        """With `only_cells`, barcodes that are empty or nearly so are left out."""
        rows = self.rows if rows is None else rows
        mito = np.array(
            [name.lower().startswith(("mt-", "mt:")) for name in gene_symbols(self.counts.var)]
        )
        if self.settings.filter.max_mito is not None and not mito.any():
            raise InputError(
                "--max-mito needs gene symbols that start with MT-, and there are none."
            )
        find_droplets = (
            only_cells and self.settings.filter.min_counts is None and self.counts.are_counts
        )
        return survey(
            self.run,
            self.matrix,
            rows,
            self.counts.shared,
            mito,
            replace(self.settings.filter, drop_empty=only_cells),
            groups,
            self.cells.source_numbers()[rows] if find_droplets else None,
        )

    def group_numbers(self, key: Any, noun: str) -> np.ndarray:
        """The group of each of `rows`, with one more group for the cells that have no value."""
        labels = self.keys.groups(key, self.rows)
        if missing := int((labels.codes < 0).sum()):
            self.reporter.note(
                f"{missing:,} cells have no label; they are taken as one more {noun}."
            )
        return labels.codes.astype(np.int16) % np.int16(len(labels.categories) + 1)

    def filtered_rows(self) -> np.ndarray:
        """The rows that pass --where and the filters; only filters need a read."""
        return self.rows if self.settings.filter == Filter() else self.survey().rows

    def labelled_rows(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The filtered rows that have a label, and their labels; `codes` covers `rows`."""
        rows = self.filtered_rows()
        codes = codes if len(rows) == len(codes) else codes[np.searchsorted(self.rows, rows)]
        return self.without_unlabelled(rows, codes)

    def without_unlabelled(
        self, rows: np.ndarray, codes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if missing := int((codes < 0).sum()):
            self.reporter.note(f"{missing:,} cells have no label and are left out.")
        if missing == len(codes):
            raise InputError("No cell that passes the filters has a label.")
        return (rows[codes >= 0], codes[codes >= 0]) if missing else (rows, codes)
