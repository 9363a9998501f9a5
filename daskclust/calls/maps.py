"""Two-dimensional maps of a result: adding one, and finding the one to draw."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskclust.analyses.layouts.placing import Placer
from daskclust.calls.editing import Edit, cells_where
from daskclust.engine.digests import digest
from daskclust.engine.percell import Derived, Held, PerCell
from daskclust.engine.plan import MB, embedding_needs
from daskclust.engine.rowwise import gather_rows
from daskclust.errors import InputError, require_positive
from daskclust.outputs.result_file import EMBEDDING, TSNE, UMAP
from daskclust.results.record import Step
from daskclust.results.result import Result
from daskclust.results.storage import delivered
from daskclust.results.where import described


def membership_weight(weight: float | None, memberships: bool | None) -> float | None:
    require_positive(weight=2.0 if weight is None else weight)
    return (weight or 2.0) if memberships or (memberships is None and weight) else None


def map_name(result: Result, basis: str | None) -> str | None:
    """The obsm entry to draw, if there is one."""
    if basis is None:
        return next((name for name in (UMAP, TSNE) if name in result.obsm), None)
    if (name := f"X_{basis.removeprefix('X_')}") not in result.obsm:
        raise InputError(
            f"The result has no {name}. Add it with `daskclust umap` or `daskclust tsne`."
        )
    return name


def embedding_to_draw(result: Result) -> PerCell:
    if EMBEDDING not in result.obsm:
        raise InputError("This result has no embedding to draw: make one with `cluster` or `map`.")
    return result.arrays[EMBEDDING]


def map_bytes(result: Result) -> float:
    groups = len(result.labels.categories)
    return 450 * MB + 16 * 15_000 * (groups + embedding_to_draw(result).shape[1])


def add_map(edit: Edit, name: str, fit: Callable[..., Placer], settings: dict[str, Any]) -> Result:
    result, where = edit.result, edit.settings.where
    embedded, codes = embedding_to_draw(result), result.labels.codes
    # Stored leaves say as well as labels which cells to place, and need not be sent to the tasks.
    groups = result.columns.get("cluster_leaf") if where is None and "tree" in result.uns else None
    if where is not None:
        codes = np.where(cells_where(result, where, edit.options), codes, -1)
        if codes.max() < 0:
            raise InputError("No cell with a cluster meets all the conditions of --where.")
    run = edit.begin(embedding_needs(len(result), map_bytes(result)))
    placer = fit(run, embedded, codes)
    if groups is None or placer.groups is not None:
        groups = Held(codes)
    positions: PerCell = Derived(placer, (embedded, groups), (2,))
    if edit.output is None:
        positions = Held(gather_rows(run, "Placing cells", positions, range(len(result))))

    command = name.removeprefix("X_")
    if where is not None and name in result.obsm:
        edit.reporter.note(f"{name} now has only the cells of --where; without it, all are drawn.")
    chosen = {"where": described(where, result.columns.__contains__), "seed": run.seed}
    spaces = result.record.spaces | {name: digest(placer.positions)}
    result = result.changed(
        obsm=result.arrays | {name: positions},
        uns=result.uns | {command: settings},
        record=result.record.then(Step.of(command, settings | chosen), spaces=spaces),
    )
    return delivered(result, edit)
