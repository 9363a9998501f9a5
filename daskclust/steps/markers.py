"""Marker statistics in two reads: the first ranks each gene's values, the second sums the ranks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.maths.counts import column_places, scale_to_total, sparsify, take_columns
from daskclust.maths.entropy import Shrinkage
from daskclust.maths.ranks import BINS, TOTAL, RankSums, count_bins, one_against_rest, rank_table
from daskclust.steps.run import WORTH_SAVING, Run, Span, per_span
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.pieces import labelled_pieces, wanted_pieces


def marker_bytes(groups: int, genes: int) -> tuple[int, int]:
    """What the driver and a task need."""
    return genes * (groups * 170 + 3000), genes * (groups * 100 + 4 * BINS)


@dataclass(frozen=True)
class _Genes:
    matrix: RowMatrix
    genes: np.ndarray

    def pieces(
        self, rows: np.ndarray, groups: np.ndarray
    ) -> Iterator[tuple[sparse.csr_matrix, np.ndarray]]:
        places = column_places(self.genes, self.matrix.shape[1])
        for piece, own in labelled_pieces(self.matrix, rows, groups):
            yield (
                piece
                if len(self.genes) == len(places)
                else take_columns(piece, places, len(self.genes)),
                own,
            )


@dataclass(frozen=True)
class _CountBins(_Genes):
    def __call__(self, span: Span, rows: np.ndarray, groups: np.ndarray) -> sparse.csr_matrix:
        table = np.zeros((BINS, len(self.genes)), np.int32)
        for piece, own in self.pieces(rows, groups):
            count_bins(piece, own, table)
        return sparsify(table)


@dataclass(frozen=True)
class _SumRanks(_Genes):
    ranks: sparse.csr_matrix
    groups: int

    def __call__(self, span: Span, rows: np.ndarray, groups: np.ndarray) -> RankSums:
        found, ranks = RankSums.zeros(self.groups, len(self.genes)), self.ranks.toarray()
        for piece, own in self.pieces(rows, groups):
            found.add(piece, own, ranks)
        return found


@dataclass(frozen=True)
class MarkerStatistics:
    by_group: dict[str, np.ndarray]
    inter_cluster: np.ndarray
    totals: np.ndarray


def marker_statistics(
    run: Run, matrix: RowMatrix, rows: np.ndarray, groups: np.ndarray, genes: np.ndarray
) -> MarkerStatistics:
    sizes, items = np.bincount(groups), per_span(len(rows), rows, groups, long=True)
    counts = run.reduce(
        "Ranking values",
        _CountBins(matrix, genes),
        items,
        len(rows),
        checkpoint=len(rows) > WORTH_SAVING,
    )
    step = _SumRanks(matrix, genes, rank_table(counts), len(sizes))
    found = run.reduce(
        "Comparing clusters", step, items, len(rows), checkpoint=len(rows) > WORTH_SAVING
    )
    totals = found.sums[:, :, TOTAL]
    shrinkage = Shrinkage.of(len(rows), totals.sum(axis=0), found.squares)
    with np.errstate(divide="ignore", invalid="ignore"):  # a lone group has no rest
        by_group = one_against_rest(found, counts, sizes)
    return MarkerStatistics(by_group, shrinkage.inter_cluster(totals, sizes), shrinkage.totals)


@dataclass(frozen=True)
class _Expression:
    matrix: RowMatrix
    gene: int

    def __call__(self, span: Span, rows: np.ndarray) -> np.ndarray:
        pieces = wanted_pieces(self.matrix, rows)
        return np.concatenate(
            [scale_to_total(p, 1e4)[:, self.gene].toarray()[own, 0] for p, own in pieces]
        )


def expression_of(run: Run, matrix: RowMatrix, rows: np.ndarray, gene: int) -> np.ndarray:
    """One gene's counts per 10,000 in these cells."""
    return np.concatenate(
        run.map("Reading a gene", _Expression(matrix, gene), per_span(len(rows), rows), len(rows))
    )
