"""Score each cluster against the user's marker sets."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from daskclust.analyses.markers.passes import log_normalised
from daskclust.engine.run import Blocks, Run
from daskclust.engine.spans import Span
from daskclust.maths.counts import with_values
from daskclust.maths.totals import group_totals

WELL_DETECTED = 0.2  # of a cluster's cells; a gene in fewer counts for that much less
FITS = 0.33


@dataclass(frozen=True)
class _SumGenes:
    genes: np.ndarray
    groups: int

    def __call__(self, span: Span, counts: sparse.csr_matrix, groups: np.ndarray) -> np.ndarray:
        logged = log_normalised(counts, self.genes)
        both = logged, with_values(logged, np.ones_like(logged.data))
        return np.array([group_totals(values, groups, self.groups) for values in both])


def gene_scores(
    run: Run, blocks: Blocks, groups: np.ndarray, genes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(cluster, gene): from 0 at the gene's background to 1 where it is highest; and its detection.

    The background is the lower quartile of the clusters, which takes out ambient RNA.
    """
    sums = run.reduce(
        "Measuring marker genes", _SumGenes(genes, int(groups.max()) + 1), blocks.each(groups)
    )
    means, detected = sums / np.bincount(groups)[:, None]
    background = np.quantile(means, 0.25, axis=0, method="lower") * (len(means) > 1)
    levels = (means - background).clip(0) / (means.max(axis=0) - background / 2).clip(1e-9)
    return levels * np.minimum(detected / WELL_DETECTED, 1), detected
