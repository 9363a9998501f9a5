"""Before any work: can this process and every worker reach what the run will use?"""

import uuid
from collections.abc import Sequence
from typing import Any

from daskclust.engine.location import Location, retrying
from daskclust.engine.threads import Scheduler
from daskclust.engine.workstore import WorkStore, write_probe
from daskclust.errors import InputError


def _is_there(place: Location) -> bool:
    return place.is_on_the_web or retrying(place.exists)


def _first_missing(locations: Sequence[Location]) -> str | None:
    return next((str(place) for place in locations if not _is_there(place)), None)


def _echo(probe: Location) -> None:
    """Read the driver's object and write one beside it."""
    content = retrying(probe.read)
    retrying(lambda: (probe.parent / f"echo-{uuid.uuid4().hex}").write([content]))


def _complaints(scheduler: Scheduler, function: Any, argument: Any) -> list[tuple[str, Any]]:
    return [
        (w, answer) for w, answer in scheduler.on_each_worker(function, argument).items() if answer
    ]


def require_inputs(scheduler: Scheduler, inputs: Sequence[Location]) -> None:
    for worker, complaint in _complaints(scheduler, _first_missing, inputs):
        raise InputError(
            f"The worker {worker} cannot reach the input ({complaint}). Put it on a shared file "
            "system or in a bucket, and give the workers its credentials."
        )


def require_store(scheduler: Scheduler | None, store: WorkStore) -> None:
    probe = store.root / "probe" / uuid.uuid4().hex
    write_probe(probe, store.root.parent)
    for worker, complaint in _complaints(scheduler, _echo, probe) if scheduler else ():
        raise InputError(
            f"The worker {worker} cannot read and write {store.root.parent} ({complaint}). Put the "
            "output, or --work-dir, on a shared file system or in a bucket."
        )
