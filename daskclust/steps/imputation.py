"""scEC's imputation: each cell becomes a weighted mean of its shared nearest neighbours."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.errors import InputError
from daskclust.maths.counts import shift_columns, sparsify
from daskclust.maths.entropy import Shrinkage
from daskclust.maths.neighbours import smoothing_operator
from daskclust.maths.products import multiply
from daskclust.maths.rows import group_sums
from daskclust.steps.copying import copy_genes, row_store
from daskclust.steps.embed import (
    SAMPLE_CELLS,
    Embedding,
    Kept,
    draw_sample,
    sample_directions,
    sample_scores,
)
from daskclust.steps.neighbours import find_neighbours
from daskclust.steps.run import Run, Span, even_spans, per_span
from daskclust.steps.selection import scec_genes
from daskclust.steps.survey import Survey
from daskclust.storage.location import Location
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.pieces import wanted_pieces
from daskclust.storage.rowstore import Part, RowStore, write_part, write_parts

MOST_CELLS = 250_000
GRAPH_GENES = 500
COMPONENTS = 10
NEIGHBOURS = 20
FEWEST_CELLS = 2 * NEIGHBOURS
STRIP_VALUES = 2**23


def check_imputable(cells: int) -> None:
    if cells < FEWEST_CELLS:
        raise InputError(
            f"--impute averages each cell with {NEIGHBOURS} neighbours, which would make {cells} "
            f"cells all alike. It needs at least {FEWEST_CELLS}."
        )
    if cells > MOST_CELLS:
        raise InputError(
            f"--impute works on up to {MOST_CELLS:,} cells, and there are {cells:,}. "
            "Choose some with --where."
        )


def imputation_bytes(cells: int) -> int:
    """Each process holds the neighbour graph, and may hold the selected genes of all cells."""
    return 3000 * cells


@dataclass(frozen=True)
class Smoothed:
    operator: sparse.csr_matrix
    shrinkage: Shrinkage
    heterogeneity: np.ndarray
    inter_cluster: np.ndarray


@dataclass(frozen=True)
class _Transpose:
    matrix: RowMatrix
    cells: int
    root: Location

    def __call__(self, span: Span, rows: np.ndarray) -> list[Part]:
        parts, start = [], span.start
        for piece, wanted in wanted_pieces(self.matrix, rows):
            genes = piece[wanted].T.tocsr()
            placed = shift_columns(genes, start, self.cells)
            if genes.shape[1]:
                parts.append(write_part(self.root, f"by-gene/{start}", 0, placed))
            start += genes.shape[1]
        return parts


@dataclass(frozen=True)
class _SmoothStrip:
    """A strip of genes over all cells, which is small enough to be dense."""

    by_gene: RowStore
    operator: sparse.csr_matrix
    groups: np.ndarray

    def __call__(self, strip: Span) -> np.ndarray:
        smooth = multiply(
            self.operator,
            self.by_gene.add_up(strip.start, strip.stop).T.toarray(order="C").astype("f4"),
        )
        cells, sizes = len(smooth), np.bincount(self.groups)
        blocks = [slice(block.start, block.stop) for block in Span(0, 0, cells).blocks()]
        squares = sum(np.square(smooth[block], dtype=float).sum(axis=0) for block in blocks)
        totals = sum(
            group_sums(smooth[block].astype(float), self.groups[block], len(sizes))
            for block in blocks
        )
        shrinkage = Shrinkage.of(cells, np.sum(totals, axis=0), np.asarray(squares))
        heterogeneity = np.zeros(smooth.shape[1])
        for block in blocks:
            shares = shrinkage.floor + shrinkage.slope * smooth[block]
            heterogeneity += (shares * np.log(np.maximum(cells * shares, 1e-300))).sum(axis=0)
        inter = shrinkage.inter_cluster(totals, sizes)
        return np.array([shrinkage.totals, shrinkage.intensity, heterogeneity.clip(0), inter])


def smooth(
    run: Run, surveyed: Survey, heterogeneity: np.ndarray, groups: np.ndarray | None = None
) -> Smoothed:
    """The graph from a first round of gene selection, and every gene's statistics once smoothed."""
    rows, cells, width = surveyed.rows, len(surveyed.rows), surveyed.matrix.shape[1]
    check_imputable(cells)  # again, now that the filters have had their say
    genes = scec_genes(heterogeneity, surveyed.shrinkage.totals, GRAPH_GENES)
    kept = Kept(
        copy_genes(run, "genes for the graph", surveyed.matrix, rows, genes),
        True,
        rows,
        surveyed.distinct,
        None,
    )
    rng = run.stream("imputation")
    sample = draw_sample(kept.distinct, SAMPLE_CELLS, rng)
    projection = run.remember(
        "Components", lambda: sample_directions(run, kept, sample, COMPONENTS, rng)[0]
    )
    scores = sample_scores(run, "Placing cells", kept, Embedding(projection), np.arange(cells))
    operator = smoothing_operator(find_neighbours(run, scores, NEIGHBOURS, "Linking cells"))

    step = _Transpose(surveyed.matrix, cells, run.store.root)
    by_gene = row_store(
        run, run.map("Sorting by gene", step, per_span(cells, rows), cells), (width, cells)
    )
    strips = [(strip,) for strip in even_spans(0, width, max(STRIP_VALUES // cells // 32, 1) * 32)]
    groups = np.zeros(cells, np.int16) if groups is None else groups
    totals, intensity, smoothed, inter = np.hstack(
        run.map("Smoothing genes", _SmoothStrip(by_gene, operator, groups), strips)
    )
    return Smoothed(
        operator,
        Shrinkage(cells, totals, intensity),
        np.where(np.isnan(heterogeneity), np.nan, smoothed),
        inter,
    )


@dataclass(frozen=True)
class _SmoothRows:
    features: RowStore

    def __call__(self, span: Span, operator: sparse.csr_matrix) -> list[Part]:
        needed, places = np.unique(operator.indices, return_inverse=True)
        weights = sparse.csr_matrix(
            (operator.data, places, operator.indptr), (operator.shape[0], len(needed))
        )
        neighbours = self.features.take(needed)

        def smoothed(block: Span) -> sparse.csr_matrix:
            own = weights[block.start - span.start : block.stop - span.start]
            return sparsify((own @ neighbours).toarray().astype(np.float32))

        return write_parts(self.features.root, "smoothed", span.start, map(smoothed, span.blocks()))


def smoothed_store(run: Run, features: RowStore, operator: sparse.csr_matrix) -> RowStore:
    cells = features.shape[0]
    parts = run.map("Smoothing cells", _SmoothRows(features), per_span(cells, operator), cells)
    return row_store(run, parts, features.shape)
