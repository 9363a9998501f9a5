"""SHARP's t-SNE: fitted on a sample that keeps rare clusters; the workers place the other cells."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskclust.maths.neighbours import nearest_neighbours
from daskclust.maths.rows import members_by_group, sample_per_group
from daskclust.maths.tsne import NEIGHBOURS, fit_tsne
from daskclust.steps.neighbours import find_neighbours
from daskclust.steps.run import Run, Span, per_span
from daskclust.storage.dense import DenseRows, read_rows

SAMPLE_CELLS = 5000
FEWEST_SAMPLED = 30
ANCHORS = 3
TASK_ROWS = 2**18  # of the embedding, which one task reads through for its part of the sample


@dataclass(frozen=True)
class _Read:
    embedded: DenseRows

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return read_rows(self.embedded, rows)


@dataclass(frozen=True)
class _Place:
    embedded: DenseRows
    sample: np.ndarray
    sample_groups: np.ndarray
    positions: np.ndarray

    def __call__(self, span: Span, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        embedded, placed = read_rows(self.embedded, rows), np.empty((len(rows), 2), np.float32)
        for group, members in members_by_group(groups):
            own = self.sample_groups == group
            anchors = self.positions[own][
                nearest_neighbours(embedded[members], self.sample[own], ANCHORS)
            ]
            # The mean, but held near the median so that no cell falls between two islands.
            middle = np.median(anchors, axis=1, keepdims=True)
            placed[members] = (middle + (anchors - middle).clip(-2, 2).mean(axis=1, keepdims=True))[
                :, 0
            ]
        return placed


def lay_out(
    run: Run, embedded: DenseRows, rows: np.ndarray, labels: np.ndarray, weight: float | None
) -> np.ndarray:
    """Positions of these rows. `weight` is the paper's w; with None, memberships play no part."""
    sizes = np.bincount(labels)
    quotas = np.maximum(np.ceil(sizes * SAMPLE_CELLS / len(rows)), FEWEST_SAMPLED).astype(int)
    drawn = sample_per_group(labels, quotas, run.stream("map sample"))
    chunks = np.split(rows[drawn], np.flatnonzero(np.diff(rows[drawn] // TASK_ROWS)) + 1)
    sample = np.concatenate(
        run.map("Sampling for the map", _Read(embedded), [(chunk,) for chunk in chunks])
    )
    # One scale for all directions: the paper scales each, but its random ones are alike already.
    features = (sample - sample.mean(axis=0)) / max(np.sqrt(sample.var(axis=0).mean()), 1e-12)
    if weight is not None:
        members = np.eye(len(sizes), dtype=np.float32)[labels[drawn]]
        features = np.hstack(
            [weight * features, (members - members.mean(axis=0)) / members.std(axis=0).clip(1e-6)]
        )
    neighbours = find_neighbours(run, features, NEIGHBOURS)
    fit = partial(fit_tsne, features, neighbours, run.seed % 2**32, run.runner.driver_threads)
    positions = run.remember("t-SNE", fit)
    if len(drawn) == len(rows):
        return positions
    groups = np.zeros_like(labels) if weight is None else labels
    step = _Place(embedded, sample, groups[drawn], positions)
    placed = np.concatenate(
        run.map("Placing cells", step, per_span(len(rows), rows, groups), len(rows))
    )
    placed[drawn] = positions
    return placed
