"""`cluster`: from counts to clusters."""

from dataclasses import fields
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from daskclust.api.methods import Found, Job, find_leaves, needs_for
from daskclust.api.options import Options, Path
from daskclust.api.outcome import gene_table, make_result, spread
from daskclust.api.result import ENDINGS, Result, check_level
from daskclust.api.session import Session
from daskclust.api.weights import gene_weights
from daskclust.errors import InputError, require_at_least, unknown
from daskclust.steps.atlas import AtlasSettings
from daskclust.steps.imputation import check_imputable
from daskclust.steps.leaves import grow_tree
from daskclust.steps.scec import ScecSettings
from daskclust.steps.selection import BATCH_GROUPS
from daskclust.steps.sharp import SharpSettings
from daskclust.steps.staging import make_readable
from daskclust.steps.survey import Filter, Survey, heterogeneity_of, survey
from daskclust.storage.counts import open_embedding
from daskclust.storage.layers import NoCountsError
from daskclust.storage.result_file import EMBEDDING
from daskclust.storage.stacked import Stacked

METHODS: dict[str, Any] = {"atlas": AtlasSettings, "sharp": SharpSettings, "scec": ScecSettings}
MOST_CLUSTERS = 2000


def cluster(
    data: Any,
    *,
    method: Literal["atlas", "sharp", "scec"] = "atlas",
    k: int | None = None,
    resolution: float = 1.0,
    batch: Any = None,
    use_rep: str | None = None,
    output: Path | None = None,
    genes: int | None = None,
    projections: int | None = None,
    dimensions: int | None = None,
    block_size: int | None = None,
    min_clusters: int | None = None,
    max_clusters: int | None = None,
    cpm: bool | None = None,
    log: Literal["auto", "always", "never"] | None = None,
    impute: bool | None = None,
    threshold: float | None = None,
    weights: Any = None,
    starts: int | None = None,
    greedy: bool | None = None,
    **options: Unpack[Options],
) -> Result:
    """Find the cell types.

    Args:
        data: A path, URL or pattern, an AnnData, or a list of them.
        method: "atlas" is the most accurate; "sharp" and "scec" are the two papers' methods.
        k: Exactly this many clusters. By default the data decide.
        resolution: Multiplies the number of clusters that the data suggest.
        batch: The obs column, or a list of them, whose effect is removed (atlas).
        use_rep: Cluster this obsm entry in place of the counts (atlas).
        output: Also write the result here. The workers write it, and a killed run can resume.
        genes: How many genes to use: 2,000 for atlas and 500 for scec.
        projections: K, the size of the ensemble (atlas, sharp). More is steadier and slower.
        dimensions, block_size, min_clusters, max_clusters, cpm, log: SHARP's own settings.
        impute: Smooth each cell with its neighbours first (scec).
        threshold: Use every gene with a higher I(g), in place of `genes` (scec).
        weights: w(g), as a mapping from gene to weight; other genes weigh 1 (scec).
        starts: More starts find a higher H_S more surely (scec).
        greedy: Split one cluster in two at a time, and table the gains (scec).
    """
    check_level(k, resolution)
    require_at_least(
        1, genes=genes, projections=projections, starts=starts, min_clusters=min_clusters
    )
    require_at_least(2, dimensions=dimensions, block_size=block_size)
    tuning = {
        "genes": genes, "projections": projections, "dimensions": dimensions,
        "block_size": block_size, "min_clusters": min_clusters, "max_clusters": max_clusters,
        "cpm": cpm, "log": log, "impute": impute or None, "threshold": threshold,
        "starts": starts, "greedy": greedy or None,
    }  # fmt: skip
    settings = _method_settings(method, tuning, batch=batch, use_rep=use_rep, weights=weights)
    with Session(data, options, output, ENDINGS) as session:
        _check_count(k, len(session.rows))
        if method == "scec":
            session.counts.require_counts("--method scec")
        if impute:
            check_imputable(len(session.rows))
        batches = None if batch is None else session.group_numbers(batch, "batch")
        by_gene = None if weights is None else gene_weights(session.counts.var, weights)
        rep, rep_stamp = open_embedding(session.cells, use_rep) if use_rep else (None, "")
        has_counts = rep is None or _has_counts(session)
        matrix = rep if rep and not has_counts else session.counts.matrix
        run = session.start(
            needs_for(matrix, settings, len(session.rows), k, batches),
            *("cluster", has_counts and session.counts.stamp, rep_stamp),
            *(settings, k, resolution, batches, by_gene),
        )

        rep = rep and make_readable(run, "embedding", rep)
        surveyed, heterogeneity, var = _survey(session, batches, None if has_counts else rep)
        _check_count(k, len(surveyed.distinct), "distinct ")
        batches = None if batches is None else surveyed.kept(batches)
        job = Job(session, surveyed, heterogeneity, k, resolution, batches, rep, by_gene)
        found = find_leaves(job, settings)

        var["selected"] = np.isin(np.arange(len(var)), found.genes)
        parameters = {"method": method, "use_rep": use_rep, **vars(settings)}
        parameters["batch"] = None if batch is None else session.keys.name(batch)
        result = _uncut(session, surveyed, found, var, parameters, has_counts)
        del job, surveyed, found
        # scEC has already been solved for the number of clusters that the resolution asks for.
        result = result.cut_on(run, k, 1.0 if method == "scec" else resolution)
        result.uns["parameters"]["resolution"] = resolution
        return result.delivered(run, session.output, session.name)


def _method_settings(method: str, tuning: dict[str, Any], **others: Any) -> Any:
    if method not in METHODS:
        raise unknown("method", method, METHODS, "daskclust")
    allowed = {f.name for f in fields(METHODS[method])}
    allowed |= {"atlas": {"batch", "use_rep"}, "scec": {"weights"}}.get(method, set())
    for name, value in (tuning | others).items():
        if value is not None and name not in allowed:
            raise InputError(f"--{name.replace('_', '-')} does not apply to --method {method}.")
    return METHODS[method](**{name: value for name, value in tuning.items() if value is not None})


def _check_count(k: int | None, cells: int, kind: str = "") -> None:
    if k is not None and k > cells:
        raise InputError(
            f"k is {k:,}, but the number of {kind}cells is only {cells:,}. Ask for fewer clusters."
        )
    if k is not None and k > MOST_CLUSTERS:
        raise InputError(f"k is {k:,}; the limit is {MOST_CLUSTERS:,}.")


def _has_counts(session: Session) -> bool:
    try:
        return bool(session.counts)
    except NoCountsError:
        if session.settings.filter != Filter():
            raise
        return False


def _survey(
    session: Session, batches: np.ndarray | None, only_rep: Stacked | None
) -> tuple[Survey, np.ndarray, pd.DataFrame]:
    """The first read, with I(g) and the result's var; of the embedding, if there are no counts."""
    if only_rep is not None:
        every, none = np.ones(only_rep.genes, bool), np.empty(0)
        surveyed = survey(session.run, only_rep, session.rows, every, ~every, Filter())
        return surveyed, none, pd.DataFrame({"heterogeneity": none})
    surveyed = session.survey(None if batches is None else batches % BATCH_GROUPS, only_cells=True)
    heterogeneity = heterogeneity_of(session.run, surveyed, surveyed.shrinkage)
    return surveyed, heterogeneity, gene_table(session.counts, heterogeneity)


def _uncut(
    session: Session,
    surveyed: Survey,
    found: Found,
    var: pd.DataFrame,
    parameters: dict[str, Any],
    has_counts: bool,
) -> Result:
    leaves, cells = found.leaves, len(session.cells)
    columns = {
        "cluster_leaf": spread(leaves.labels, surveyed.rows, cells, -1, np.int32),
        "cluster_support": spread(leaves.support, surveyed.rows, cells, np.nan, np.float32),
    }
    obsm = {EMBEDDING: leaves.embedded, **found.obsm}
    uns = {"tree": vars(grow_tree(session.run, leaves)), **found.uns}
    return make_result(session, surveyed, columns, var, obsm, parameters, uns, has_counts)
