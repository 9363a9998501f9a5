"""Split clusters again in their own leading directions, all those of one round in one pass."""

from dataclasses import dataclass, replace

import numpy as np

from daskclust.maths.batches import fit_correction
from daskclust.maths.embedding import leading_directions
from daskclust.maths.hierarchy import margins
from daskclust.maths.rows import group_means, members_by_group, nearest, sample_per_group
from daskclust.maths.splitting import FEWEST_CELLS, find_subtypes, follows_batches, signal_count
from daskclust.steps.embed import Embedding, Kept
from daskclust.steps.leaves import Leaves
from daskclust.steps.run import Run, Span, per_span, stream
from daskclust.storage.rowstore import RowStore

ROUNDS = 3
# A large cluster is sampled more, or a subtype of a thousand cells would be a few dozen.
SAMPLE_SHARE, SAMPLE_CELLS = 1 / 6, (3000, 9000)
FEWEST_SAMPLED = 15  # of each leaf
DIRECTIONS = 18
CORRECTION_CLUSTERS = 10


@dataclass(frozen=True)
class Split:
    embedding: Embedding
    centres: np.ndarray
    subtypes: np.ndarray  # of each centre


@dataclass(frozen=True)
class _FitSplit:
    features: RowStore
    are_counts: bool
    seed: int

    def __call__(self, cluster: int, ranks: np.ndarray, batches: np.ndarray | None) -> Split | None:
        rng, rows = stream(self.seed, "splitting", cluster), self.features.take(ranks)
        projection, variances, scores = leading_directions([rows], DIRECTIONS, self.are_counts, rng)
        width = signal_count(variances, len(ranks), rows.shape[1])
        if width == 0:
            return None
        scores, correction = np.ascontiguousarray(scores[:, :width]), None
        if batches is not None:
            correction = fit_correction(scores, batches, CORRECTION_CLUSTERS, rng)
            scores = correction(scores, batches)
        pieces, subtypes = find_subtypes(scores, rng)
        if subtypes.max() == 0 or (
            batches is not None and follows_batches(subtypes[pieces], batches)
        ):
            return None
        embedding = Embedding(projection.scaled(np.ones(width)), correction)
        return Split(embedding, group_means(scores, pieces, len(subtypes)), subtypes)


@dataclass(frozen=True)
class _ApplySplits:
    features: RowStore
    splits: dict[int, Split]

    def __call__(
        self, span: Span, clusters: np.ndarray, batches: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        subtypes, sureness = np.zeros(len(clusters), np.int8), np.ones(len(clusters), np.float16)
        if not np.isin(clusters, list(self.splits)).any():
            return subtypes, sureness
        start = 0
        for piece in self.features.pieces(span.start, span.stop):
            for cluster, local in members_by_group(clusters[start : start + piece.shape[0]]):
                if (split := self.splits.get(cluster)) is not None:
                    at = start + local
                    scores = split.embedding.scores(
                        [piece[local]], None if batches is None else batches[at]
                    )
                    own, rivals = (
                        nearest(scores, split.centres),
                        split.subtypes[:, None] != split.subtypes,
                    )
                    subtypes[at] = split.subtypes[own]
                    sureness[at] = margins(scores, own, split.centres, rivals)
            start += piece.shape[0]
        return subtypes, sureness


def _fit_splits(
    run: Run, cells: Kept, leaves: Leaves, tried: np.ndarray, turn: int
) -> dict[int, Split]:
    rng, labels = stream(run.seed, "sampling clusters", turn), leaves.labels[cells.distinct]
    sizes, clusters = np.bincount(labels, minlength=len(leaves.clusters)), leaves.clusters
    totals = np.bincount(clusters, sizes).clip(1)
    shares = np.minimum((SAMPLE_SHARE * totals).clip(*SAMPLE_CELLS) / totals, 1)[clusters]
    quotas = np.maximum(np.ceil(shares * sizes), FEWEST_SAMPLED).astype(int) * ~tried[clusters]
    sample = cells.distinct[sample_per_group(labels, quotas[: labels.max() + 1], rng)]
    groups = [(c, sample[at]) for c, at in members_by_group(clusters[leaves.labels[sample]])]
    items = [
        (c, ranks, cells.batches_of(ranks)) for c, ranks in groups if len(ranks) >= 2 * FEWEST_CELLS
    ]
    items.sort(key=lambda item: -len(item[1]))
    step = _FitSplit(cells.features, cells.are_counts, run.seed)
    fitted = run.map(f"Looking for subtypes, round {turn}", step, items)
    return {item[0]: split for item, split in zip(items, fitted) if split is not None}


def split_clusters(run: Run, cells: Kept, leaves: Leaves) -> Leaves:
    tried = np.zeros(leaves.clusters.max() + 1, bool)
    for turn in range(1, ROUNDS + 1):
        splits = _fit_splits(run, cells, leaves, tried, turn)
        if not splits:
            break
        items = per_span(len(cells), leaves.clusters.astype(np.int32)[leaves.labels], cells.batches)
        found = run.map(
            f"Splitting, round {turn}", _ApplySplits(cells.features, splits), items, len(cells)
        )
        subtypes, sureness = (np.concatenate(parts) for parts in zip(*found))
        # Each leaf becomes one leaf for each subtype among its cells.
        ways, before = int(subtypes.max()) + 1, leaves.clusters
        labels = leaves.labels * np.int32(ways) + subtypes
        parents = before[np.flatnonzero(np.bincount(labels)) // ways]
        leaves = replace(
            leaves,
            labels=labels,
            support=np.minimum(leaves.support, sureness),
            clusters=(before[:, None] * ways + np.arange(ways)).ravel(),
            families=leaves.families.repeat(ways),
        ).without_empty()
        tried = np.ones(leaves.clusters.max() + 1, bool)
        tried[leaves.clusters[np.isin(parents, list(splits))]] = False
    return leaves
