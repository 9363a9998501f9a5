"""What every method ends with: each cell's leaf, then the tree above, and a confidence."""

from dataclasses import dataclass, replace

import numpy as np

from daskclust.maths.hierarchy import Tree, margins, nested_linkage
from daskclust.maths.rows import group_sums
from daskclust.steps.run import Run, Span, per_span
from daskclust.storage.dense import DenseRows, SpanRows, read_rows


@dataclass(frozen=True)
class Leaves:
    labels: np.ndarray  # of each kept cell
    support: np.ndarray  # of each kept cell: how firmly the method itself placed it
    embedded: SpanRows
    clusters: np.ndarray  # this and the rest: of each leaf
    families: np.ndarray  # the cluster that it was in before any was split
    linkage: np.ndarray | None = None  # the method's own tree, if it has one

    def without_empty(self) -> "Leaves":
        used = np.bincount(self.labels, minlength=len(self.clusters)) > 0
        clusters = np.unique(self.clusters[used], return_inverse=True)[1]
        labels = (used.cumsum(dtype=np.int32) - 1)[self.labels]
        return replace(
            self,
            labels=labels,
            clusters=clusters,
            families=self.families[used],
        )


@dataclass(frozen=True)
class _SumLeaves:
    embedded: SpanRows
    count: int

    def __call__(self, span: Span, labels: np.ndarray) -> np.ndarray:
        return group_sums(self.embedded.load(span.number)[1], labels, self.count).astype(float)


def grow_tree(run: Run, leaves: Leaves) -> Tree:
    cells, sizes = len(leaves.labels), np.bincount(leaves.labels)
    step = _SumLeaves(leaves.embedded, len(sizes))
    centroids = (
        run.reduce("Locating clusters", step, per_span(cells, leaves.labels), cells)
        / sizes[:, None]
    )
    linkage = leaves.linkage
    if linkage is None:
        linkage = nested_linkage(centroids, sizes, leaves.clusters)
    natural = int(leaves.clusters.max()) + 1
    return Tree(linkage, sizes, centroids.astype(np.float32), leaves.families, natural)


@dataclass(frozen=True)
class _Margins:
    embedded: DenseRows
    centroids: np.ndarray
    rivals: np.ndarray

    def __call__(self, span: Span, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return margins(read_rows(self.embedded, rows), labels, self.centroids, self.rivals).astype(
            np.float16
        )


def rate_cells(
    run: Run, embedded: DenseRows, rows: np.ndarray, labels: np.ndarray, tree: Tree, count: int
) -> np.ndarray:
    """Each kept cell's margin, when the tree is cut into `count` clusters."""
    step = _Margins(embedded, *tree.contest(count))
    items = per_span(len(rows), rows, tree.level(count).astype(np.int16)[labels])
    return np.concatenate(run.map("Rating cells", step, items, len(rows), checkpoint=False))
