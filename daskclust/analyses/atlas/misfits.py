"""How badly a cell fits its cluster, judged by its genes: a rare type hides in an embedding."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.analyses.atlas import settings
from daskclust.maths.compact import CompactRows
from daskclust.maths.counts import sum_of
from daskclust.maths.jit import kernel
from daskclust.maths.rows import members_by_group
from daskclust.maths.totals import add_rows

MOST_SURPRISE = 12.0  # of one gene, so that it takes several
MOST_MISFITS = 40_000
MOST_NONZEROS = 30_000_000
SMALL_CLUSTER = 100, 0.25  # it gives this many misfits, if they are no more than this share


@kernel
def _surprise(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    clusters: np.ndarray,
    totals: np.ndarray,
    depths: np.ndarray,
    allowed: np.ndarray,
    own_weight: float,
    limit: float,
) -> np.ndarray:
    """A count x where m is expected has x log(1 + 1/m) nats, by the geometric tail."""
    scores, rare = np.zeros(len(clusters), np.float32), np.float32(1 / np.expm1(limit))
    for cell in range(len(clusters)):
        values, genes = data[indptr[cell] : indptr[cell + 1]], indices[indptr[cell] :]
        if len(values) == 0:
            continue
        # The least value stands for one count, however the cell was scaled.
        row, depth, per_count = totals[clusters[cell]], sum_of(values), np.float32(1 / values.min())
        rest = max(depths[clusters[cell]] - own_weight * depth, depth)
        scale, half, total = np.float32(depth / rest) * per_count, 0.5 / per_count, 0.0
        for at in range(len(values)):
            gene, count = np.uint32(genes[at]), values[at] * per_count
            expected = (max(row[gene] - np.float32(own_weight) * values[at], 0) + half) * scale
            if expected < (rare if count < 1.5 else count / limit) and allowed[gene]:
                total += min(max(count * np.log1p(1 / expected) - limit, 0), MOST_SURPRISE)
        scores[cell] = total / np.sqrt(len(values))
    return scores


@dataclass(frozen=True)
class MisfitModel:
    totals: np.ndarray  # (cluster, gene), in the sample
    allowed: np.ndarray
    limits: np.ndarray  # for each cluster, the score above which a cell is a misfit

    def scores(self, counts: sparse.csr_matrix, clusters: np.ndarray, sampled: bool) -> np.ndarray:
        """A sampled cell is judged against the others, without its own counts."""
        arrays = counts.data.astype(np.float32, copy=False), counts.indices, counts.indptr
        depths, clusters = self.totals.sum(axis=1, dtype=float), clusters.astype(np.int32)
        return _surprise(
            *arrays, clusters, self.totals, depths, self.allowed, float(sampled), settings.SURPRISE
        )


def fit_misfits(
    cells: CompactRows, clusters: np.ndarray, allowed: np.ndarray, everyone: int
) -> tuple[MisfitModel, np.ndarray]:
    """The model, and the sample's scores. The limits keep a bounded number of `everyone`."""
    totals = np.zeros((clusters.max() + 1, cells.genes), np.float32)
    for band, block in cells.bands():
        add_rows(block, clusters[band], totals)
    model = MisfitModel(totals, allowed, np.zeros(len(totals), np.float32))
    scores = np.concatenate([model.scores(x, clusters[band], True) for band, x in cells.bands()])
    room = min(MOST_MISFITS, MOST_NONZEROS / cells.lengths.mean()) / everyone
    for cluster, members in members_by_group(clusters):
        size = len(members) * everyone / len(cells)
        share = max(
            min(settings.MISFIT_SHARE, room), min(SMALL_CLUSTER[0] / size, SMALL_CLUSTER[1])
        )
        model.limits[cluster] = np.quantile(scores[members], 1 - share)
    return model, scores
