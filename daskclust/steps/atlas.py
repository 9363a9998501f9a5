"""The default method: SHARP's ensemble in the signal subspace, then joining and splitting."""

from dataclasses import dataclass

import numpy as np

from daskclust.maths.ensemble import MOST_CENTROIDS, Centroids, cluster_projection, wmetac
from daskclust.maths.hierarchy import agreement
from daskclust.maths.joining import Prototypes, find_prototypes, fine_count, neighbour_count
from daskclust.maths.rows import nearest, reassign, sample_per_group
from daskclust.steps.embed import (
    SAMPLE_CELLS,
    Embedding,
    EmbedSpan,
    Kept,
    draw_sample,
    fit_embedding,
    sample_scores,
    span_rows,
)
from daskclust.steps.leaves import Leaves
from daskclust.steps.neighbours import find_neighbours
from daskclust.steps.run import Run, Span, per_span
from daskclust.steps.split import split_clusters
from daskclust.storage.dense import SpanRows

BLOCK_CLUSTERS = 25
CELLS_PER_BLOCK_CLUSTER = 6
LEAST_PROJECTED_WIDTH = 32
FEWEST_SAMPLED = 20  # of each fine cluster, however rare


@dataclass(frozen=True)
class AtlasSettings:
    genes: int = 2000
    projections: int = 5


@dataclass(frozen=True)
class _ClusterBlocks:
    embed: EmbedSpan
    projections: np.ndarray
    share: float  # the least number of clusters a cell, when -k asks for very many
    most_centroids: int

    def __call__(self, span: Span, rows: np.ndarray, batches: np.ndarray | None) -> Centroids:
        embedded, labelings, found = self.embed(span, rows, batches), [], []
        for block in span.blocks():
            cells = embedded[block.start - span.start : block.stop - span.start]
            # Far more clusters than types: sorted rows then do no harm, and rare types survive.
            count = min(BLOCK_CLUSTERS, len(cells) // CELLS_PER_BLOCK_CLUSTER)
            count = max(count, 2, int(np.ceil(self.share * len(cells))))
            votes = [cluster_projection(cells @ matrix, count) for matrix in self.projections]
            found.append(Centroids.of(cells, wmetac(votes, count)[0], self.most_centroids))
            labelings.append(np.array(votes, np.int16))
        self.embed.target.store.save(f"labelings/{span.number}", labelings)
        return sum(found[1:], found[0])


@dataclass(frozen=True)
class _Assign:
    embedded: SpanRows
    centres: np.ndarray

    def __call__(self, span: Span) -> np.ndarray:
        return nearest(self.embedded.load(span.number)[1], self.centres).astype(np.int32)


@dataclass(frozen=True)
class _AssignTypes:
    embedded: SpanRows
    prototypes: Prototypes

    def __call__(self, span: Span) -> tuple[np.ndarray, np.ndarray]:
        labels = _Assign(self.embedded, self.prototypes.centres)(span)
        labelings = self.embedded.store.load(f"labelings/{span.number}")
        types = np.split(
            self.prototypes.types[labels], [b.stop - span.start for b in span.blocks()]
        )
        return labels, np.concatenate(list(map(agreement, labelings, types))).astype(np.float16)


def _fine_centres(
    run: Run, cells: Kept, embed: EmbedSpan, settings: AtlasSettings, count: int
) -> np.ndarray:
    """Every cell goes through the block ensemble; sMetaC merges the blocks' centroids."""
    width = embed.embedding.width
    shape = settings.projections, width, max(width, LEAST_PROJECTED_WIDTH)
    projections = run.stream("projections").standard_normal(shape, np.float32)
    share = min(count / len(cells), 1.0)
    step = _ClusterBlocks(embed, projections, share, max(MOST_CENTROIDS, 2 * count))
    items = per_span(len(cells), cells.rows, cells.batches)
    return run.reduce("Clustering blocks", step, items, len(cells)).merged(count).means


def _join(run: Run, cells: Kept, embedding: Embedding, fine: np.ndarray, fewest: int) -> Prototypes:
    rng = run.stream("joining")
    rare = cells.distinct[sample_per_group(fine[cells.distinct], FEWEST_SAMPLED, rng)]
    sample = np.union1d(draw_sample(cells.distinct, SAMPLE_CELLS, rng), rare)
    scores = sample_scores(run, "Sampling cells", cells, embedding, sample)
    rows = embedding.on_sphere(scores)
    fine = reassign(rows, fine[sample], 2)
    return find_prototypes(
        scores, rows, fine, find_neighbours(run, rows, neighbour_count(len(rows))), fewest
    )


def cluster_atlas(
    run: Run, cells: Kept, input_cells: int, settings: AtlasSettings, k: int | None
) -> Leaves:
    embedding = run.remember("Embedding", lambda: fit_embedding(run, cells))
    embedded = span_rows(run, "embedding", cells.rows, input_cells, embedding.width)
    spans, usual = per_span(len(cells)), fine_count(len(cells.distinct))
    count = max(usual, 2 * (k or 0))
    embed = EmbedSpan(cells.features, embedding, embedded)

    def join() -> Prototypes:
        centres = run.remember("Centres", lambda: _fine_centres(run, cells, embed, settings, count))
        fine = np.concatenate(
            run.map("Reassigning cells", _Assign(embedded, centres), spans, len(cells))
        )
        return _join(run, cells, embedding, fine, fewest=3 if count == usual else 1)

    prototypes = run.remember("Prototypes", join)
    assigned = run.map("Labelling cells", _AssignTypes(embedded, prototypes), spans, len(cells))
    labels, support = (np.concatenate(parts) for parts in zip(*assigned))
    del assigned
    leaves = Leaves(labels, support, embedded, prototypes.types, prototypes.types)
    return split_clusters(run, cells, leaves.without_empty())
