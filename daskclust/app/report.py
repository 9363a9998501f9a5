"""One self-contained HTML page, on which to read and name the clusters of a result."""

import base64
import json
import zlib
from importlib import resources
from string import Template
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from daskclust.analyses.layouts.passes import covering_sample, tsne_placer
from daskclust.analyses.markers.passes import expression_of
from daskclust.app import plots
from daskclust.app.drawing import UNASSIGNED, palette
from daskclust.app.findings import describe_groups
from daskclust.app.methods import methods_text, parameters_of, references_of
from daskclust.calls.call import Call
from daskclust.calls.maps import map_bytes, map_name, membership_weight
from daskclust.calls.marker_tables import compare_groups, marker_needs, marker_table
from daskclust.calls.measuring import (
    labelled_rows,
)
from daskclust.calls.options import Options
from daskclust.engine.digests import digest
from daskclust.engine.rowwise import gather_rows
from daskclust.errors import InputError
from daskclust.given import Path
from daskclust.inputs.genes import gene_symbols
from daskclust.outputs.kinds import OUR_PAGE, REPORT
from daskclust.outputs.result_file import EMBEDDING, NO_MATCH, TSNE
from daskclust.results.families import families_of
from daskclust.results.identity import tags
from daskclust.results.names import name_keys
from daskclust.results.result import Result
from daskclust.results.summary import cluster_evidence
from daskclust.results.table import INTERNAL
from daskclust.results.table import LEVELS as CLUSTER_LEVELS

POINTS, FEWEST_POINTS = 40_000, 100  # on the map: about so many, and at least so many of a cluster
MARKERS, MOST_MARKERS = 15, 1500  # for each cluster, and in all
MARKER_CELLS, FEWEST_MARKER_CELLS = 500_000, 2000  # beyond which markers come from a sample
GENE_BYTES = 14_000_000  # of the page
LEVELS = 15  # of a gene's colour
MOST_GROUPS = 1000


def report(
    data: Any,
    output: Path,
    *,
    groupby: Any = None,
    batch: Any = None,
    weight: float | None = None,
    memberships: bool | None = None,
    **options: Unpack[Options],
) -> None:
    """Write a page that works offline, about a result, or the `result=` of clustering `data`.

    Args:
        groupby: The key whose groups are shown and named; by default the clusters.
        batch: The key to check them against; by default the result's own batch or samples.
        weight, memberships: As for `tsne`. By default the map is the result's UMAP or t-SNE.
    """
    weight = membership_weight(weight, memberships)
    with Call(data, options, output, REPORT, locals(), needs_result=True) as call:
        result = call.keys.result
        if result is None or not result.has_labels:
            raise InputError("A report needs a result with clusters: give it as INPUT or --result.")
        key, batch = (
            result.label_key if groupby is None else groupby,
            _own_batch(call, result) if batch is None else batch,
        )
        labels = call.keys.labels(key, MOST_GROUPS)
        batches = None if batch is None else call.keys.labels(batch)
        more = (map_bytes(result) if EMBEDDING in result.obsm else 0) + 8 * POINTS * min(
            MOST_MARKERS, call.counts.matrix.genes_per_cell
        )
        call.begin(marker_needs(call, len(labels.categories), MARKERS, more))
        identities = tags(result, labels)  # of all their cells, whichever the page shows
        rows, codes = labelled_rows(call, labels.codes[call.rows])
        some = covering_sample(
            codes, MARKER_CELLS, FEWEST_MARKER_CELLS, call.run.stream("markers"), MARKER_CELLS
        )
        found, statistics = compare_groups(call, np.asarray(rows)[some], codes[some])
        everyone = np.full(len(labels), -1, codes.dtype)
        everyone[rows] = codes
        labels = pd.Categorical.from_codes(everyone, labels.categories)
        drawn, points, caption = _map(call, result, everyone, weight, memberships)
        markers = marker_table(
            call.counts,
            labels.categories[found],
            statistics,
            int(np.clip(MOST_MARKERS // len(found), 3, MARKERS)),
            "specificity",
            True,
            cluster_evidence(result, call.keys.name(key)),
        )
        markers = markers[(markers["auroc"] > 0.5) & (len(found) > 1)]
        # Cells of a cluster side by side pack far smaller.
        order = np.argsort(everyone[drawn], kind="stable")
        genes = _genes(call, drawn, order, markers)
        drawn, name = drawn[order], call.keys.name(key)
        keys = {name: labels} | ({} if batches is None else {call.keys.name(batch): batches})
        content = {
            "headline": repr(result),
            "id": digest(name, identities),
            "key": name,
            "from": None
            if name in (result.label_key, *CLUSTER_LEVELS, *name_keys(result))
            else name,
            "batch": None if batch is None else call.keys.name(batch),
            "caption": f"{caption} ({len(drawn):,} of {len(rows):,} cells)",
            "x": _packed(points[order, 0]),
            "y": _packed(points[order, 1]),
            "columns": _columns(result, keys, drawn),
            "genes": genes,
            "groups": describe_groups(
                result,
                name,
                labels,
                batches,
                markers[markers["place"].isin(list(genes))],
                identities,
            ),
            "tree": families_of(result, labels).nested()
            if EMBEDDING in result.obsm
            else found.tolist(),
            "palette": list(map(to_hex, palette(MOST_GROUPS))),
            "unassigned": [NO_MATCH, to_hex(UNASSIGNED)],
            "qc": _qc_table(result),
            "parameters": parameters_of(result),
            "methods": (methods := methods_text(result, caption)),
            "references": references_of(methods),
        }
    with call.output.file() as path, open(path, "wb") as file:  # type: ignore[union-attr]
        file.write(OUR_PAGE + _page(content).encode())
    call.reporter.note(f"Report written to {output}")


def _own_batch(call: Call, result: Result) -> Any:
    if (keys := result.record.batch) and all(key in call.keys.columns for key in keys):
        return keys
    return call.cells.source_column or plots.sample_column(result)


def _map(
    call: Call, result: Result, codes: np.ndarray, weight: float | None, memberships: bool | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """The rows that are drawn, their places, and what the map is."""
    name, own = map_name(result, None), result.labels.codes
    is_shaped = name == TSNE and result.uns.get("tsne", {}).get("memberships")
    if name and weight is None and not (is_shaped and memberships is False):
        points = result.embedding(name)
        if (shown := np.isfinite(points[:, 0]) & (codes >= 0)).any():
            drawn = covering_sample(
                np.where(shown, codes, -1), POINTS, FEWEST_POINTS, call.run.stream("page")
            )
            return drawn, points[drawn], plots.map_caption(result, name)
    drawn = covering_sample(
        np.where(own >= 0, codes, -1), POINTS, FEWEST_POINTS, call.run.stream("page")
    )
    if EMBEDDING not in result.obsm:
        return drawn[:0], np.empty((0, 2)), "This result has no embedding, and so no map"
    placer = tsne_placer(call.run, result.arrays[EMBEDDING], np.where(codes >= 0, own, -1), weight)
    points = placer(
        gather_rows(call.run, "Placing cells", result.arrays[EMBEDDING], drawn), own[drawn]
    )
    return (
        drawn,
        points,
        plots.map_caption(result.changed(uns={"tsne": {"memberships": weight}}), TSNE),
    )


def _packed(values: np.ndarray, kind: str = "<f4") -> str:
    return base64.b64encode(zlib.compress(np.asarray(values, kind).tobytes(), 6)).decode()


def _genes(
    call: Call, drawn: np.ndarray, order: np.ndarray, markers: pd.DataFrame
) -> dict[int, Any]:
    """Each cluster's first marker, then each one's second, and so on while there is room."""
    ranks = markers.groupby("cluster", observed=True).cumcount().to_numpy()
    wanted = pd.unique(markers["place"].to_numpy()[np.argsort(ranks, kind="stable")])
    places, symbols, genes, used = np.sort(wanted), gene_symbols(call.counts.var), {}, 0
    values = (
        expression_of(call.run, call.blocks(drawn), places).tocsc()
        if len(drawn) and len(places)
        else None
    )
    for place in wanted.tolist():
        own = (
            np.zeros(0)
            if values is None
            else values[:, [places.searchsorted(place)]].toarray()[order, 0]
        )
        top = float(own.max(initial=1e-6))
        packed = _packed(np.ceil(own / top * LEVELS), "u1")
        if (used := used + len(packed)) > GENE_BYTES:
            break
        genes[place] = {"name": str(symbols[place]), "step": top / LEVELS, "values": packed}
    return genes


def _columns(
    result: Result, keys: dict[str, pd.Categorical], drawn: np.ndarray
) -> list[dict[str, Any]]:
    """What the map can be coloured by; the groups come first."""
    hidden = ("excluded", "doublet", *INTERNAL, *keys)
    values = {key: labels[drawn] for key, labels in keys.items()}
    values |= {key: result.column(key)[drawn] for key in result.columns if key not in hidden}
    columns = []
    for key, own in values.items():
        if isinstance(own, pd.Categorical):
            if len(own.categories) < 2**15:
                columns.append(
                    {
                        "key": key,
                        "categories": list(map(str, own.categories)),
                        "values": _packed(own.codes, "<i2"),
                    }
                )
        elif own.dtype.kind in "iufb" and pd.notna(own).any():
            columns.append({"key": key, "values": _packed(own)})
    return columns


def _qc_table(result: Result) -> Any:
    if "qc" not in result.uns:
        return None
    return json.loads(
        result.qc_summary().reset_index().to_json(orient="split", index=False, double_precision=3)
    )


def _page(content: dict[str, Any]) -> str:
    folder = resources.files(__package__) / "page"
    page, style, script = (
        folder.joinpath(f"report.{x}").read_text("utf-8") for x in ("html", "css", "js")
    )
    plotly = resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    # With no < in it, no text of the user's can end the element that holds it.
    data = json.dumps(content, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    return Template(page).substitute(style=style, plotly=plotly, data=data, script=script)
