"""What quality control kept and left out, sample by sample."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter

from daskclust.analyses.layouts.passes import covering_sample
from daskclust.app.drawing import MISSING, Figure, canvas, colours_of, short, styled
from daskclust.app.gene_plots import draw_violins, name_groups
from daskclust.engine.percell import read_rows
from daskclust.errors import InputError
from daskclust.maths.rows import members_by_label
from daskclust.results.result import Result

QUALITY = {
    "total_counts": "counts",
    "detected_genes": "genes",
    "mito_fraction": "mitochondrial share",
    "doublet_score": "doublet score",
}
_NOT_CELLS = "not selected", "no counts", "empty droplet"
_LOGGED = "counts", "genes"
RANKS_DRAWN = 300


@styled
def quality_by_sample(result: Result, samples: pd.Categorical) -> Figure:
    """Violins of the kept cells; the share left out; and, for raw data, the barcode rank plot."""
    reasons = pd.Categorical(result.column("excluded"))
    codes = np.where(reasons.isna(), samples.codes, -1)
    rows = covering_sample(codes, 1, 2000, np.random.default_rng(0), 10**6)
    columns = result.columns
    values = pd.DataFrame(
        {title: read_rows(columns[key], rows) for key, title in QUALITY.items() if key in columns}
    ).dropna(axis=1, how="all")
    if values.empty:
        raise InputError("This result has no measures of its cells' quality: make it from counts.")
    for title in values.columns.intersection(_LOGGED):
        values[title] = np.log10(values[title].clip(lower=1))
    are_cells, are_empty = ~reasons.isin(_NOT_CELLS), reasons == "empty droplet"
    shown = np.unique(samples.codes[are_cells & (samples.codes >= 0)])
    has_losses, is_raw = bool((are_cells & reasons.notna()).any()), bool(are_empty.any())

    panels, width = values.shape[1] + has_losses, 2.4 + max(0.26 * len(shown), 1) + 1.8 * has_losses
    height = 0.6 + 0.06 * max(map(len, short(samples.categories))) + max(2, 1.2 * panels)
    whole, unused = canvas(width + 4 * is_raw, height)
    unused.remove()
    sides = whole.add_gridspec(1, 1 + is_raw, width_ratios=[width - 2, 3.5][: 1 + is_raw])
    stack = sides[0].subgridspec(panels, 1).subplots(sharex=True, squeeze=False)[:, 0]
    draw_violins(stack, values, samples[rows], shown, "normal")
    for axes, title in zip(stack, values):
        if title in _LOGGED:
            axes.set_yticks(_round_logs(*axes.get_ylim()))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{10**x:,.0f}"))
    if has_losses:
        _draw_losses(stack[-1], samples.codes[are_cells], reasons[are_cells], shown)
    name_groups(stack[-1], samples.categories[shown])
    if is_raw:
        ranks = whole.add_subplot(sides[1])
        _draw_ranks(ranks, result.column("total_counts"), samples, are_empty)
        ranks.set_box_aspect(1)
    return whole


def _round_logs(low: float, high: float) -> np.ndarray:
    """Ticks for an axis of log10 values, at round numbers."""
    for steps in [1], [1, 3], [1, 2, 5], [1, 1.5, 2, 3, 5, 7]:
        ticks = np.add.outer(np.arange(10), np.log10(steps)).ravel()
        if len(ticks := ticks[(low <= ticks) & (ticks <= high)]) >= 3:
            return ticks
    return np.linspace(low, high, 3)


def _draw_losses(axes: Any, samples: np.ndarray, reasons: pd.Categorical, shown: Any) -> None:
    known, count = samples >= 0, shown.max() + 1
    cells, bottom = np.bincount(samples[known], minlength=count)[shown], np.zeros(len(shown))
    colours = colours_of(reasons.categories)
    for code, own in members_by_label(np.where(known, reasons.codes, -1)).items():
        share = np.bincount(samples[own], minlength=count)[shown] / cells
        name = reasons.categories[code]
        axes.bar(range(len(shown)), share, bottom=bottom, color=colours[code], label=name)
        bottom += share
    axes.set_ylabel("cells left out", rotation=0, ha="right", va="center")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:g}%"))
    axes.tick_params(labelsize=7)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=7)


def _draw_ranks(
    axes: Any, totals: np.ndarray, samples: pd.Categorical, are_empty: np.ndarray
) -> None:
    colours = colours_of(samples.categories)
    for code, own in members_by_label(np.where(totals > 0, samples.codes, -1)).items():
        own = own[np.argsort(-totals[own], kind="stable")]
        ranks = np.unique(np.geomspace(1, len(own), RANKS_DRAWN).astype(int))
        counts, empty = totals[own[ranks - 1]], are_empty[own[ranks - 1]]
        axes.plot(ranks, counts, color=MISSING)
        axes.plot(ranks, np.where(empty, np.nan, counts), color=colours[code])
    axes.set(xscale="log", yscale="log", xlabel="barcodes, by rank", ylabel="counts")
    for axis in axes.xaxis, axes.yaxis:
        axis.set(major_formatter="{x:,.0f}", minor_formatter="")
    axes.set_title("empty droplets are grey", loc="left", fontsize=8)
