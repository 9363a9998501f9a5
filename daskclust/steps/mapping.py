"""Label the cells of a query from a reference, by the default method or by scEC's."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.embedding import leading_directions
from daskclust.maths.entropic_clustering import Groups, Objective, optimise_memberships
from daskclust.maths.entropy import Shrinkage, top_genes
from daskclust.maths.joining import Prototypes, find_prototypes, fine_count, neighbour_count
from daskclust.maths.rows import (
    group_means,
    nearest,
    reassign,
    sample_per_group,
    seed_centres,
    softmax,
    unit_rows,
)
from daskclust.maths.transfer import fit_classifier, profiles, unmatched_types
from daskclust.steps.copying import copy_genes
from daskclust.steps.embed import DIRECTIONS, Embedding, draw_sample, span_rows
from daskclust.steps.neighbours import find_neighbours
from daskclust.steps.run import Run, Span, per_span
from daskclust.steps.scec import POLISH_BELOW, alternate_over_all
from daskclust.steps.selection import informative_genes, scec_genes
from daskclust.steps.survey import Survey
from daskclust.storage.dense import SpanRows
from daskclust.storage.reference import Reference
from daskclust.storage.rowstore import RowStore

UNASSIGNED = -1
SAMPLE_CELLS = 10_000
SAMPLE_NONZEROS = 20_000_000
FEWEST_SAMPLED = 30
REFERENCE_GENES, QUERY_GENES, SCEC_GENES = 2000, 1000, 1000
SCEC_STEPS = 200


@dataclass(frozen=True)
class Mapped:
    labels: np.ndarray
    confidence: np.ndarray
    genes: np.ndarray
    embedded: SpanRows | None = None


def balanced_sample(
    labels: np.ndarray, genes_per_cell: float, rng: np.random.Generator
) -> np.ndarray:
    """All the cells of each small group, and equally many of each large one."""
    sizes = np.sort(np.bincount(labels))
    wanted = min(SAMPLE_CELLS, int(SAMPLE_NONZEROS / genes_per_cell))
    room = (wanted - np.r_[0, sizes.cumsum()[:-1]]) // np.arange(len(sizes), 0, -1)
    return sample_per_group(labels, max(int(room.max()), FEWEST_SAMPLED), rng)


def _reference_scores(reference: Reference, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query gene, its H_S(g) and its total in the reference; NaN if it is not there."""
    totals = reference.totals.sum(axis=0)
    shrinkage = Shrinkage.of(int(reference.sizes.sum()), totals, reference.squares)
    inter = shrinkage.inter_cluster(reference.totals, reference.sizes)
    return np.append(inter, np.nan)[places], np.append(totals, 0)[places]


@dataclass(frozen=True)
class _Model:
    embedding: Embedding
    weights: np.ndarray
    intercepts: np.ndarray
    prototypes: Prototypes
    unmatched: np.ndarray


@dataclass(frozen=True)
class _Classify:
    features: RowStore
    model: _Model
    target: SpanRows

    def __call__(self, span: Span, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model = self.model
        scores = model.embedding.scores(self.features.pieces(span.start, span.stop), None)
        self.target.save(span.number, rows, unit_rows(scores))
        chances = softmax(scores @ model.weights + model.intercepts)
        novel = model.unmatched[
            model.prototypes.types[nearest(unit_rows(scores), model.prototypes.centres)]
        ]
        labels = np.where(novel, UNASSIGNED, chances.argmax(axis=1))
        return labels.astype(np.int16), np.where(novel, 0, chances.max(axis=1)).astype(np.float16)


def _fit(
    run: Run, query: sparse.csr_matrix, known: sparse.csr_matrix, labels: np.ndarray
) -> _Model:
    rng = run.stream("mapping")
    # The directions come from both, so that a type which the reference lacks has room of its own.
    projection, variances, scores = leading_directions(
        [known, query], DIRECTIONS, True, rng, run.runner.on_driver
    )
    scale = np.float32(1 / np.sqrt(max(variances.sum(), 1e-30)))
    known_scores, scores = np.split(scores * scale, [len(labels)])
    weights, intercepts = fit_classifier(known_scores, labels)
    chances, rows = softmax(scores @ weights + intercepts), unit_rows(scores)
    fine = reassign(rows, nearest(rows, seed_centres(rows, fine_count(len(rows)), rng)), 5)
    prototypes = find_prototypes(
        scores, rows, fine, find_neighbours(run, rows, neighbour_count(len(rows)))
    )
    present, types = np.unique(
        prototypes.types[nearest(rows, prototypes.centres)], return_inverse=True
    )
    unmatched = np.zeros(prototypes.types.max() + 1, bool)
    unmatched[present] = unmatched_types(
        profiles(query, types, len(present)),
        np.bincount(types),
        profiles(known, labels, labels.max() + 1),
        group_means(chances, types, len(present)),
    )
    embedding = Embedding(projection.scaled(np.full(len(variances), scale)))
    return _Model(embedding, weights, intercepts, prototypes, unmatched)


def map_atlas(
    run: Run,
    surveyed: Survey,
    heterogeneity: np.ndarray,
    reference: Reference,
    places: np.ndarray,
    input_cells: int,
) -> Mapped:
    """`places` gives each query gene's position in the reference, or -1."""
    inter, totals = _reference_scores(reference, places)
    telling = top_genes(np.where(totals > 0, inter * np.sqrt(totals), -np.inf), REFERENCE_GENES)
    genes = np.union1d(
        telling, informative_genes(surveyed, heterogeneity, places >= 0, None, QUERY_GENES)
    )
    rows = surveyed.rows
    features = copy_genes(run, "the shared genes", surveyed.matrix, rows, genes)

    def fit() -> _Model:
        query = features.take(
            draw_sample(surveyed.distinct, SAMPLE_CELLS, run.stream("query sample"))
        )
        return _fit(run, query, reference.sample[:, places[genes]], reference.sample_labels)

    model = run.remember("Classifier", fit)
    embedded = span_rows(run, "embedding", rows, input_cells, model.embedding.width)
    found = run.map(
        "Labelling cells",
        _Classify(features, model, embedded),
        per_span(len(rows), rows),
        len(rows),
    )
    labels, confidence = (np.concatenate(parts) for parts in zip(*found))
    return Mapped(labels, confidence, genes, embedded)


@dataclass(frozen=True)
class _Posterior:
    features: RowStore
    objective: Objective
    groups: Groups

    def __call__(self, span: Span, labels: np.ndarray) -> np.ndarray:
        gains = np.concatenate(
            [
                self.objective.gains(p, self.groups)
                for p in self.features.pieces(span.start, span.stop)
            ]
        )
        # A gain is a log likelihood with each gene divided by its total.
        chances = softmax(gains * np.median(self.objective.shrinkage.totals))
        return chances[np.arange(len(labels)), labels].astype(np.float16)


def map_scec(run: Run, surveyed: Survey, reference: Reference, places: np.ndarray) -> Mapped:
    """The paper's semi-supervised H_S. The two are shrunk as one, once their depths agree.

    The paper normalises each alone, which is wrong when their mixes of types differ.
    """
    genes = scec_genes(*_reference_scores(reference, places), SCEC_GENES)
    features, cells = (
        copy_genes(run, "the shared genes", surveyed.matrix, surveyed.rows, genes),
        len(surveyed.rows),
    )
    known, own_totals = int(reference.sizes.sum()), surveyed.histogram.moment(1)
    depths = (
        reference.totals[:, places[places >= 0]].sum() / known,
        own_totals[places >= 0].sum() / cells,
    )
    scale, fixed = depths[0] / max(depths[1], 1e-30), reference.totals[:, places[genes]]
    totals = fixed.sum(axis=0) + scale * own_totals[genes]
    squares = reference.squares[places[genes]] + scale**2 * surveyed.histogram.moment(2)[genes]
    joint = Shrinkage.of(known + cells, totals, squares)
    in_query_counts = Shrinkage(joint.cells, totals / scale, joint.intensity)
    objective = Objective(
        in_query_counts, np.ones(len(genes)), joint.shares(fixed, reference.sizes), reference.sizes
    )

    count = len(reference.sizes)
    if cells * count < POLISH_BELOW:
        counts = features.read(0, cells)
        memberships = optimise_memberships(objective, counts, np.zeros((cells, count)), SCEC_STEPS)
        return Mapped(memberships.argmax(axis=1), memberships.max(axis=1), genes)
    groups, labels = alternate_over_all(
        run, features, objective, Groups(np.zeros(fixed.shape), np.zeros(count))
    )
    confidence = run.map(
        "Rating cells", _Posterior(features, objective, groups), per_span(cells, labels), cells
    )
    return Mapped(labels, np.concatenate(confidence), genes)
