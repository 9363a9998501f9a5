"""Outliers and doublets: the cells are sorted by sample, and then each sample is one task."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.analyses.qc.doublets import expected_rate, score_doublets
from daskclust.analyses.qc.outliers import find_outliers, rough_types
from daskclust.engine.location import Location
from daskclust.engine.run import Blocks, Run, stream
from daskclust.engine.spans import Span, even_slices
from daskclust.inputs.reasons import KEPT, REASONS
from daskclust.inputs.rowstore import Part, RowStore, write_parts
from daskclust.maths.compact import CompactRows
from daskclust.maths.rows import members_by_group
from daskclust.maths.selection import informative_genes

GENES = 2500
FEWEST_CELLS = 50  # in a sample, to say what is usual in it
MOST_CELLS = 60_000  # that one capture gives


@dataclass(frozen=True)
class QcSettings:
    doublets: bool = True
    outliers: bool = True
    doublet_rate: float | None = None


@dataclass(frozen=True)
class _SortBlock:
    root: Location

    def __call__(self, span: Span, counts: sparse.csr_matrix, samples: np.ndarray) -> list[Part]:
        order = np.argsort(samples, kind="stable")
        return write_parts(
            self.root,
            "by-sample",
            span.start,
            [counts if (np.diff(order) > 0).all() else counts[order]],
        )


@dataclass(frozen=True)
class _CheckSample:
    store: RowStore
    settings: QcSettings
    shared: np.ndarray
    seed: int

    def __call__(
        self,
        places: np.ndarray,
        totals: np.ndarray,
        genes: np.ndarray,
        mito: np.ndarray,
        lots: np.ndarray,
        captured: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        settings, rng = self.settings, stream(self.seed, "quality")
        bands = (self.store.take(places[some]) for some in even_slices(len(places), 2000))
        cells = CompactRows.joined(map(CompactRows.over, bands), int(genes.sum()))
        # By lot, so that the order of the rows has no say.
        order = np.argsort(lots, kind="stable")
        chosen = informative_genes(cells[np.sort(order[:5000])], GENES, self.shared)
        counts, totals = cells[order].csr(chosen), totals[order]
        del cells
        reasons, scores = (
            np.full(len(order), KEPT, np.int8),
            np.full(len(order), np.nan, np.float32),
        )
        if settings.outliers:
            reasons = find_outliers(totals, genes[order], mito[order], rough_types(counts, rng))
        if settings.doublets:
            scores = score_doublets(
                counts, totals, settings.doublet_rate or expected_rate(captured), rng
            )
            reasons[scores >= 0.5] = REASONS.index("doublet")
        back = np.argsort(order)
        return reasons[back], scores[back]


def check_samples(
    run: Run, blocks: Blocks, samples: np.ndarray, quality: list[np.ndarray], captured: np.ndarray,
    shared: np.ndarray, settings: QcSettings,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Each cell's reason to be left out, and its doublet score.

    `quality` is the cells' totals, genes, mitochondrial shares and lots.
    """
    reasons, scores = np.full(len(blocks), KEPT, np.int8), np.full(len(blocks), np.nan, np.float32)
    groups = [(s, own) for s, own in members_by_group(samples) if len(own) >= FEWEST_CELLS]
    if not groups or not (settings.doublets or settings.outliers):
        return reasons, scores
    parts = run.map("Sorting cells by sample", _SortBlock(run.store.root), blocks.each(samples))
    places = np.empty(len(blocks), np.int32)
    for span in blocks.spans:
        places[span.start + np.argsort(samples[span.ranks], kind="stable")] = range(
            span.start, span.stop
        )
    step = _CheckSample(
        RowStore.of(run.store.root, parts, (len(blocks), blocks.genes)), settings, shared, run.seed
    )
    items = [(places[own], *(x[own] for x in quality), int(captured[s])) for s, own in groups]
    for (_, own), found in zip(groups, run.map("Checking samples", step, items)):
        reasons[own], scores[own] = found
    return reasons, scores
