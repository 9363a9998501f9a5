"""`plot`: a figure straight from inputs and results."""

from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from daskclust.analyses.survey import Filter
from daskclust.app import plots
from daskclust.app.drawing import Figure
from daskclust.calls.call import Call
from daskclust.calls.editing import Edit
from daskclust.calls.expression import chosen_genes, genes_by_cell, values_by_cell
from daskclust.calls.marker_tables import compare_groups, marker_needs, marker_table
from daskclust.calls.measuring import labelled_rows
from daskclust.calls.options import RUNNING, Options, running_options
from daskclust.errors import InputError, unknown
from daskclust.given import Path
from daskclust.outputs.job import Job
from daskclust.outputs.kinds import FIGURE, OUR_MARK
from daskclust.results.origins import result_in
from daskclust.results.result import Result
from daskclust.results.summary import cluster_evidence

KINDS = {
    "map": ("color",), "umap": ("color",), "tsne": ("color",),
    "dots": ("groupby", "genes"), "heatmap": ("groupby", "genes"), "violins": ("groupby", "genes"),
    "makeup": ("groupby", "sample"), "qc": ("sample",), "tree": ("groupby",),
    "mixing": ("groupby",),
}  # fmt: skip
_OTHER_NAMES = {"dot": "dots", "dotplot": "dots", "violin": "violins", "proportions": "makeup"}


def plot(
    kind: str,
    data: Any = None,
    *,
    color: Any = None,
    groupby: Any = None,
    genes: Any = None,
    sample: Any = None,
    output: Path | None = None,
    **options: Unpack[Options],
) -> Figure:
    """Draw a figure, and save it if `output` names a .png, .svg or .pdf.

    Args:
        kind: "map" ("umap" or "tsne" to choose), "dots", "heatmap", "violins", "makeup" of each
            sample, "qc" by sample, "tree", or the "mixing" of each cluster's batches.
        data: A result; or the input, with `result=`.
        color: A key or a gene; by default the names, or else the clusters.
        groupby: A key, with the same default; "tree" draws the clusters, with their names.
        genes: Names in the order to draw them, or a file of them; by default each group's markers.
        sample: A key; by default the samples of `qc`, or the inputs.
    """
    kind = _OTHER_NAMES.get(kind, kind)
    if kind not in KINDS:
        raise unknown("kind of plot", kind, KINDS, "daskclust")
    if "color" in KINDS[kind] and color is None:
        color, groupby = groupby, None
    for name, value in {
        "color": color,
        "groupby": groupby,
        "genes": genes,
        "sample": sample,
    }.items():
        if value is not None and name not in KINDS[kind]:
            raise InputError(f"--{name} does not apply to the plot {kind!r}.")
    groupby, color = (x[0] if isinstance(x, tuple) and len(x) == 1 else x for x in (groupby, color))
    if data is None:
        data = options.pop("result", None)
    if data is None:
        raise InputError("Give the result to draw.")
    # Most figures of a result need nothing of its inputs, which may be slow to open.
    result = None if "genes" in KINDS[kind] or _asks_for_cells(kind, options) else result_in(data)
    call: Job
    if result:
        with Edit(result, options, output, locals(), FIGURE, takes=("where",)) as call:
            figure = _of_result(result, kind, color, groupby, sample, options)
    else:
        with Call(data, options, output, FIGURE, locals(), needs_result=True) as call:
            if "genes" in KINDS[kind]:
                figure = _of_genes(call, kind, call.keys.or_shown(groupby), genes)
            else:
                figure = _of_cells(call, kind, color, groupby, sample, options)
    if call.output:
        ending = call.output.ending[1:]
        with call.output.file() as path:
            figure.savefig(
                path,
                format=ending,
                dpi=min(300, 9000 / max(figure.get_size_inches())),
                metadata={"Software" if ending == "png" else "Creator": OUR_MARK},
            )
        call.reporter.note(f"Figure written to {call.output.location}")
    return figure


def _asks_for_cells(kind: str, options: Options) -> bool:
    """Whether any option is about reading, joining or choosing the inputs' cells."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    return bool(given - RUNNING - ({"where"} if "color" in KINDS[kind] else set()))


def _of_result(
    result: Result, kind: str, color: Any, groupby: Any, sample: Any, options: Options
) -> Figure:
    if "color" in KINDS[kind]:
        return plots.map(result, color, basis=None if kind == "map" else kind, **options)
    if kind == "qc":
        return plots.qc(result, sample)
    if kind == "mixing":
        return plots.batch_mixing(result, groupby)
    if kind == "tree":
        return plots.cluster_tree(result, groupby)
    if (sample := plots.sample_column(result) if sample is None else sample) is None:
        raise InputError("Say which column has the samples, with --sample KEY.")
    return plots.sample_makeup(result, sample, groupby)


def _of_cells(
    call: Call, kind: str, color: Any, groupby: Any, sample: Any, options: Options
) -> Figure:
    """With keys that may come from the inputs, from sheets, or from several results."""
    if call.settings.filter != Filter():
        raise InputError(
            f"Limits on cells do not apply to the plot {kind!r}. Use --where, as in "
            "'detected_genes>500'."
        )
    keys, result = call.keys, call.keys.result
    if kind != "makeup" and result is None:
        raise InputError("This plot is of a result: give it as INPUT or with --result.")
    if kind in ("qc", "tree", "mixing") and call.settings.where is not None:
        raise InputError(f"--where does not apply to the plot {kind!r}.")
    shown = running_options(options) | {"where": _mask(call), "quiet": True}
    if result and isinstance(color, str):
        colours = partial(values_by_cell, call, color)
        return plots.coloured_map(result, color, colours, None if kind == "map" else kind, shown)
    if kind == "makeup":
        samples = keys.labels(keys.or_samples(sample))[call.rows]
        groups = keys.labels(keys.or_shown(groupby))[call.rows]
        call.check_results()
        table = plots.cross_table(samples[groups.codes >= 0], groups[groups.codes >= 0])
        return plots.stacked_bars(table, str(sample or "sample"))
    assert result is not None
    if kind == "mixing":
        return plots.batch_mixing(result, groupby)
    color, groupby, sample = (x if x is None else keys.labels(x) for x in (color, groupby, sample))
    call.check_results()
    return _of_result(result, kind, color, groupby, sample, shown)


def _mask(call: Call) -> np.ndarray | None:
    if call.settings.where is None:
        return None
    return pd.RangeIndex(len(call.cells)).isin(call.rows)


def _of_genes(call: Call, kind: str, groupby: Any, genes: Any) -> Figure:
    if kind == "violins":
        if genes is None:
            raise InputError("Say which genes to draw, with --genes.")
        return plots.violins(*genes_by_cell(call, groupby, genes))
    labels = call.keys.groups(groupby, call.rows)
    symbols = None if genes is None else chosen_genes(call, genes)[1]
    if symbols is None and len(labels.categories) < 2:
        raise InputError("One group has no markers. Say which genes to draw, with --genes.")
    call.begin(marker_needs(call, len(labels.categories), None))
    found, statistics = compare_groups(call, *labelled_rows(call, labels.codes))
    result = call.keys.result_for(groupby)
    evidence = result and cluster_evidence(result, call.keys.name(groupby))
    names = labels.categories[found]
    table = marker_table(call.counts, names, statistics, None, "specificity", evidence=evidence)
    return (plots.dot_plot if kind == "dots" else plots.heat_map)(table, genes=symbols)
