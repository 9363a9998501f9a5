"""`markers`: each group against the rest, over all cells and all genes."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from daskclust.api.needs import needs_of
from daskclust.api.options import Options, Path
from daskclust.api.session import Session
from daskclust.errors import InputError, require_at_least, unknown
from daskclust.maths.entropy import benjamini_hochberg
from daskclust.steps.markers import MarkerStatistics, expression_of, marker_bytes, marker_statistics
from daskclust.storage.counts import Counts
from daskclust.storage.source import find_genes, gene_symbols

_STATISTICS = ("auroc", "log2_fold_change", "fraction_in", "fraction_out", "p_value")


def markers(
    data: Any,
    *,
    groupby: Any,
    top: int | None = None,
    output: Path | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """A row for each group and gene, by falling AUROC within each group.

    Args:
        data: A path, URL or pattern, an AnnData, or a list of them.
        groupby: An obs column, a Result or a label for each cell. Cells without one are left out.
        top: Keep only this many genes of each group.
        output: Also write the table to this .csv.
    """
    require_at_least(1, top=top)
    with Session(data, options, output, (".csv",)) as session:
        labels = session.keys.groups(groupby, session.rows)
        if len(labels.categories) < 2:
            raise InputError(
                f"Markers compare groups, but all cells are in {labels.categories[0]!r}."
            )
        names, statistics = compare_groups(session, labels)
    return session.deliver_table(marker_table(session.counts, names, statistics, top))


def compare_groups(
    session: Session, labels: pd.Categorical, *identity: object
) -> tuple[pd.Index, MarkerStatistics]:
    """Starts the session's run. Returns the groups that have cells, and their statistics."""
    counts = session.counts
    needs = needs_of(counts.matrix, *marker_bytes(len(labels.categories), len(counts.var)))
    run = session.start(needs, "markers", counts.stamp, labels.codes, *identity)
    rows, codes = session.labelled_rows(labels.codes)
    used = np.bincount(codes, minlength=len(labels.categories)) > 0
    groups = (used.cumsum() - 1).astype(np.int16)[codes]
    return labels.categories[used], marker_statistics(
        run, session.matrix, rows, groups, np.flatnonzero(counts.shared)
    )


def marker_table(
    counts: Counts, names: pd.Index, statistics: MarkerStatistics, top: int | None
) -> pd.DataFrame:
    found, var = statistics.by_group, counts.var[counts.shared]
    genes = np.argsort(-found["auroc"], axis=1, kind="stable")[:, :top]
    flat = genes.ravel()

    def ordered(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, genes, axis=1).ravel()

    def text(values: Any) -> pd.Categorical:
        codes, distinct = pd.factorize(values)
        return pd.Categorical.from_codes(codes[flat], distinct)

    columns = {
        "cluster": pd.Categorical.from_codes(np.arange(len(names)).repeat(genes.shape[1]), names),
        "gene": text(gene_symbols(var)),
        **{name: ordered(found[name]) for name in _STATISTICS},
        "q_value": ordered(np.array([benjamini_hochberg(row) for row in found["p_value"]])),
        "inter_cluster": statistics.inter_cluster[flat] if counts.are_counts else np.nan,
        "mean": ordered(found["mean"]),
        "is_marker": ordered(found["is_marker"]),
    }
    if (gene_symbols(var) != var.index).any():
        columns["gene_id"] = text(var.index)
    return pd.DataFrame(columns, copy=False)


def values_by_cell(data: Any, key: str, rows: np.ndarray, **options: Unpack[Options]) -> pd.Series:
    """For these sorted rows, an obs column or else a gene's log(1 + counts per 10,000)."""
    with Session(data, options) as session:
        if session.keys.result is not None and key in session.cells.columns:
            return session.cells.column(key).iloc[rows]
        counts = session.counts
        gene = int(find_genes(counts.var, np.array([key], object))[0])
        if gene < 0:
            raise unknown(
                "obs column or gene",
                key,
                [*session.cells.columns, *gene_symbols(counts.var)],
                str(session.cells),
            )
        run = session.start(needs_of(counts.matrix), "expression", counts.stamp, gene, rows)
        return pd.Series(np.log1p(expression_of(run, session.matrix, rows, gene)))
