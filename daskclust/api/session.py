"""One call, from opening the inputs to removing the work store."""

import tempfile
import weakref
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from types import TracebackType
from typing import Any

import numpy as np

from daskclust.api.keys import Keys
from daskclust.api.options import Options, Path, Settings
from daskclust.errors import InputError
from daskclust.execution.plan import MB, Needs, open_runner
from daskclust.execution.progress import Reporter
from daskclust.execution.runner import Runner
from daskclust.steps.preflight import require_inputs, require_output, require_store
from daskclust.steps.run import Run
from daskclust.steps.staging import make_readable
from daskclust.steps.survey import Filter, Survey, survey
from daskclust.storage.dataset import Cells, Counts
from daskclust.storage.location import Location
from daskclust.storage.memory import Held
from daskclust.storage.output import Output
from daskclust.storage.source import gene_symbols
from daskclust.storage.stacked import Stacked
from daskclust.storage.workstore import WorkStore, digest
from daskclust.version import __version__

DRIVER_BYTES = 200 * MB
DRIVER_BYTES_PER_CELL = 110
TASK_BYTES = 300 * MB


class Lease:
    """Keeps a work store while anything refers to it. Equal calls share both."""

    _live: "weakref.WeakValueDictionary[WorkStore, Lease]" = weakref.WeakValueDictionary()

    def __init__(self, store: WorkStore, own_folder: bool) -> None:
        self.remove = weakref.finalize(self, store.remove, own_folder)

    @classmethod
    def on(cls, store: WorkStore, own_folder: bool) -> "Lease":
        lease = cls._live.get(store)
        if lease is None or not lease.remove.alive:
            lease = cls._live[store] = cls(store, own_folder)
        return lease


def needs_of(matrix: Stacked, driver: int = 0, task: int = 0) -> Needs:
    """`driver` and `task` are the bytes that a method needs beyond the usual."""
    held = any(isinstance(member.matrix, Held) for member in matrix.members)
    parallel = all(getattr(m.matrix, "reads_in_parallel", False) for m in matrix.members)
    cells, genes = matrix.shape
    whole = 20 * MB + 30 * matrix.nonzeros  # no sample or piece is larger than the input
    driver += min(DRIVER_BYTES, whole) + DRIVER_BYTES_PER_CELL * cells
    return Needs(
        driver, min(TASK_BYTES, whole) + 600 * genes + task, matrix.nonzeros, held, parallel
    )


def _is_worth_resuming(error: BaseException) -> bool:
    if isinstance(error, InputError):  # an input that is out of reach for now may come back
        return isinstance(error.__cause__, PermissionError | FileNotFoundError)
    # What is missing is from the work store, which an equal run has begun to remove.
    return not isinstance(error, FileNotFoundError)


class Opened:
    """Inputs together with the options that they were opened with."""

    def __init__(self, data: Any, options: Options) -> None:
        self.data, self.options = data, options


class Session:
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
        self.settings = Settings.of(options)
        self.reporter = Reporter(self.settings.quiet)
        self.output = (
            None if output is None else Output.of(output, endings, self.settings.overwrite, kind)
        )
        self.cells = Cells(data, self.settings.read)
        self.inputs = [source.location for source in self.cells.sources if source.location]
        self.keys = Keys(self.cells, self.settings.result)
        if self.output:
            result = self.keys.result
            self.output.check(
                self.inputs + ([result.location] if result and result.location else [])
            )
        self.name = ""
        self.lease: Lease | None = None
        self._stack = ExitStack()

    def __enter__(self) -> "Session":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self._stack.close()
        finally:
            # Dropping the lease removes the store, unless a result still holds it.
            lease, self.lease = self.lease, None
            if lease and error and self._resumable and _is_worth_resuming(error):
                lease.remove.detach()

    @property
    def _resumable(self) -> bool:
        return self.output is not None or self.settings.work_dir is not None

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
        self.name = digest(__version__, settings.seed, settings.filter, self.rows, *identity)
        runner = self._stack.enter_context(open_runner(settings.resources, needs, self.reporter))
        shared = bool(settings.resources.external())
        if shared:
            require_inputs(runner, self.inputs)
        require_output(runner, self.output)
        run = Run(runner, lambda: self._open_store(runner, shared), settings.seed, self._resumable)
        self.run = run
        return run

    def _open_store(self, runner: Runner, shared: bool) -> WorkStore:
        if self.settings.work_dir is not None:
            folder = Location.writable(self.settings.work_dir)
        else:
            folder = (
                self.output.work_folder if self.output else Location(tempfile.mkdtemp("-daskclust"))
            )
        store = WorkStore(folder / self.name)
        if store.root.exists() and store not in Lease._live:
            self.reporter.note(f"Continuing from the work in {store.root}")
        self.lease = Lease.on(
            store, own_folder=self.settings.work_dir is None or folder.name.endswith(".work")
        )
        require_store(runner if shared else None, store)
        return store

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
        if missing := int((codes < 0).sum()):
            self.reporter.note(f"{missing:,} cells have no label and are left out.")
        if missing == len(codes):
            raise InputError("No cell that passes the filters has a label.")
        return (rows[codes >= 0], codes[codes >= 0]) if missing else (rows, codes)
