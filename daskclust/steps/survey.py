"""The first read: each cell's quality, and each gene's histogram of counts."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import sparse

from daskclust.errors import InputError
from daskclust.maths.droplets import empty_droplet_threshold
from daskclust.maths.entropy import Histogram, HistogramBuilder, Shrinkage, add_other_terms
from daskclust.maths.quality import measure_cells, measure_weights
from daskclust.maths.totals import GroupTotals
from daskclust.steps.run import Run, Span, per_span
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.pieces import labelled_pieces, wanted_pieces

KEPT = -1
REASONS = (
    "not selected",
    "no counts",
    "empty droplet",
    "too few counts",
    "too few genes",
    "too many mitochondrial counts",
)


@dataclass(frozen=True)
class Filter:
    min_counts: float | None = None
    min_genes: int | None = None
    max_mito: float | None = None
    drop_empty: bool = False

    def reasons(self, cells: "Quality", floors: np.ndarray | float) -> np.ndarray:
        """Why each cell is left out, as a position in REASONS, or KEPT."""
        failed = [
            (cells.depths <= 0) & self.drop_empty,
            (cells.totals < floors) & (floors > 0),
            cells.totals < (self.min_counts or -np.inf),
            cells.genes < (self.min_genes or 0),
            cells.mito > np.float32(np.inf if self.max_mito is None else self.max_mito),
        ]
        return np.select(failed, range(1, len(REASONS)), KEPT).astype(np.int8)


@dataclass(frozen=True)
class Quality:
    totals: np.ndarray
    depths: np.ndarray  # over the genes that all inputs share
    genes: np.ndarray
    mito: np.ndarray
    fingerprints: np.ndarray

    @classmethod
    def of(cls, piece: sparse.csr_matrix, weights: np.ndarray, wanted: np.ndarray) -> "Quality":
        sums, prints = measure_cells(piece, weights)
        totals, depths, mito = sums[wanted].T
        share = mito / np.where(totals > 0, totals, 1)
        genes = np.diff(piece.indptr)[wanted].astype(np.int32)
        return cls(
            totals.astype("f4"), depths.astype("f4"), genes, share.astype("f4"), prints[wanted]
        )

    @classmethod
    def joined(cls, parts: list["Quality"]) -> "Quality":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


@dataclass(frozen=True)
class _Partial:
    quality: list[Quality]
    reasons: list[np.ndarray]
    histogram: Histogram
    group_totals: sparse.csr_matrix

    def __add__(self, other: "_Partial") -> "_Partial":
        return _Partial(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class _SurveySpan:
    matrix: RowMatrix
    weights: np.ndarray
    filter: Filter
    groups: int

    def __call__(
        self, span: Span, rows: np.ndarray, groups: np.ndarray | None, floors: np.ndarray | None
    ) -> _Partial:
        genes, done = self.matrix.shape[1], 0
        groups = np.zeros(len(rows), np.int8) if groups is None else groups
        histogram, totals = HistogramBuilder(genes), GroupTotals(groups, max(self.groups, 1), genes)
        quality, reasons = [], []
        for piece, labels in labelled_pieces(self.matrix, rows, groups):
            keep = labels >= 0
            quality.append(Quality.of(piece, self.weights, keep))
            start, done = done, done + int(keep.sum())
            reasons.append(
                self.filter.reasons(quality[-1], 0 if floors is None else floors[start:done])
            )
            keep[keep] = reasons[-1] == KEPT
            histogram.add(piece, keep)
            if self.groups:
                totals.add(piece, np.where(keep, labels, -1))
        return _Partial(
            [Quality.joined(quality)], [np.concatenate(reasons)], histogram.finish(), totals.total()
        )


@dataclass(frozen=True)
class Survey:
    """`quality` and `reasons` cover the rows that were asked for; the rest, only the kept ones."""

    matrix: RowMatrix
    asked: np.ndarray
    quality: Quality
    reasons: np.ndarray
    histogram: Histogram
    group_totals: sparse.csr_matrix

    def kept(self, per_asked_row: np.ndarray) -> np.ndarray:
        everyone = self.histogram.cells == len(self.asked)
        return per_asked_row if everyone else per_asked_row[self.reasons == KEPT]

    @cached_property
    def rows(self) -> np.ndarray:
        return self.kept(self.asked)

    @cached_property
    def shrinkage(self) -> Shrinkage:
        return self.histogram.shrinkage()

    @cached_property
    def distinct(self) -> np.ndarray:
        """The ranks of the kept cells, without exact copies of earlier ones."""
        prints = self.kept(self.quality.fingerprints)
        # Position replaces the low bits, so one plain sort finds each first copy.
        bits = np.uint64(max(len(prints) - 1, 1).bit_length())
        mixed = prints * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
        keys = mixed >> bits << bits | np.arange(len(prints), dtype=np.uint64)
        keys.sort()
        first = keys[np.r_[True, keys[1:] >> bits != keys[:-1] >> bits]]
        return np.sort((first & ~(~np.uint64(0) << bits)).astype(np.int32))


def survey(
    run: Run,
    matrix: RowMatrix,
    rows: np.ndarray,
    shared: np.ndarray,
    mito: np.ndarray,
    filter: Filter,
    groups: np.ndarray | None = None,
    sources: np.ndarray | None = None,
) -> Survey:
    """`groups` and `sources` number the asked rows; with sources, empty droplets are looked for."""
    count = 0 if groups is None else int(groups.max()) + 1
    step = _SurveySpan(matrix, measure_weights(shared, mito), filter, count)

    def read(label: str, floors: np.ndarray | None) -> Survey:
        found = run.reduce(label, step, per_span(len(rows), rows, groups, floors), len(rows))
        quality, reasons = Quality.joined(found.quality), np.concatenate(found.reasons)
        return Survey(matrix, rows, quality, reasons, found.histogram, found.group_totals)

    surveyed = read("Measuring cells and genes", None)
    if sources is not None:
        by_source = np.split(surveyed.quality.totals, np.flatnonzero(np.diff(sources)) + 1)
        floors = np.array([empty_droplet_threshold(totals) for totals in by_source], np.float32)
        if floors.any():
            run.note(
                f"Most barcodes are empty droplets: leaving out those under {floors.max():.0f} "
                "counts or so. Set the limit yourself with --min-counts."
            )
            surveyed = read(
                "Measuring without empty droplets", floors.repeat(list(map(len, by_source)))
            )
    if surveyed.histogram.cells == 0:
        reason = REASONS[np.bincount(surveyed.reasons).argmax()]
        raise InputError(
            f"No cell is left, mostly for this reason: {reason}. Check the input and the filters."
        )
    return surveyed


@dataclass(frozen=True)
class _OtherTerms:
    matrix: RowMatrix
    shrinkage: Shrinkage

    def __call__(self, span: Span, rows: np.ndarray) -> np.ndarray:
        sums = np.zeros(self.matrix.shape[1])
        for piece, wanted in wanted_pieces(self.matrix, rows):
            add_other_terms(piece if wanted.all() else piece[wanted], self.shrinkage, sums)
        return sums


def heterogeneity_of(run: Run, surveyed: Survey, shrinkage: Shrinkage) -> np.ndarray:
    """I(g). Only fractional or very large counts need a second read."""
    others: np.ndarray | float = 0
    if not surveyed.histogram.is_complete:
        step, rows = _OtherTerms(surveyed.matrix, shrinkage), surveyed.rows
        others = run.reduce("Measuring heterogeneity", step, per_span(len(rows), rows), len(rows))
    return surveyed.histogram.heterogeneity(shrinkage, others)
