"""Put what was found for the kept cells into a Result, which has a row for every input cell."""

from typing import Any

import numpy as np
import pandas as pd

from daskclust.analyses.survey import REASONS, Survey
from daskclust.api.call import Call
from daskclust.api.result import Result
from daskclust.engine.percell import Derived, Held, Labelled, PerCell, read_all
from daskclust.inputs.counts import Counts
from daskclust.inputs.genes import are_mitochondrial, name_columns
from daskclust.outputs.result_file import FORMAT_VERSION
from daskclust.version import __version__

CARRIED_OVER = ("doublet_score", "doublet", "qc_sample")  # from the results that a run was given


def spread(values: np.ndarray, rows: np.ndarray | range, cells: int, absent: Any) -> np.ndarray:
    """Values of some rows, over all of them."""
    if len(rows) == cells:
        return values
    everyone = np.full((cells, *values.shape[1:]), absent, values.dtype)
    everyone[rows] = values
    return everyone


def gene_table(counts: Counts, heterogeneity: np.ndarray | float, used: np.ndarray) -> pd.DataFrame:
    """The genes' names, with I(g) where it is that of counts."""
    return counts.var[name_columns(counts.var)].assign(
        heterogeneity=np.where(counts.shared & counts.are_counts, heterogeneity, np.nan),
        selected=np.isin(np.arange(len(counts.var)), used),
    )


def _first_reason(own: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    return np.where((own == 0) & (earlier > 0), earlier, own)


def _missing(values: np.ndarray) -> np.ndarray:
    return np.full(len(values), np.nan, np.float32)


def _excluded(call: Call, reasons: PerCell) -> PerCell:
    """A cell that an earlier result left out keeps that result's reason."""
    for result in call.keys.excluding:
        earlier = pd.Categorical(result.column("excluded")).set_categories(REASONS).codes
        if (earlier > 0).any():
            reasons = Held(_first_reason(read_all(reasons), earlier))
    return Labelled(reasons, REASONS)


def make_result(
    call: Call,
    surveyed: Survey,
    columns: dict[str, PerCell],
    var: pd.DataFrame,
    obsm: dict[str, PerCell],
    parameters: dict[str, Any],
    uns: dict[str, Any],
    reasons: PerCell | None = None,
) -> Result:
    settings, quality = call.settings, surveyed.quality
    columns = columns | {
        "excluded": _excluded(call, reasons or quality.column("reasons", 0, np.int8))
    }
    if call.has_counts:
        totals, mito = (quality.column(name, np.nan, np.float32) for name in ("totals", "mito"))
        has_mito = are_mitochondrial(call.counts.var).any()
        columns |= {
            "total_counts": totals if call.counts.are_counts else Derived(_missing, (totals,)),
            "detected_genes": quality.column("genes", -1, np.int32),
            "mito_fraction": mito if has_mito else Derived(_missing, (mito,)),
        }
    if source := call.cells.source_column:
        columns[source] = Held(call.cells.column(source).values)
    for result in call.keys.results:
        columns |= {
            k: Held(result.column(k))
            for k in CARRIED_OVER
            if k in result.columns and k not in columns
        }
        uns = {"qc": result.uns["qc"]} | uns if "qc" in result.uns else uns
    parameters = parameters | vars(settings.read) | vars(settings.filter)
    parameters["where"] = " ".join(map(str, call.keys.conditions))
    about = {
        "version": __version__,
        "format_version": FORMAT_VERSION,
        "seed": settings.seed,
        "inputs": np.array([str(source) for source in call.cells.sources], object),
        "stamp": call.cells.stamp,
        "matrix": call.counts.description if call.has_counts else "none",
        "parameters": {
            name: " ".join(value) if isinstance(value, tuple) else value
            for name, value in parameters.items()
            if value not in (None, "", ())
        },
    }
    return Result(call.cells.names, columns, var, obsm, about | uns, None, call.inputs)
