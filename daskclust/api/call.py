"""One call, from checking its output to removing its work store."""

import tempfile
import weakref
from contextlib import ExitStack
from types import TracebackType
from typing import Self

import pandas as pd

from daskclust.api.options import Options, Path, Settings
from daskclust.errors import InputError
from daskclust.execution.plan import Needs, open_runner
from daskclust.execution.progress import Reporter
from daskclust.execution.runner import Runner
from daskclust.steps.preflight import require_inputs, require_output, require_store
from daskclust.steps.run import Run
from daskclust.storage.location import Location
from daskclust.storage.output import Output
from daskclust.storage.spreadsheet import write_csv
from daskclust.storage.workstore import WorkStore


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


def _is_worth_resuming(error: BaseException) -> bool:
    if isinstance(error, InputError):  # an input that is out of reach for now may come back
        return isinstance(error.__cause__, PermissionError | FileNotFoundError)
    # What is missing is from the work store, which an equal run has begun to remove.
    return not isinstance(error, FileNotFoundError)


class Call:
    """Owns what every function needs: its settings, its output, its runner and its work store."""

    def __init__(
        self, options: Options, output: Path | None, endings: tuple[str, ...], kind: str = "result"
    ) -> None:
        self.settings = Settings.of(options)
        self.reporter = Reporter(self.settings.quiet)
        self.output = (
            None if output is None else Output.of(output, endings, self.settings.overwrite, kind)
        )
        self.name = ""
        self.lease: Lease | None = None
        self._resumable = self.output is not None or self.settings.work_dir is not None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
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

    def protect(self, *locations: Location | None) -> None:
        """Refuse an output that would replace one of these, or anything else that it may not."""
        if self.output:
            self.output.check([location for location in locations if location])

    def open_run(self, needs: Needs, inputs: list[Location], name: str = "") -> Run:
        """Start the workers. `name` is that of the work store; without one the run has none."""
        settings, self.name = self.settings, name
        runner = self._stack.enter_context(open_runner(settings.resources, needs, self.reporter))
        # The embedded cluster's workers see whatever this process does.
        remote = runner if settings.resources.external() else None
        if remote:
            require_inputs(remote, inputs)
        if not name:
            require_output(remote, self.output)
            return Run(runner, seed=settings.seed)
        run = Run(runner, lambda: self._open_store(remote), settings.seed, self._resumable)
        if self.output and settings.work_dir is None:
            _ = run.store  # it is beside the output, so opening it checks both
        else:
            require_output(remote, self.output)
        return run

    def _open_store(self, remote: Runner | None) -> WorkStore:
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
            store, own_folder=self.settings.work_dir is None or not folder.exists()
        )
        require_store(remote, store)
        return store

    def deliver_table(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.output:
            write_csv(table, self.output)
            self.reporter.note(f"{len(table):,} rows written to {self.output.location}")
        return table
