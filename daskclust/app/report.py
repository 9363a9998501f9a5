"""One self-contained HTML page about a result."""

import base64
import html
import io
from importlib import resources
from string import Template
from typing import Any, Unpack

import numpy as np
import pandas as pd
from PIL import Image

from daskclust.api.from_result import with_tsne
from daskclust.api.markers import compare_groups, marker_table
from daskclust.api.options import Options, Path
from daskclust.api.result import Result
from daskclust.api.session import Session
from daskclust.app import plots
from daskclust.errors import InputError, require_positive
from daskclust.storage.output import OUR_PAGE
from daskclust.storage.result_file import EMBEDDING, TSNE

MARKERS_PER_CLUSTER = 50
MOST_MARKER_ROWS = 6000
MOST_DRAWN_CLUSTERS = 120
PICTURE_BYTES = 700_000
ONE_BATCH = 0.9
HIGH_MITO = 0.2


def report(
    data: Any,
    output: Path,
    *,
    batch: str | None = None,
    weight: float = 2.0,
    memberships: bool = True,
    **options: Unpack[Options],
) -> None:
    """Write a page that works offline, about the `result=` of clustering `data`.

    Args:
        batch: The obs column to check clusters against; by default the result's own batch.
        weight, memberships: As for `tsne`, unless the result has a map already.
    """
    require_positive(weight=weight)
    with Session(data, options, output, (".html",)) as session:
        result = session.keys.result
        if result is None or session.output is None:
            raise InputError("A report needs a result: pass result=.")
        batch = batch or _own_batch(session, result)
        batches = (
            None if batch is None else session.keys.groups(batch, np.arange(len(session.cells)))
        )
        labels = session.keys.groups(result.labels, session.rows)
        names, statistics = compare_groups(session, labels, weight, memberships, result.confidence)
        has_map = TSNE in result.obsm and (memberships or not result.uns["tsne"]["memberships"])
        if EMBEDDING in result.obsm and not has_map:
            result = with_tsne(session.run, result, weight if memberships else None)
        counts = session.counts

    markers = marker_table(counts, names, statistics, None) if len(names) > 1 else None
    genes = pd.DataFrame(
        {"total_counts": statistics.totals, "inter_cluster": statistics.inter_cluster}
    )
    if result.var.index.equals(counts.var.index) and counts.are_counts:
        for column in "heterogeneity", "selected":
            genes[column] = result.var[column].to_numpy()[counts.shared]
    page = Template(
        resources.files(__package__).joinpath("report.html").read_text("utf-8")
    ).substitute(
        headline=html.escape(repr(result)),
        explained=_explained(genes),
        clusters=_table(_cluster_table(result, markers, batches)),
        pictures=_pictures(result, markers, genes, batch, batches),
        markers=_table(_best_markers(markers))
        if markers is not None
        else "<p>One cluster has no markers.</p>",
        parameters=_table(_parameters(result)),
    )
    with session.output.file() as path, open(path, "wb") as file:
        file.write(OUR_PAGE + page.encode())
    session.reporter.note(f"Report written to {session.output.location}")


def _own_batch(session: Session, result: Result) -> str | None:
    used = result.uns["parameters"].get("batch")
    return used if used in session.cells.columns else session.cells.source_column


def _table(frame: pd.DataFrame) -> str:
    texts = frame.map(lambda value: value[:200] if isinstance(value, str) else value)
    with pd.option_context("display.max_colwidth", None):
        return texts.to_html(
            index=False, border=0, escape=True, na_rep="", float_format="{:.3g}".format
        )


def _explained(genes: pd.DataFrame) -> str:
    used = genes[genes["selected"]] if "selected" in genes else genes[:0]
    if not len(used) or not used["heterogeneity"].sum() > 0:
        return ""
    share = used["inter_cluster"].sum() / used["heterogeneity"].sum()
    return f"The clusters explain {share:.0%} of the heterogeneity of {len(used):,} chosen genes."


def _cluster_table(
    result: Result, markers: pd.DataFrame | None, batches: pd.Categorical | None
) -> pd.DataFrame:
    table = result.summary()
    table.index = table.index.astype(str)
    flags: dict[str, list[str]] = {name: [] for name in table.index}
    if "detected_genes" in result.columns:
        quality = pd.DataFrame(
            {name: result.columns[name] for name in ("detected_genes", "mito_fraction")}
        )
        typical, overall = (
            quality.groupby(result.labels, observed=True).median(),
            quality[result.labels.codes >= 0].median(),
        )
        table["median genes"] = typical["detected_genes"].to_numpy().astype(int)
        table["median mito"] = typical["mito_fraction"].to_numpy()
        for name in table.index[table["median genes"] < overall["detected_genes"] / 3]:
            flags[name].append("low quality: few genes")
        for name in table.index[
            table["median mito"] > max(HIGH_MITO, 2 * overall["mito_fraction"])
        ]:
            flags[name].append("low quality: mitochondrial")
    if batches is not None:
        cells = plots.batch_table(result, batches)
        overall = cells.sum() / cells.sum().sum()
        for name, row in cells.iterrows():
            if row.max() > ONE_BATCH * row.sum() and overall[row.idxmax()] < ONE_BATCH - 0.1:
                flags[str(name)].append(f"mostly one batch: {row.idxmax()}")
    if markers is not None:
        best = plots.telling_markers(markers, 6).astype({"cluster": str, "gene": str})
        table["top genes"] = best.groupby("cluster")["gene"].agg(", ".join)
    table["flags"] = ["; ".join(flags[name]) for name in table.index]
    return table.assign(
        cells=table["cells"].map("{:,}".format), share=table["share"].map("{:.1%}".format)
    ).reset_index()


def _best_markers(markers: pd.DataFrame) -> pd.DataFrame:
    each = int(
        np.clip(MOST_MARKER_ROWS // len(markers["cluster"].cat.categories), 1, MARKERS_PER_CLUSTER)
    )
    best = plots.telling_markers(markers, each).sort_index().astype({"cluster": str, "gene": str})
    table = best[
        ["cluster", "gene", "auroc", "log2_fold_change", "fraction_in", "fraction_out", "q_value"]
    ]
    return table.assign(**{"SHARP marker": np.where(best["is_marker"], "yes", "")})


def _parameters(result: Result) -> pd.DataFrame:
    # File names only: the page is made to be sent on, and folders can say more than was meant.
    inputs = ", ".join(str(path).rsplit("/", 1)[-1] for path in result.uns["inputs"][:20])
    values = {
        "inputs": inputs,
        **{name: result.uns[name] for name in ("matrix", "seed", "version")},
        **result.uns["parameters"],
    }
    if "reference" in values:
        values["reference"] = values["reference"].rsplit("/", 1)[-1]
    return pd.DataFrame(
        {"parameter": list(values), "value": [str(value) for value in values.values()]}
    )


def _pictures(
    result: Result,
    markers: pd.DataFrame | None,
    genes: pd.DataFrame,
    batch: str | None,
    batches: pd.Categorical | None,
) -> str:
    figures = {}
    if TSNE in result.obsm:
        figures["Clusters"] = plots.map(result)
        figures["Confidence"] = plots.map(result, result.confidence)
    if batches is not None:
        if TSNE in result.obsm:
            figures[f"Map by {batch}"] = plots.map(result, batches)
        figures[f"Make-up by {batch}"] = plots.batch_makeup(result, batches)
    if "tree" in result.uns and len(result.labels.categories) > 1:
        figures["Cluster tree"] = plots.cluster_tree(result)
    if "heterogeneity" in genes:
        figures["Heterogeneity and expression"] = plots.heterogeneity(
            genes, int((result.labels.codes >= 0).sum())
        )
    if markers is not None:
        drawn = markers[markers["cluster"].cat.codes < MOST_DRAWN_CLUSTERS]
        first = "" if len(drawn) == len(markers) else f" (the first {MOST_DRAWN_CLUSTERS} clusters)"
        figures[f"Marker heat map{first}"], figures[f"Marker dot plot{first}"] = (
            plots.heat_map(drawn),
            plots.dot_plot(drawn),
        )
    return "\n".join(_picture(html.escape(title), figure) for title, figure in figures.items())


def _picture(title: str, figure: plots.Figure) -> str:
    image = Image.open(io.BytesIO(figure.png())).convert("RGB")
    while True:
        packed = io.BytesIO()
        image.save(packed, "WEBP", quality=85, method=2)
        if packed.tell() <= PICTURE_BYTES:  # which bounds the size of the page
            break
        image = image.resize((image.width * 3 // 4, image.height * 3 // 4))
    wide = ' class="wide"' if figure.get_figwidth() > 9.5 else ""
    source = f"data:image/webp;base64,{base64.b64encode(packed.getvalue()).decode()}"
    return (
        f'<figure{wide}><figcaption>{title}</figcaption><img alt="{title}" src="{source}"></figure>'
    )
