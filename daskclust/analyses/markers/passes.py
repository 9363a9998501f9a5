"""Marker statistics in two reads: the first ranks each gene's values, the second sums the ranks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from daskclust.analyses.markers.ranks import (
    BINS,
    TOTAL,
    RankSums,
    count_bins,
    one_against_rest,
    rank_table,
)
from daskclust.engine.run import Blocks, Run
from daskclust.engine.spans import Span
from daskclust.maths.counts import row_totals, select_genes
from daskclust.maths.entropy import Shrinkage

SUM_BYTES = 40  # for each group and gene


def marker_bytes(groups: int, genes: int, spans: int) -> tuple[int, int]:
    """What the driver and a task need. Sums wait for their pair at each level of the tree."""
    waiting = int(np.log2(max(spans, 1))) + 1
    return genes * (groups * max(200, SUM_BYTES * waiting) + 6 * BINS), genes * (
        groups * 3 * SUM_BYTES + 2 * BINS
    )


@dataclass(frozen=True)
class _CountBins:
    genes: np.ndarray

    def __call__(self, span: Span, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        return count_bins(select_genes(counts, self.genes))


@dataclass(frozen=True)
class _SumRanks:
    genes: np.ndarray
    ranks: sparse.csr_matrix
    groups: int

    @cached_property
    def table(self) -> np.ndarray:
        return self.ranks.toarray()

    def __call__(self, span: Span, counts: sparse.csr_matrix, groups: np.ndarray) -> RankSums:
        found = RankSums.zeros(self.groups, len(self.genes))
        found.add(select_genes(counts, self.genes), groups.astype(np.int64), self.table)
        return found


@dataclass(frozen=True)
class MarkerStatistics:
    by_group: dict[str, np.ndarray]
    inter_cluster: np.ndarray
    totals: np.ndarray


def marker_statistics(
    run: Run, blocks: Blocks, groups: np.ndarray, genes: np.ndarray, of: str = "groups"
) -> MarkerStatistics:
    sizes = np.bincount(groups)
    counts = run.reduce(f"Ranking values of {of}", _CountBins(genes), blocks.each(), large=True)
    step = _SumRanks(genes, rank_table(counts), len(sizes))
    found = run.reduce(f"Comparing {of}", step, blocks.each(groups), large=True)
    totals = found.sums[:, :, TOTAL]
    shrinkage = Shrinkage.of(len(blocks), totals.sum(axis=0), found.squares[:, 0])
    with np.errstate(divide="ignore", invalid="ignore"):  # a lone group has no rest
        by_group = one_against_rest(found, counts, sizes)
    return MarkerStatistics(by_group, shrinkage.inter_cluster(totals, sizes), shrinkage.totals)


def log_normalised(counts: sparse.csr_matrix, genes: np.ndarray) -> sparse.csr_matrix:
    """log(1 + counts per 10,000) of these distinct genes."""
    scale = sparse.diags(1e4 / row_totals(counts).clip(1e-30))
    return (scale @ select_genes(counts, genes)).log1p().astype(np.float32)


@dataclass(frozen=True)
class _Expression:
    genes: np.ndarray

    def __call__(self, span: Span, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        return log_normalised(counts, self.genes)


def expression_of(run: Run, blocks: Blocks, genes: np.ndarray) -> sparse.csr_matrix:
    """(cell, gene), log-normalised."""
    return sparse.vstack(run.map("Reading genes", _Expression(genes), blocks.each(), False), "csr")
