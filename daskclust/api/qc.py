"""`qc`: from raw droplets to clean cells."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from daskclust.analyses.needs import needs_of
from daskclust.analyses.qc.calling import find_empty_droplets
from daskclust.analyses.qc.doublets import expected_rate
from daskclust.analyses.qc.passes import FEWEST_CELLS, MOST_CELLS, QcSettings, check_samples
from daskclust.analyses.survey import survey
from daskclust.calls.call import Call
from daskclust.calls.measuring import (
    survey_settings,
)
from daskclust.calls.options import Options
from daskclust.calls.outcome import deliver, make_result, spread
from daskclust.engine.percell import Held, PerCell, loading_once, read_rows
from daskclust.errors import InputError, listing
from daskclust.given import Path
from daskclust.inputs.genes import are_mitochondrial, name_columns
from daskclust.inputs.reasons import KEPT, REASONS
from daskclust.results.keys import at_rows
from daskclust.results.record import Step
from daskclust.results.result import Result
from daskclust.results.summary import stored_sample_table

_NOT_CELLS = [REASONS.index(reason) for reason in ("no counts", "empty droplet")]


def qc(
    data: Any,
    *,
    sample: Any = None,
    doublets: bool = True,
    outliers: bool = True,
    doublet_rate: float | None = None,
    output: Path | None = None,
    **options: Unpack[Options],
) -> Result:
    """Call cells (Lun 2019), and find outliers and doublets (Germain 2022), in each sample.

    Args:
        data: A path, URL or pattern, an AnnData, or a list of them; raw or filtered.
        sample: The key that names each capture. By default each input is one.
        doublets, outliers: Whether to look for them.
        doublet_rate: The expected share; by default 0.8% for each 1,000 cells. A higher one calls
            a few more, but the sample's own evidence counts for most.
        output: Also write the result to this .zarr or .h5ad.

    Returns:
        A Result for any other function's `result=`, with obs `excluded`, `doublet_score`,
        `doublet`, `qc_sample` and the cells' quality. Its `summary()` has a row for each sample.
    """
    if doublet_rate is not None and not 0 < doublet_rate < 0.5:
        raise InputError("doublet_rate is a share from 0 to 0.5: write 0.08 for 8%.")
    settings = QcSettings(doublets, outliers, doublet_rate)
    with Call(data, options, output, arguments=locals()) as call:
        counts, rows, samples = call.counts, call.rows, _samples(call, sample)
        counts.require_counts("qc", or_normalised=False)
        codes = samples.codes.astype(np.int32)
        largest = min(int(np.bincount(codes).max()), MOST_CELLS)
        task = largest * (4 * counts.matrix.genes_per_cell + 15_000)
        run = call.begin(needs_of(counts.matrix, 80 * len(rows), task))

        surveyed = survey(run, call.matrix, rows, survey_settings(call, True, False))
        with loading_once():
            fields = (
                ("reasons", "i1"),
                ("totals", "f4"),
                ("genes", "i4"),
                ("mito", "f4"),
                ("lots", "f8"),
            )
            reasons, *quality = (
                read_rows(surveyed.quality.column(x, 0, t), np.asarray(rows)) for x, t in fields
            )
        if counts.are_whole and call.settings.filter.min_counts is None:
            reasons[find_empty_droplets(run, call.matrix, rows, codes, surveyed.quality)] = (
                _NOT_CELLS[1]
            )
        kept = reasons == KEPT
        if not kept.any():
            raise InputError("No barcode is left as a cell. Check the input and the filters.")
        captured = np.bincount(
            codes[~np.isin(reasons, _NOT_CELLS)], minlength=len(samples.categories)
        )
        _check_sizes(call, samples, np.bincount(codes[kept], minlength=len(captured)), settings)

        scores, blocks = np.full(len(rows), np.nan, np.float32), call.blocks(np.asarray(rows)[kept])
        reasons[kept], scores[kept] = check_samples(
            run, blocks, codes[kept], [x[kept] for x in quality], captured, counts.shared, settings
        )
        cells, table = (
            len(call.cells),
            _sample_table(samples, reasons, quality, captured, call, settings),
        )
        columns: dict[str, PerCell] = {
            "qc_sample": Held(
                pd.Categorical.from_codes(spread(codes, rows, cells, -1), samples.categories)
            ),
            "doublet_score": Held(spread(scores, rows, cells, np.nan)),
            "doublet": Held(spread(scores >= 0.5, rows, cells, False)),
        }
        given = {"method": "qc", "sample": None if sample is None else call.keys.name(sample)}
        left_out = zip(REASONS, np.bincount(reasons[reasons != KEPT], minlength=len(REASONS)))
        outcome = {"cells": np.count_nonzero(reasons == KEPT), "samples": len(table)}
        step = Step.of("qc", given | vars(settings), left_out, **outcome)
        uns = {"qc": stored_sample_table(table)}
        var, why = counts.var[name_columns(counts.var)], Held(spread(reasons, rows, cells, 0))
        return deliver(call, make_result(call, surveyed, step, columns, var, {}, uns, why))


def _samples(call: Call, key: Any) -> pd.Categorical:
    if key is None:
        return at_rows(call.cells.samples(), call.rows)  # type: ignore[no-any-return]
    samples = call.keys.groups(key, call.rows)
    if missing := int(samples.isna().sum()):
        raise InputError(
            f"{missing:,} barcodes have no sample. Give them one, or leave them out with --where."
        )
    return samples


def _check_sizes(
    call: Call, samples: pd.Categorical, sizes: np.ndarray, settings: QcSettings
) -> None:
    if sizes.max() > MOST_CELLS and settings.doublets and not settings.doublet_rate:
        raise InputError(
            f"The sample {samples.categories[sizes.argmax()]!r} has {sizes.max():,} cells, which "
            "is too many for one capture, and doublets form only within one. Name each cell's "
            f"capture with --sample KEY; the keys are {listing(call.keys.columns)}. If it really "
            "is one, give --doublet-rate."
        )
    if (small := (sizes > 0) & (sizes < FEWEST_CELLS)).any():
        call.reporter.note(
            f"{listing(samples.categories[small], 5)}: under {FEWEST_CELLS} cells, which is too "
            "few to judge outliers or doublets."
        )


def _sample_table(
    samples: pd.Categorical,
    reasons: np.ndarray,
    quality: list[np.ndarray],
    captured: np.ndarray,
    call: Call,
    settings: QcSettings,
) -> pd.DataFrame:
    codes, count, kept = samples.codes, len(captured), reasons == KEPT
    table = pd.DataFrame(
        {
            "sample": samples.categories.astype(object),
            "barcodes": np.bincount(codes, minlength=count),
        }
    )
    for number in np.unique(reasons[~kept]):
        table[REASONS[number]] = np.bincount(codes[reasons == number], minlength=count)
    table["cells"] = np.bincount(codes[kept], minlength=count)
    names = "median counts", "median genes", "median mito"
    for name, values in zip(names[: 2 + are_mitochondrial(call.counts.var).any()], quality):
        table[name] = pd.Series(values[kept]).groupby(codes[kept]).median().astype(float)
    if settings.doublets:
        table["expected doublet rate"] = [
            settings.doublet_rate or expected_rate(n) for n in captured
        ]
    return table
