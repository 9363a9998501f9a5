"""Before any work: can this process and every worker reach what the run will use?"""

import uuid
from collections.abc import Sequence
from typing import Any

from daskclust.errors import InputError
from daskclust.execution.runner import Runner
from daskclust.storage.location import Location, retrying
from daskclust.storage.output import Output
from daskclust.storage.workstore import WorkStore


def _first_missing(locations: Sequence[Location]) -> str | None:
    return next((str(place) for place in locations if not retrying(place.exists)), None)


def _echo(probe: Location) -> None:
    """Read the driver's object and write one beside it."""
    content = retrying(probe.read)
    retrying(lambda: (probe.parent / f"echo-{uuid.uuid4().hex}").write([content]))


def _complaints(runner: Runner, function: Any, argument: Any) -> list[tuple[str, Any]]:
    return [
        (w, answer) for w, answer in runner.on_each_worker(function, argument).items() if answer
    ]


def require_inputs(runner: Runner, inputs: Sequence[Location]) -> None:
    for worker, complaint in _complaints(runner, _first_missing, inputs):
        raise InputError(
            f"The worker {worker} cannot reach the input ({complaint}). Put it on a shared file "
            "system or in a bucket, and give the workers its credentials."
        )


def require_store(runner: Runner | None, store: WorkStore) -> None:
    probe = store.root / "probe" / uuid.uuid4().hex
    try:
        retrying(lambda: probe.write([b"probe"]))
    except (PermissionError, FileNotFoundError, NotADirectoryError, FileExistsError) as error:
        raise InputError(
            f"Cannot write to {store.root.parent} ({error}). Choose another place."
        ) from None
    for worker, complaint in _complaints(runner, _echo, probe) if runner else ():
        raise InputError(
            f"The worker {worker} cannot read and write {store.root.parent} ({complaint}). Put the "
            "output, or --work-dir, on a shared file system or in a bucket."
        )


def require_output(runner: Runner | None, output: Output | None) -> None:
    """Workers write a Zarr output themselves; any other, the driver does."""
    if output:
        beside = WorkStore(output.work_folder / f"probe-{uuid.uuid4().hex}")
        try:
            require_store(runner if output.location.name.endswith(".zarr") else None, beside)
        finally:
            beside.remove(empty_parent_too=True)
