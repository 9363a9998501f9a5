"""The first read: each cell's quality, each gene's histogram of counts, and the sample."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from daskclust.analyses.limits import Filter
from daskclust.analyses.sample import (
    Draws,
    Sample,
    all_draws,
    put_aside,
    random_keys_of,
    sample_size,
    take_sample,
    thresholds,
)
from daskclust.engine.blocks import Blocks
from daskclust.engine.run import Run
from daskclust.engine.spans import Span, rows_by_span, spans_of
from daskclust.engine.spantable import SpanTable
from daskclust.errors import InputError
from daskclust.fields import KEPT, REASONS
from daskclust.inputs.array import blocks_of
from daskclust.inputs.stacked import Stacked
from daskclust.maths.compact import CompactRows
from daskclust.maths.counts import only_columns
from daskclust.maths.entropy import Histogram, Shrinkage, add_other_terms, histogram_of
from daskclust.maths.groups import sparse_group_sums
from daskclust.maths.quality import measure_cells, order_mark, totals_of_few

# The cells are mostly copies if the sample has under this share of the cells that it could have.
MOSTLY_COPIES = 0.5


class NoCellsError(InputError):
    """The first read has left out every cell."""


@dataclass(frozen=True)
class SurveySettings:
    filter: Filter
    shared: np.ndarray  # the genes that all inputs have
    mitochondrial: np.ndarray
    only_cells: bool = False  # leave out barcodes without counts
    sampled: bool = False


@dataclass(frozen=True)
class _Partial:
    kept: list[np.ndarray]  # a bit for each cell of each span
    reasons: np.ndarray
    histogram: Histogram
    group_totals: sparse.csr_matrix
    draws: Draws
    order: int

    def __add__(self, other: _Partial) -> _Partial:
        return _Partial(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


@dataclass(frozen=True)
class _SurveyBlock:
    settings: SurveySettings
    quality: SpanTable
    put_aside: SpanTable
    limits: np.ndarray
    groups: int
    seed: int

    def __call__(
        self,
        span: Span,
        counts: sparse.csr_matrix,
        groups: np.ndarray | None,
        droplets: np.ndarray | None,
    ) -> _Partial:
        settings = self.settings
        totals, fingerprints = measure_cells(counts)
        # Only the genes that all inputs have may say which cells are sampled, or are empty.
        sampled = only_columns(counts, settings.shared)
        shared_totals = totals
        if sampled is not counts:
            shared_totals, fingerprints = measure_cells(sampled)
        mito = totals_of_few(counts, settings.mitochondrial)
        cells = {
            "totals": totals.astype(np.float32),
            "genes": np.diff(counts.indptr).astype(np.int32),
            "mito": (mito / np.where(totals > 0, totals, 1)).astype(np.float32),
            "random_keys": random_keys_of(fingerprints, self.seed),
        }
        empty = (shared_totals <= 0) & settings.only_cells
        reasons = settings.filter.reasons(cells, empty, False if droplets is None else droplets)
        self.quality.save(span, reasons=reasons, **cells)
        keep = reasons == KEPT
        own = np.zeros(len(span), np.int16) if groups is None else groups
        drawn = np.flatnonzero(keep & (cells["random_keys"] < self.limits[own % len(self.limits)]))
        lengths = cells["genes"][drawn]
        if settings.sampled:
            put_aside(self.put_aside, span, sampled, drawn)
        return _Partial(
            [np.packbits(keep)],
            np.bincount(reasons[~keep], minlength=len(REASONS)),
            histogram_of(CompactRows.over(counts)[keep]),
            sparse_group_sums(counts, np.where(keep & (self.groups > 0), own, -1), self.groups),
            Draws(span.rows[drawn], cells["random_keys"][drawn], lengths, own[drawn]),
            order_mark(span.rows, cells["genes"]),
        )


@dataclass(frozen=True)
class Survey:
    matrix: Stacked
    quality: SpanTable  # of every cell that was asked for
    keep: np.ndarray | None  # which of those were kept, unless all were
    blocks: Blocks  # of the kept cells
    histogram: Histogram
    group_totals: sparse.csr_matrix
    drawn: Sample | None
    reasons: np.ndarray  # how many cells were left out for each
    order: int  # the `order_mark` of every cell that was asked for
    shared: np.ndarray  # the genes that all inputs have; the sample has no counts of others

    def __len__(self) -> int:
        return self.histogram.cells

    def kept(self, per_asked_cell: Any) -> Any:
        return per_asked_cell if self.keep is None else per_asked_cell[self.keep]

    @property
    def sample(self) -> Sample:
        assert self.drawn is not None, "this survey drew no sample"
        return self.drawn

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([span.rows.astype(np.int32) for span in self.blocks.spans])

    @property
    def sampled_by_span(self) -> list[np.ndarray]:
        """Return each span's input rows that are in the sample."""
        return rows_by_span(self.blocks.spans, self.sample.rows)

    @property
    def is_mostly_copies(self) -> bool:
        return len(self.sample) < MOSTLY_COPIES * sample_size(len(self), self.genes_per_cell)

    def ranks_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the ranks among the kept cells of these rising input rows."""
        spans = self.blocks.spans
        parts = rows_by_span(spans, rows)
        return np.concatenate([s.start + np.searchsorted(s.rows, p) for s, p in zip(spans, parts)])

    def table(self, run: Run, name: str) -> SpanTable:
        """Make room in the work store for values of the kept cells."""
        return SpanTable.over(run.store, name, self.blocks.spans, self.matrix.shape[0])

    @cached_property
    def shrinkage(self) -> Shrinkage:
        return self.histogram.shrinkage()

    @cached_property
    def genes_per_cell(self) -> float:
        return float(self.histogram.moment(0).sum() / len(self))


def survey(
    run: Run,
    matrix: Stacked,
    rows: np.ndarray | range,
    settings: SurveySettings,
    groups: np.ndarray | None = None,
    droplets: np.ndarray | None = None,
    stage: str = "Measuring cells and genes",
) -> Survey:
    """Read the cells once, for their quality, the genes' histograms and the sample.

    `groups` and `droplets` cover `rows`. Groups are summed or, for a sample, each drawn from.
    """
    asked = blocks_of(matrix, spans_of(rows, matrix.genes_per_cell), run.scheduler)
    cells = len(rows)
    name = stage.lower().replace(" ", "-")
    quality, aside = (
        SpanTable.over(run.store, f"{name}/{part}", asked.spans, matrix.shape[0])
        for part in ("quality", "sample")
    )
    limits = thresholds(cells, matrix.genes_per_cell, groups) if settings.sampled else np.zeros(1)
    summed = 0 if groups is None or settings.sampled else int(groups.max()) + 1
    step = _SurveyBlock(settings, quality, aside, limits, summed, run.seed)
    found = run.reduce_blocks(stage, step, asked, groups, droplets)
    if (kept := found.histogram.cells) == 0:
        reason = REASONS[found.reasons.argmax()]
        raise NoCellsError(
            f"No cell is left, mostly for this reason: {reason}. Check the input and the filters."
        )
    keep = None
    if kept < cells:
        bits = (np.unpackbits(x, count=len(span)) for x, span in zip(found.kept, asked.spans))
        keep = np.concatenate(list(bits)).view(bool)
        rows = np.asarray(rows, np.int32)[keep]
    spans = spans_of(rows, found.histogram.moment(0).sum() / kept)
    blocks = blocks_of(matrix, spans, run.scheduler)
    sample = None
    if settings.sampled and (chosen := found.draws.choose(limits)) is not None:
        sample = found.draws.sample(chosen, aside, asked.spans)
    elif settings.sampled:
        draws = all_draws(run, quality, asked.spans, groups)
        chosen = draws.choose(np.ones(len(limits)))
        chosen = chosen[np.argsort(draws.rows[chosen])]  # type: ignore[index]
        sample = take_sample(
            run, f"cells after {stage}", blocks, draws.rows[chosen], draws.random_keys[chosen]
        )
    return Survey(
        matrix=matrix,
        quality=quality,
        keep=keep,
        blocks=blocks,
        histogram=found.histogram,
        group_totals=found.group_totals,
        drawn=sample,
        reasons=found.reasons,
        order=found.order,
        shared=settings.shared,
    )


@dataclass(frozen=True)
class _OtherTerms:
    shrinkage: Shrinkage

    def __call__(self, span: Span, counts: sparse.csr_matrix) -> np.ndarray:
        sums = np.zeros(counts.shape[1])
        add_other_terms(counts, self.shrinkage, sums)
        return sums


def heterogeneity_of(run: Run, surveyed: Survey, shrinkage: Shrinkage) -> np.ndarray:
    """Return I(g). Only fractional or very large counts need a second read."""
    others: np.ndarray | float = 0
    if not surveyed.histogram.is_complete:
        step = _OtherTerms(shrinkage)
        others = run.reduce_blocks("Measuring heterogeneity", step, surveyed.blocks)
    return surveyed.histogram.heterogeneity(shrinkage, others)
