"""SHARP as published."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse

from daskclust.errors import InputError
from daskclust.maths.counts import scale_to_total, with_values
from daskclust.maths.ensemble import MOST_CENTROIDS, Centroids, cluster_projection, smetac, wmetac
from daskclust.maths.rows import number_by_appearance, standardise_rows
from daskclust.maths.sparse_projection import SparseProjections, block_sizes, default_dimensions
from daskclust.maths.ward import Cuts, cut_tree, top_of_tree, ward_tree
from daskclust.steps.embed import Kept, span_rows
from daskclust.steps.leaves import Leaves
from daskclust.steps.run import Run, Span, per_span
from daskclust.storage.dense import SpanRows
from daskclust.storage.location import retrying
from daskclust.storage.ranges import ranges
from daskclust.storage.rowstore import PART_NONZEROS, RowStore
from daskclust.storage.workstore import WorkStore

SMALL_INPUT = 5000
LOG_TEST_BELOW = 10_000
LOG_TEST_CELLS = 100
MOST_BLOCK_CLUSTERS = 40


@dataclass(frozen=True)
class SharpSettings:
    """None stands for the R package's default, which depends on the number of cells."""

    projections: int | None = None
    dimensions: int | None = None
    block_size: int | None = None
    min_clusters: int | None = None
    max_clusters: int | None = None
    cpm: bool = True
    log: Literal["auto", "always", "never"] = "auto"

    def __post_init__(self) -> None:
        if self.log not in ("auto", "always", "never"):
            raise InputError(f"log must be 'auto', 'always' or 'never', not {self.log!r}.")
        if (self.min_clusters or 2) > (self.max_clusters or np.inf):
            raise InputError("max_clusters must be at least min_clusters, and at least 2.")

    def projected_shape(self, cells: int) -> tuple[int, int]:
        """The paper's K and d."""
        count = self.projections or (15 if cells < SMALL_INPUT else 5)
        return count, self.dimensions or default_dimensions(cells)

    def block_cells(self, cells: int, k: int | None) -> int:
        whole = cells if k is None else -(-cells // 2)
        return min(self.block_size or (whole if cells < SMALL_INPUT else 2000), cells)


@dataclass(frozen=True)
class _Projector:
    matrices: SparseProjections
    cpm: bool
    log: bool

    def __call__(self, counts: sparse.csr_matrix) -> np.ndarray:
        values = scale_to_total(counts, 1e6) if self.cpm else counts
        return self.matrices(with_values(values, np.log2(values.data + 1)) if self.log else values)


@dataclass(frozen=True)
class _ClusterBlock:
    features: RowStore
    project: _Projector
    store: WorkStore
    count: int | None
    fewest: int
    most: int
    most_centroids: int

    def __call__(self, number: int, ranks: np.ndarray) -> Centroids:
        step = max(1, PART_NONZEROS * self.features.shape[0] // max(self.features.nonzeros, 1))
        pieces = [
            self.project(self.features.take(ranks[a:b])) for a, b in ranges(0, len(ranks), step)
        ]
        projected, cut = np.concatenate(pieces, axis=1), (self.count, self.fewest, self.most)
        means = np.ascontiguousarray(projected.mean(axis=0))
        # Exact copies have a perfect silhouette, so each set of them counts as one cell.
        copy_of = number_by_appearance(
            np.unique(means.view(f"V{means[0].nbytes}"), return_inverse=True)[1].ravel()
        )
        first = np.unique(copy_of, return_index=True)[1]
        found = wmetac([cluster_projection(rows[first], *cut) for rows in projected], *cut)
        labels, votes = (values[copy_of] for values in found)
        self.store.save(f"blocks/{number}", (labels.astype(np.int16), votes.astype(np.float16)))
        return Centroids.of(means, labels, self.most_centroids)


@dataclass(frozen=True)
class _ProjectSpan:
    features: RowStore
    project: _Projector
    target: SpanRows

    def __call__(self, span: Span, rows: np.ndarray) -> None:
        means = [
            self.project(self.features.read(b.start, b.stop)).mean(axis=0) for b in span.blocks()
        ]
        self.target.save(span.number, rows, standardise_rows(np.concatenate(means)))


def _log_helps(run: Run, cells: Kept, plain: _Projector) -> bool:
    """The package's test: cut a few cells both ways, and compare the silhouettes."""
    sample = np.sort(run.stream("log test").permutation(len(cells))[:LOG_TEST_CELLS])
    counts, best = cells.features.take(sample), []
    for project in plain, replace(plain, log=True):
        rows = standardise_rows(project(counts)[0])
        best.append(Cuts.of(rows @ rows.T, rows).silhouettes.max())
    return bool(0.95 * best[1] <= best[0] < 0.75)


def _projector(run: Run, cells: Kept, settings: SharpSettings) -> _Projector:
    count, dimensions = settings.projected_shape(len(cells))
    matrices = SparseProjections.draw(
        cells.features.shape[1], count, dimensions, run.stream("projections")
    )
    plain = _Projector(matrices, settings.cpm, False)
    if settings.log == "auto" and len(cells) < LOG_TEST_BELOW:
        return replace(plain, log=_log_helps(run, cells, plain))
    return replace(plain, log=settings.log != "never")


def cluster_sharp(
    run: Run, cells: Kept, input_cells: int, settings: SharpSettings, k: int | None
) -> Leaves:
    total = len(cells)
    project = run.remember("Projections", lambda: _projector(run, cells, settings))
    sizes = block_sizes(total, settings.block_cells(total, k))
    shuffled = run.stream("shuffle").permutation(total).astype(np.int32)
    blocks = [np.sort(ranks) for ranks in np.split(shuffled, np.cumsum(sizes)[:-1])]
    most = settings.max_clusters or max(MOST_BLOCK_CLUSTERS, total // 5000)
    # A lone block's clusters are the result, so the user's range applies to it.
    block_range = (
        (settings.min_clusters or 2, most)
        if len(blocks) == 1
        else (2, min(most, MOST_BLOCK_CLUSTERS))
    )
    fixed = k if k and (total < SMALL_INPUT or k > len(blocks)) else None
    step = _ClusterBlock(
        cells.features, project, run.store, fixed, *block_range, max(MOST_CENTROIDS, 2 * (k or 0))
    )
    centroids = run.reduce("Clustering blocks", step, list(enumerate(blocks)), total)

    if k or len(blocks) == 1 or len(cells.distinct) == 1:
        rows = standardise_rows(centroids.means.astype(float))
        tree, count = ward_tree(rows @ rows.T), k or min(len(rows), len(cells.distinct))
    else:
        fewest = settings.min_clusters or int(np.clip(total // 10_000, 2, 10))
        tree, count = smetac(centroids.means, fewest, most)
    leaf_of_centroid, linkage = top_of_tree(tree, max(4 * count, MOST_BLOCK_CLUSTERS))

    labels, support, offset = np.empty(total, np.int32), np.empty(total, np.float16), 0
    for number, ranks in enumerate(blocks):
        own, support[ranks] = retrying(partial(run.store.load, f"blocks/{number}"))
        labels[ranks] = leaf_of_centroid[centroids.fates[offset + own.astype(np.int64)]]
        offset += int(own.max()) + 1
    embedded = span_rows(run, "embedding", cells.rows, input_cells, project.matrices.dimensions)
    run.map(
        "Embedding cells",
        _ProjectSpan(cells.features, project, embedded),
        per_span(total, cells.rows),
        total,
    )
    clusters = cut_tree(linkage, count)
    return Leaves(labels, support, embedded, clusters, clusters, linkage)
