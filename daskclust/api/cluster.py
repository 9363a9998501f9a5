"""`cluster`: from counts to clusters."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from daskclust.api.keys import gene_weights, missing_as_group
from daskclust.api.options import Options, Path
from daskclust.api.outcome import gene_names, make_result, spread
from daskclust.api.result import EMBEDDING, ENDINGS, Result, check_level
from daskclust.api.session import Session, needs_of
from daskclust.errors import InputError, require_at_least, unknown
from daskclust.execution.plan import Needs
from daskclust.steps.atlas import AtlasSettings, cluster_atlas
from daskclust.steps.embed import Kept
from daskclust.steps.imputation import check_imputable, imputation_bytes
from daskclust.steps.leaves import Leaves, grow_tree
from daskclust.steps.scec import ScecSettings, cluster_scec
from daskclust.steps.selection import BATCH_GROUPS, informative_genes
from daskclust.steps.sharp import SharpSettings, cluster_sharp
from daskclust.steps.staging import copy_genes, make_readable
from daskclust.steps.survey import Filter, Survey, heterogeneity_of, survey
from daskclust.storage.dataset import NoCountsError, open_embedding
from daskclust.storage.dense import DenseRows
from daskclust.storage.stacked import Stacked

METHODS: dict[str, Any] = {"atlas": AtlasSettings, "sharp": SharpSettings, "scec": ScecSettings}
MOST_CLUSTERS = 2000


@dataclass(frozen=True)
class _Found:
    leaves: Leaves
    genes: np.ndarray
    obsm: dict[str, DenseRows] = field(default_factory=dict)
    uns: dict[str, Any] = field(default_factory=dict)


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
        batch: The obs column whose effect is removed (atlas).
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
        "genes": genes, "projections": projections, "dimensions": dimensions, "block_size": block_size,
        "min_clusters": min_clusters, "max_clusters": max_clusters, "cpm": cpm, "log": log,
        "impute": impute or None, "threshold": threshold, "starts": starts, "greedy": greedy or None,
    }  # fmt: skip
    settings = _method_settings(method, tuning, batch=batch, use_rep=use_rep, weights=weights)
    with Session(data, options, output, ENDINGS) as session:
        _check_count(k, len(session.rows))
        batches = None if batch is None else _batches(session, batch)
        rep, rep_stamp = open_embedding(session.cells, use_rep) if use_rep else (None, "")
        has_counts = rep is None or _has_counts(session)
        matrix = session.counts.matrix if has_counts or rep is None else rep
        if method == "scec":
            session.counts.require_counts("--method scec")
        if impute:
            check_imputable(len(session.rows))
        by_gene = None if weights is None else gene_weights(session.counts.var, weights)
        stamps = has_counts and session.counts.stamp, rep_stamp
        needs = _needs(matrix, settings, len(session.rows), k, batches)
        run = session.start(needs, "cluster", stamps, settings, k, resolution, batches, by_gene)

        rep = rep and make_readable(run, "embedding", rep)
        if has_counts or rep is None:
            surveyed = session.survey(
                None if batches is None else batches % BATCH_GROUPS, only_cells=True
            )
            var = gene_names(session.counts.var)
            heterogeneity = heterogeneity_of(run, surveyed, surveyed.shrinkage)
            var["heterogeneity"] = np.where(
                session.counts.shared & session.counts.are_counts, heterogeneity, np.nan
            )
        else:
            every = np.ones(rep.genes, bool)
            surveyed = survey(run, rep, session.rows, every, ~every, Filter())
            var, heterogeneity = pd.DataFrame({"heterogeneity": np.empty(0)}), np.empty(0)
        _check_count(k, len(surveyed.distinct), "distinct ")
        batches = None if batches is None else surveyed.kept(batches)

        if isinstance(settings, SharpSettings):
            found = _sharp(session, surveyed, settings, k)
        elif isinstance(settings, ScecSettings):
            count = k or _natural_count(session, surveyed, heterogeneity, resolution)
            found = _scec(
                session, surveyed, var["heterogeneity"].to_numpy(), settings, count, by_gene
            )
        else:
            found = _atlas(session, surveyed, heterogeneity, settings, k, batches, rep)

        var["selected"] = np.isin(np.arange(len(var)), found.genes)
        parameters = {"method": method, "use_rep": use_rep, **vars(settings)}
        parameters["batch"] = batch if batch is None or isinstance(batch, str) else "(given labels)"
        result = _uncut(session, surveyed, found, var, parameters, has_counts)
        del surveyed, found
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


def _batches(session: Session, key: Any) -> np.ndarray | None:
    labels = session.keys.groups(key, session.rows)
    if missing := int((labels.codes < 0).sum()):
        session.reporter.note(f"{missing:,} cells have no batch; they are taken as one more batch.")
    # Numbered by appearance, so that the order of the categories cannot change the result.
    numbers = pd.factorize(missing_as_group(labels))[0].astype(np.int16)
    return numbers if numbers.any() else None


def _has_counts(session: Session) -> bool:
    try:
        return bool(session.counts)
    except NoCountsError:
        if session.settings.filter != Filter():
            raise
        return False


def _needs(
    matrix: Stacked, settings: Any, cells: int, k: int | None, batches: np.ndarray | None
) -> Needs:
    if isinstance(settings, SharpSettings):
        block = settings.block_cells(cells, k)
        width = (settings.projections or 15) * (settings.dimensions or 600)
        return needs_of(matrix, task=12 * block**2 + 8 * block * width)
    if isinstance(settings, ScecSettings) and settings.impute:
        return needs_of(matrix, imputation_bytes(cells), imputation_bytes(cells))
    offsets = 0 if batches is None else 20_000 * (int(batches.max()) + 1)
    return needs_of(matrix, 10 * offsets, 3 * offsets)


def _atlas(
    session: Session,
    surveyed: Survey,
    heterogeneity: np.ndarray,
    settings: AtlasSettings,
    k: int | None = None,
    batches: np.ndarray | None = None,
    rep: Stacked | None = None,
) -> _Found:
    run, rows = session.run, surveyed.rows
    if rep is None:
        shared = session.counts.shared
        genes = run.remember(
            "Genes",
            lambda: informative_genes(surveyed, heterogeneity, shared, batches, settings.genes),
        )
        features = copy_genes(run, "the selected genes", session.matrix, rows, genes)
    else:
        genes, features = (
            np.empty(0, int),
            copy_genes(run, "the embedding", rep, rows, np.arange(rep.genes)),
        )
    kept = Kept(features, rep is None, rows, surveyed.distinct, batches)
    return _Found(cluster_atlas(run, kept, len(session.cells), settings, k), genes)


def _sharp(session: Session, surveyed: Survey, settings: SharpSettings, k: int | None) -> _Found:
    genes = np.flatnonzero(session.counts.shared)
    features = copy_genes(session.run, "cells to shuffle", session.matrix, surveyed.rows, genes)
    kept = Kept(features, True, surveyed.rows, surveyed.distinct, None)
    return _Found(cluster_sharp(session.run, kept, len(session.cells), settings, k), genes)


def _natural_count(
    session: Session, surveyed: Survey, heterogeneity: np.ndarray, resolution: float
) -> int:
    clusters = _atlas(session, surveyed, heterogeneity, AtlasSettings()).leaves.clusters.max() + 1
    return int(np.clip(round(clusters * resolution), 1, min(len(surveyed.distinct), MOST_CLUSTERS)))


def _scec(
    session: Session,
    surveyed: Survey,
    heterogeneity: np.ndarray,
    settings: ScecSettings,
    count: int,
    weights: np.ndarray | None,
) -> _Found:
    found = cluster_scec(
        session.run, surveyed, heterogeneity, len(session.cells), settings, count, weights
    )
    return _Found(
        found.leaves, found.genes, {"X_membership": found.memberships}, {"scec": found.scores}
    )


def _uncut(
    session: Session,
    surveyed: Survey,
    found: _Found,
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
