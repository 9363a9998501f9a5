"""Fit the embedding on a sample of the work store's rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.batches import Correction, fit_correction
from daskclust.maths.embedding import Projection, leading_directions, signal_weights
from daskclust.maths.rows import sample_per_group, unit_rows
from daskclust.steps.run import Run, Span, even_spans, spans_of
from daskclust.storage.dense import SpanRows
from daskclust.storage.rowstore import RowStore

SAMPLE_CELLS = 20_000
DIRECTIONS = 50
MOST_GIVEN_DIRECTIONS = 128
CELLS_PER_BATCH = 60
MOST_CORRECTION_CELLS = 120_000
CORRECTION_CLUSTERS = 100
BAND_CELLS = 2500


@dataclass(frozen=True)
class Kept:
    """The kept cells, as the clustering sees them."""

    features: RowStore
    are_counts: bool  # or else the user's own embedding
    rows: np.ndarray
    distinct: np.ndarray
    batches: np.ndarray | None

    def __len__(self) -> int:
        return len(self.rows)

    def batches_of(self, ranks: np.ndarray) -> np.ndarray | None:
        return None if self.batches is None else self.batches[ranks]


def draw_sample(distinct: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted ranks. Copies are left out, or they would look like a tight cluster."""
    return np.sort(rng.choice(distinct, size, replace=False)) if len(distinct) > size else distinct


@dataclass(frozen=True)
class Embedding:
    projection: Projection
    correction: Correction | None = None
    lift: float = 0.0

    @property
    def width(self) -> int:
        return self.projection.width + (self.lift > 0)

    def scores(self, pieces: Iterable[sparse.csr_matrix], batches: np.ndarray | None) -> np.ndarray:
        scores = np.concatenate([self.projection(piece) for piece in pieces])
        return (
            scores
            if self.correction is None or batches is None
            else self.correction(scores, batches)
        )

    def on_sphere(self, scores: np.ndarray) -> np.ndarray:
        """On unit rows, Ward's distance is SHARP's 1 - r.

        The user's embedding may have few dimensions; one more, constant, keeps its radii apart.
        """
        if self.lift:
            scores = np.column_stack([scores, np.full(len(scores), self.lift, np.float32)])
        return unit_rows(scores)


@dataclass(frozen=True)
class _ScoreRows:
    features: RowStore
    embedding: Embedding

    def __call__(self, ranks: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        return self.embedding.scores([self.features.take(ranks)], batches)


def _bands(ranks: np.ndarray) -> list[np.ndarray]:
    return [ranks[span.start : span.stop] for span in even_spans(0, len(ranks), BAND_CELLS)]


def sample_directions(
    run: Run, cells: Kept, ranks: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[Projection, np.ndarray]:
    """The leading directions of these cells, and their variances."""
    each = run.runner.on_driver
    bands = each(cells.features.take, _bands(ranks))
    return leading_directions(bands, count, cells.are_counts, rng, each)[:2]


def sample_scores(
    run: Run, label: str, cells: Kept, embedding: Embedding, ranks: np.ndarray
) -> np.ndarray:
    items = [(band, cells.batches_of(band)) for band in _bands(ranks)]
    return np.concatenate(run.map(label, _ScoreRows(cells.features, embedding), items))


def fit_embedding(run: Run, cells: Kept) -> Embedding:
    rng = run.stream("embedding")
    sample = draw_sample(cells.distinct, SAMPLE_CELLS, rng)
    if cells.are_counts:
        projection, variances = sample_directions(run, cells, sample, DIRECTIONS, rng)
        embedding = Embedding(projection.scaled(signal_weights(variances, cells.features.shape[1])))
    else:
        projection, variances = sample_directions(run, cells, sample, MOST_GIVEN_DIRECTIONS, rng)
        embedding = Embedding(projection, lift=float(np.sqrt(variances.sum())))
    if cells.batches is None:
        return embedding
    batches = cells.batches[cells.distinct]
    each = min(CELLS_PER_BATCH, max(MOST_CORRECTION_CELLS // (int(batches.max()) + 1), 1))
    sample = np.union1d(sample, cells.distinct[sample_per_group(batches, each, rng)])
    scores = sample_scores(run, "Sampling each batch", cells, embedding, sample)
    correction = fit_correction(scores, cells.batches[sample], CORRECTION_CLUSTERS, rng)
    return Embedding(embedding.projection, correction, embedding.lift)


def span_rows(run: Run, name: str, rows: np.ndarray, input_cells: int, width: int) -> SpanRows:
    """Room in the work store for `width` values of each kept cell."""
    starts = [0, *(int(rows[span.start]) for span in spans_of(len(rows))[1:]), input_cells]
    return SpanRows(run.store, name, np.diff(starts).tolist(), width)


@dataclass(frozen=True)
class EmbedSpan:
    features: RowStore
    embedding: Embedding
    target: SpanRows

    def __call__(self, span: Span, rows: np.ndarray, batches: np.ndarray | None) -> np.ndarray:
        pieces = self.features.pieces(span.start, span.stop)
        embedded = self.embedding.on_sphere(self.embedding.scores(pieces, batches))
        self.target.save(span.number, rows, embedded)
        return embedded
