"""Pictures of a result. Each function returns a matplotlib Figure, and none needs pyplot."""

import functools
import io
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, Unpack

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import colormaps, figure, patheffects
from matplotlib.colors import hsv_to_rgb

from daskclust.api.from_result import tsne
from daskclust.api.markers import values_by_cell
from daskclust.api.options import Options
from daskclust.api.result import Result
from daskclust.errors import InputError, unknown
from daskclust.maths.rows import sample_per_group
from daskclust.maths.ward import cut_tree, top_of_tree
from daskclust.storage.cells import as_labels
from daskclust.storage.result_file import TSNE

__all__ = ["batch_makeup", "cluster_tree", "dot_plot", "heat_map", "heterogeneity", "map"]

P = ParamSpec("P")
MOST_POINTS = 100_000
MOST_LEGEND_ENTRIES = 20
MOST_MARKER_COLUMNS = 150
LONGEST_NAME = 28
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Figure(figure.Figure):
    def png(self, dpi: float = 110) -> bytes:
        picture = io.BytesIO()
        with (
            matplotlib.rc_context(_STYLE),
            warnings.catch_warnings(action="ignore"),
        ):  # absent glyphs
            self.savefig(picture, format="png", dpi=dpi)
        return picture.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def _styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Among other things, names with a $ in them stay text."""

    @functools.wraps(draw)
    def styled(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return styled


def _canvas(width: float, height: float) -> tuple[Figure, Any]:
    canvas = Figure(figsize=(min(width, 22), min(height, 22)), layout="constrained")
    return canvas, canvas.subplots()


def _short(names: Any) -> list[str]:
    return [
        name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"
        for name in (str(n) for n in names)
    ]


def _palette(count: int) -> np.ndarray:
    if count <= 20:
        return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count])[:, :3]
    steps = np.arange(count)
    return hsv_to_rgb(
        np.column_stack(
            [steps * 0.618034 % 1, 0.45 + 0.2 * (steps % 3), 0.95 - 0.2 * (steps // 3 % 2)]
        )
    )


def _legend(axes: Any, names: Any, colours: np.ndarray) -> None:
    handles = [axes.scatter([], [], color=colour, s=30) for colour in colours]
    axes.legend(handles, _short(names), loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


@_styled
def map(
    result: Result, /, color: Any = None, *, data: Any = None, **options: Unpack[Options]
) -> Figure:
    """The t-SNE map; it is computed first unless the result is from `daskclust.tsne`.

    `color` is a column of the result, a value for each cell or, with `data`, an obs column or a
    gene. Beyond 100,000 cells a sample that keeps rare clusters is drawn.
    """
    options = {"quiet": True, **options}
    result = result if TSNE in result.obsm else tsne(result, **options)
    codes, rng = result.labels.codes, np.random.default_rng(0)
    rows = np.flatnonzero(codes >= 0)
    quotas = np.maximum(np.bincount(codes[rows]) * MOST_POINTS // len(rows), 200)
    rows = rows[sample_per_group(codes[rows], quotas, rng)]
    values, points = (
        _colour_values(result, color, rows, data, options),
        result.embedding(TSNE)[rows],
    )
    canvas, axes = _canvas(9, 8)
    style = {"s": np.clip(40_000 / len(rows), 1, 30), "linewidths": 0, "rasterized": True}
    if values.dtype.kind in "iuf" and (
        values.dtype.kind == "f" or values.nunique() > MOST_LEGEND_ENTRIES
    ):
        order = np.argsort(values.to_numpy(float))
        canvas.colorbar(
            axes.scatter(*points[order].T, c=values.to_numpy(float)[order], **style), shrink=0.5
        )
    else:
        labels, order = as_labels(values).remove_unused_categories(), rng.permutation(len(rows))
        colours = np.vstack([_palette(len(labels.categories)), [0.85] * 3])
        axes.scatter(*points[order].T, c=colours[labels.codes[order]], **style)
        if color is None or str(color).startswith("cluster"):
            halo = [patheffects.withStroke(linewidth=2.5, foreground="white")]
            for code, name in enumerate(_short(labels.categories)):
                middle = np.median(points[labels.codes == code], axis=0)
                axes.text(
                    *middle,
                    name,
                    ha="center",
                    va="center",
                    path_effects=halo,
                    size=np.clip(200 / len(labels.categories), 8, 13),
                )
        elif len(labels.categories) <= MOST_LEGEND_ENTRIES:
            _legend(axes, labels.categories, colours[:-1])
    about = result.uns["tsne"]
    shaped = (
        f"Cluster memberships shaped this map (w = {about['weight']:g}): gaps are not evidence."
    )
    axes.set(title=color if isinstance(color, str) else "", xticks=[], yticks=[], aspect="equal")
    axes.set_xlabel(shaped if about["memberships"] else "t-SNE of the embedding alone.")
    axes.spines[:].set_visible(False)
    return canvas


def _colour_values(
    result: Result, color: Any, rows: np.ndarray, data: Any, options: Options
) -> pd.Series:
    if not isinstance(color, str):
        values = result.labels if color is None else color
        if len(values) != len(result.names):
            raise InputError(
                f"color needs a name, or a value for each of {len(result.names):,} cells."
            )
        return pd.Series(values).iloc[rows]
    if color in result.columns:
        return pd.Series(result.columns[color]).iloc[rows]
    if data is None:
        error = unknown("column", color, result.columns, "The result")
        raise InputError(f"{error} For an obs column or a gene of the input, pass data=.")
    return values_by_cell(data, color, rows, **(options | {"result": result}))


def telling_markers(markers: pd.DataFrame, each: int) -> pd.DataFrame:
    """Each cluster's best genes, doubled ones first: by AUROC alone, ribosomes often lead."""
    markers = markers[markers["auroc"] >= 0.5]
    weak = (markers["log2_fold_change"] < 1) | (markers["auroc"] < 0.55)
    order = np.lexsort((weak, pd.factorize(markers["cluster"])[0]))
    return markers.iloc[order].groupby("cluster", observed=True).head(each)


def _marker_grid(markers: pd.DataFrame, top: int, column: str) -> pd.DataFrame:
    """Clusters by their best genes."""
    key = "gene_id" if "gene_id" in markers else "gene"
    clusters = markers["cluster"].drop_duplicates()
    each = max(1, min(top, MOST_MARKER_COLUMNS // len(clusters)))
    best = telling_markers(markers, each).drop_duplicates(key)
    rows = (
        markers[markers[key].isin(best[key])]
        .drop_duplicates(["cluster", key])
        .astype({"cluster": str, key: str})
    )
    grid = rows.pivot(index="cluster", columns=key, values=column)
    return grid.reindex(index=clusters.astype(str), columns=best[key].astype(str)).set_axis(
        best["gene"], axis=1
    )


def _grid_canvas(grid: pd.DataFrame) -> tuple[Figure, Any]:
    canvas, axes = _canvas(3.5 + 0.15 * grid.shape[1], 2 + 0.17 * len(grid))
    axes.set_xticks(range(grid.shape[1]), _short(grid.columns), rotation=90, fontsize=8)
    axes.set_yticks(range(len(grid)), _short(grid.index), fontsize=8)
    return canvas, axes


@_styled
def heat_map(markers: pd.DataFrame, top: int = 5) -> Figure:
    """Mean expression of each cluster's best genes, from the whole table of `daskclust.markers`."""
    grid = np.log1p(_marker_grid(markers, top, "mean"))
    canvas, axes = _grid_canvas(grid)
    image = axes.imshow(
        (grid - grid.mean()) / grid.std(ddof=0).clip(lower=1e-9),
        aspect="auto",
        cmap="RdBu_r",
        vmin=-3,
        vmax=3,
    )
    canvas.colorbar(image, label="log mean, z-score", shrink=0.7, pad=0.01)
    return canvas


@_styled
def dot_plot(markers: pd.DataFrame, top: int = 3) -> Figure:
    """As `heat_map`, with each dot's area the share of the cluster's cells that have the gene."""
    means, shares = (_marker_grid(markers, top, column) for column in ("mean", "fraction_in"))
    canvas, axes = _grid_canvas(means)
    y, x = np.indices(means.shape).reshape(2, -1)
    colours = (means / means.max().clip(lower=1e-9)).to_numpy().ravel()
    dots = axes.scatter(
        x, y, s=70 * shares.to_numpy().ravel(), c=colours, cmap="Reds", vmin=0, linewidths=0
    )
    axes.set(
        xlim=(-1, means.shape[1]),
        ylim=(len(means), -1),
        xlabel="Dot area: share of cells with the gene",
    )
    canvas.colorbar(dots, label="mean, relative to the gene's highest", shrink=0.7, pad=0.01)
    return canvas


@_styled
def heterogeneity(genes: pd.DataFrame, cells: int) -> Figure:
    """I(g) against mean expression (scEC's Figure 2), from `daskclust.heterogeneity`."""
    seen = genes[(genes["total_counts"] > 0) & genes["heterogeneity"].notna()]
    x, y = np.log10(seen["total_counts"] / cells), seen["heterogeneity"] / np.log(max(cells, 2))
    selected = seen["selected"] if "selected" in seen else pd.Series(False, seen.index)
    canvas, axes = _canvas(7, 4.5)
    axes.scatter(x[~selected], y[~selected], s=3, c="0.65", linewidths=0, rasterized=True)
    if selected.any():
        axes.scatter(
            x[selected], y[selected], s=4, c="C3", linewidths=0, rasterized=True, label="selected"
        )
        axes.legend(frameon=False, markerscale=3)
    axes.set(xlabel="log10 mean count", ylabel="I(g) / log N")
    return canvas


@_styled
def cluster_tree(result: Result) -> Figure:
    """How the clusters join above the level that the result is cut at."""
    from scipy.cluster.hierarchy import dendrogram

    tree, count = result.tree, len(result.labels.categories)
    canvas, axes = _canvas(max(7, 1 + 0.16 * count), 3.5)
    names = np.empty(count, int)
    names[cut_tree(tree.linkage, count)] = tree.level(count)
    if count > 1:
        linkage = top_of_tree(tree.linkage, count)[1]
        dendrogram(
            linkage,
            labels=names.astype(str),
            ax=axes,
            link_color_func=lambda _: "0.3",
            leaf_font_size=8,
        )
    axes.set(xlabel="cluster", ylabel="height")
    return canvas


@_styled
def batch_makeup(result: Result, batches: Any) -> Figure:
    """Each cluster's share from each batch, by a result column or a value for each cell."""
    if isinstance(batches, str):
        if batches not in result.columns:
            raise unknown("column", batches, result.columns, "The result")
        batches = result.columns[batches]
    table = batch_table(result, batches)
    if table.shape[1] > MOST_LEGEND_ENTRIES:
        largest = table.sum().nlargest(MOST_LEGEND_ENTRIES - 1).index
        table = pd.concat(
            [table[largest], table.drop(columns=largest).sum(axis=1).rename("(others)")], axis=1
        )
    shares = table.div(table.sum(axis=1), axis=0).to_numpy()
    canvas, axes = _canvas(max(7, 3 + 0.16 * len(table)), 4.2)
    colours = _palette(table.shape[1])
    for share, top, colour in zip(shares.T, shares.cumsum(axis=1).T, colours):
        axes.bar(range(len(table)), share, bottom=top - share, color=colour, width=0.85)
    axes.set_xticks(range(len(table)), _short(table.index), rotation=90, fontsize=8)
    axes.set(xlabel="cluster", ylabel="share of cells", xlim=(-0.6, len(table) - 0.4))
    _legend(axes, table.columns, colours)
    return canvas


def batch_table(result: Result, batches: Any) -> pd.DataFrame:
    """Cells by cluster and batch."""
    labels, batches = result.labels, as_labels(batches)
    kept, width = labels.codes >= 0, len(batches.categories) + 1
    pairs = (
        labels.codes[kept].astype(np.int64) * width + batches.codes[kept].astype(np.int64) % width
    )
    counts = np.bincount(pairs, minlength=len(labels.categories) * width).reshape(-1, width)
    table = pd.DataFrame(counts, labels.categories, [*batches.categories, "(missing)"])
    return table.loc[table.any(axis=1), table.any()]
