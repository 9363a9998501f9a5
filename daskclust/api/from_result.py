"""`tsne` and `cut`: calls that work from a result alone, without the count matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from daskclust.api.call import Call
from daskclust.api.needs import embedding_needs
from daskclust.api.options import Options, Path
from daskclust.api.result import ENDINGS, Result, read_result
from daskclust.errors import InputError, require_positive
from daskclust.steps.layout import lay_out
from daskclust.steps.run import Run
from daskclust.storage.dense import HeldArray
from daskclust.storage.output import Output
from daskclust.storage.result_file import EMBEDDING, TSNE


@contextmanager
def _run_on(
    given: Any, path: Path | None, options: Options
) -> Iterator[tuple[Result, Run, Output | None]]:
    with Call(options, path, ENDINGS) as call:
        result = given if isinstance(given, Result) else read_result(given)
        call.protect(*result.inputs, result.location)
        stored = [result.location] if result.location else []
        yield result, call.open_run(embedding_needs(len(result.names)), stored), call.output


def cut(
    result: Any,
    /,
    *,
    k: int | None = None,
    resolution: float = 1.0,
    output: Path | None = None,
    **options: Unpack[Options],
) -> Result:
    """`Result.cut` of a Result or its path, which can also run on a cluster and be written."""
    with _run_on(result, output, options) as (uncut, run, target):
        return uncut.cut_on(run, k, resolution).delivered(run, target)


def tsne(
    result: Any,
    /,
    *,
    weight: float = 2.0,
    memberships: bool = True,
    output: Path | None = None,
    **options: Unpack[Options],
) -> Result:
    """A Result, or the path of one, with a two-dimensional map added as obsm["X_tsne"].

    As in SHARP, the map is of the embedding joined with the cluster memberships, so clusters look
    more separate than they are. A higher `weight` gives the embedding more say, and
    `memberships=False` gives it all.
    """
    require_positive(weight=weight)
    with _run_on(result, output, options) as (plain, run, target):
        return with_tsne(run, plain, weight if memberships else None).delivered(run, target)


def with_tsne(run: Run, result: Result, weight: float | None) -> Result:
    if EMBEDDING not in result.obsm:
        raise InputError("This result has no embedding to draw: it is from `map --method scec`.")
    codes = result.labels.codes
    rows = np.flatnonzero(codes >= 0).astype(np.int32)
    positions = np.full((len(codes), 2), np.nan, np.float32)
    positions[rows] = lay_out(run, result.obsm[EMBEDDING], rows, codes[rows], weight)
    about = {"memberships": weight is not None, "weight": weight or 0.0}
    return replace(
        result, obsm=result.obsm | {TSNE: HeldArray(positions)}, uns=result.uns | {"tsne": about}
    )
