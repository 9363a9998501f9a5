"""scEC's entropic clustering, out of core."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.errors import InputError
from daskclust.maths.entropic_clustering import (
    SETTLED,
    Groups,
    Objective,
    one_start,
    polish,
    split_greedily,
)
from daskclust.maths.entropy import weighted_totals
from daskclust.steps.embed import (
    SAMPLE_CELLS,
    EmbedSpan,
    Kept,
    draw_sample,
    fit_embedding,
    span_rows,
)
from daskclust.steps.gene_store import gene_store
from daskclust.steps.imputation import smooth
from daskclust.steps.leaves import Leaves
from daskclust.steps.run import Run, Span, per_span, stream
from daskclust.steps.survey import Survey
from daskclust.storage.dense import SpanRows
from daskclust.storage.rowstore import RowStore

POLISH_BELOW = 100_000  # cells times clusters
MOST_PASSES = 8


@dataclass(frozen=True)
class ScecSettings:
    genes: int | None = None
    threshold: float | None = None
    starts: int = 5
    greedy: bool = False
    impute: bool = False

    def __post_init__(self) -> None:
        if self.genes is not None and self.threshold is not None:
            raise InputError("Give either --genes or --threshold, not both.")


@dataclass(frozen=True)
class Entropic:
    leaves: Leaves
    genes: np.ndarray
    memberships: SpanRows
    scores: dict[str, Any]


@dataclass(frozen=True)
class _Start:
    features: RowStore
    objective: Objective
    sample: np.ndarray
    count: int
    greedy: bool
    seed: int

    def __call__(self, number: int) -> tuple[Groups, np.ndarray, np.ndarray]:
        counts, rng = self.features.take(self.sample), stream(self.seed, "starts", number)
        if self.greedy:
            labels, gains = split_greedily(self.objective, counts, self.count, rng)
        else:
            labels, gains = one_start(self.objective, counts, self.count, rng), np.empty(0)
        return Groups.of(counts, labels, self.count), labels, gains


@dataclass(frozen=True)
class Assigned:
    groups: Groups
    labels: list[np.ndarray]

    def __add__(self, other: "Assigned") -> "Assigned":
        return Assigned(self.groups + other.groups, self.labels + other.labels)


@dataclass(frozen=True)
class _AssignSpan:
    features: RowStore
    objective: Objective
    groups: Groups

    def __call__(self, span: Span) -> Assigned:
        found = []
        for piece in self.features.pieces(span.start, span.stop):
            labels = self.objective.best_clusters(piece, self.groups)
            found.append(
                Assigned(
                    Groups.of(piece, labels, len(self.groups.sizes)), [labels.astype(np.int16)]
                )
            )
        return sum(found[1:], found[0])


def alternate_over_all(
    run: Run, features: RowStore, objective: Objective, groups: Groups
) -> tuple[Groups, np.ndarray]:
    """The alternating map-reduce. It stops before a pass that would empty a cluster."""
    cells, labels = features.shape[0], np.empty(0, np.int16)
    for turn in range(1, MOST_PASSES + 1):
        step = _AssignSpan(features, objective, groups)
        found = run.reduce(f"Maximising heterogeneity, pass {turn}", step, per_span(cells), cells)
        emptied = ((found.groups.sizes + objective.fixed_sizes == 0) & (groups.sizes > 0)).any()
        if turn > 1 and emptied:
            break
        before, groups, labels = labels, found.groups, np.concatenate(found.labels)
        if turn > 1 and np.count_nonzero(before != labels) <= SETTLED * cells:
            break
    return groups, labels


@dataclass(frozen=True)
class _SaveSpan:
    embed: EmbedSpan
    target: SpanRows

    def __call__(
        self, span: Span, rows: np.ndarray, labels: np.ndarray, fuzzy: np.ndarray | None
    ) -> None:
        self.embed(span, rows, None)
        self.target.save(
            span.number,
            rows,
            np.eye(self.target.width, dtype="f4")[labels] if fuzzy is None else fuzzy,
        )


def cluster_scec(
    run: Run,
    surveyed: Survey,
    heterogeneity: np.ndarray,
    input_cells: int,
    settings: ScecSettings,
    count: int,
    weights: np.ndarray | None,
) -> Entropic:
    shrinkage, operator = surveyed.shrinkage, None
    if settings.impute:
        smoothed = smooth(run, surveyed, heterogeneity)
        heterogeneity, shrinkage, operator = (
            smoothed.heterogeneity,
            smoothed.shrinkage,
            smoothed.operator,
        )
    chosen = gene_store(
        run, surveyed, heterogeneity, shrinkage, operator, settings.genes, settings.threshold
    )
    features, cells = chosen.features, len(surveyed.rows)
    objective = Objective(
        chosen.shrinkage, np.ones(len(chosen.genes)) if weights is None else weights[chosen.genes]
    )

    sample = draw_sample(surveyed.distinct, SAMPLE_CELLS, run.stream("entropic sample"))
    step = _Start(features, objective, sample, count, settings.greedy, run.seed)
    starts = run.map(
        "Trying starts", step, [(n,) for n in range(1 if settings.greedy else settings.starts)]
    )
    groups, labels, gains = max(starts, key=lambda start: objective.value(start[0]))
    if len(sample) < cells or not settings.greedy:
        passed, assigned = alternate_over_all(run, features, objective, groups)
        if len(sample) < cells or passed.sizes.all():
            groups, labels = passed, assigned
    fuzzy = None
    if count > 1 and cells * count < POLISH_BELOW and groups.sizes.all() and not settings.greedy:
        counts = features.read(0, cells)
        fuzzy = polish(objective, counts, labels, count)
        labels = fuzzy.argmax(axis=1)
        groups = Groups.of(counts, labels, count)

    # Number the clusters by size now, so that column j of the memberships is cluster "j".
    order = np.argsort(-groups.sizes, kind="stable")[: np.count_nonzero(groups.sizes)]
    rank = np.zeros(count, np.int32)
    rank[order] = np.arange(len(order))
    labels, fuzzy = rank[labels], None if fuzzy is None else fuzzy[:, order]
    kept = Kept(features, True, surveyed.rows, surveyed.distinct, None)
    embedding = run.remember("Entropic embedding", lambda: fit_embedding(run, kept))
    embedded = span_rows(run, "entropic-embedding", kept.rows, input_cells, embedding.width)
    memberships = span_rows(run, "memberships", kept.rows, input_cells, len(order))
    save = _SaveSpan(EmbedSpan(features, embedding, embedded), memberships)
    run.map("Embedding cells", save, per_span(cells, kept.rows, labels, fuzzy), cells)

    inter = chosen.shrinkage.inter_cluster(groups.totals, groups.sizes)
    scores: dict[str, Any] = weighted_totals(chosen.heterogeneity, inter, objective.weights)
    if settings.greedy:
        after = np.arange(2, count + 1)
        yardstick = scores["heterogeneity"] / np.log(max(cells, 2)) * np.log(after / (after - 1))
        scores["splits"] = {
            "clusters": after,
            "gain": gains * cells / len(sample),
            "yardstick": yardstick,
        }
    support = np.ones(cells) if fuzzy is None else fuzzy.max(axis=1)
    clusters = np.arange(len(order))
    leaves = Leaves(labels, support.astype(np.float16), embedded, clusters, clusters)
    return Entropic(leaves, chosen.genes, memberships, scores)
