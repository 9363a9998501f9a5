"""Put what the steps found for the kept cells into a Result with a row for every input cell."""

from typing import Any

import numpy as np
import pandas as pd

from daskclust.api.keys import conditions
from daskclust.api.result import Result
from daskclust.api.session import Session
from daskclust.steps.survey import REASONS, Survey
from daskclust.storage.counts import Counts
from daskclust.storage.dense import DenseRows
from daskclust.storage.result_file import FORMAT_VERSION
from daskclust.storage.source import ID_COLUMNS, SYMBOL_COLUMNS
from daskclust.version import __version__


def spread(values: np.ndarray, rows: np.ndarray, cells: int, absent: Any, dtype: Any) -> np.ndarray:
    if len(rows) == cells:
        return values.astype(dtype, copy=False)
    everyone = np.full(cells, absent, dtype)
    everyone[rows] = values
    return everyone


def gene_table(counts: Counts, heterogeneity: np.ndarray) -> pd.DataFrame:
    """The genes' names, with I(g) where it is that of counts."""
    names = counts.var[[name for name in (*ID_COLUMNS, *SYMBOL_COLUMNS) if name in counts.var]]
    return names.assign(
        heterogeneity=np.where(counts.shared & counts.are_counts, heterogeneity, np.nan)
    )


def make_result(
    session: Session,
    surveyed: Survey,
    columns: dict[str, Any],
    var: pd.DataFrame,
    obsm: dict[str, DenseRows],
    parameters: dict[str, Any],
    uns: dict[str, Any],
    has_counts: bool = True,
) -> Result:
    cells, settings, asked = len(session.cells), session.settings, surveyed.asked
    reasons = spread(surveyed.reasons, asked, cells, 0, np.int8)
    columns = columns | {"excluded": pd.Categorical.from_codes(reasons, REASONS)}
    if has_counts:
        quality = surveyed.quality
        totals = (
            quality.totals if session.counts.are_counts else np.full_like(quality.totals, np.nan)
        )
        columns |= {
            "total_counts": spread(totals, asked, cells, np.nan, np.float32),
            "detected_genes": spread(quality.genes, asked, cells, -1, np.int32),
            "mito_fraction": spread(quality.mito, asked, cells, np.nan, np.float32),
        }
    if source := session.cells.source_column:
        columns[source] = session.cells.column(source).values
    where = [
        f"{key}={value}" for key, values in conditions(settings.where).items() for value in values
    ]
    parameters = (
        parameters
        | vars(settings.read)
        | vars(settings.filter)
        | {"where": " ".join(where) or None}
    )
    del parameters["drop_empty"]
    about = {
        "version": __version__,
        "format_version": FORMAT_VERSION,
        "seed": settings.seed,
        "inputs": np.array([str(source) for source in session.cells.sources], object),
        "matrix": session.counts.description if has_counts else "none",
        "parameters": {name: value for name, value in parameters.items() if value is not None},
    }
    return Result(
        session.cells.names,
        columns,
        var,
        obsm,
        about | uns,
        None,
        session.inputs,
        (session.lease,),
        session.cells.names.sample(),
    )
