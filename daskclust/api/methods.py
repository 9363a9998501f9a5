"""The three clustering methods, each from a survey of the input to the leaves of a tree."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from daskclust.api.needs import needs_of
from daskclust.api.session import Session
from daskclust.execution.plan import Needs
from daskclust.steps.atlas import AtlasSettings, cluster_atlas
from daskclust.steps.copying import copy_genes
from daskclust.steps.embed import Kept
from daskclust.steps.imputation import imputation_bytes
from daskclust.steps.leaves import Leaves
from daskclust.steps.scec import ScecSettings, cluster_scec
from daskclust.steps.selection import informative_genes
from daskclust.steps.sharp import SharpSettings, cluster_sharp
from daskclust.steps.survey import Survey
from daskclust.storage.dense import DenseRows
from daskclust.storage.result_file import MEMBERSHIPS
from daskclust.storage.stacked import Stacked

MethodSettings = AtlasSettings | SharpSettings | ScecSettings
CORRECTION_BYTES = 20_000  # of one batch's offsets


@dataclass(frozen=True)
class Job:
    """What every method starts from."""

    session: Session
    surveyed: Survey
    heterogeneity: np.ndarray
    k: int | None
    resolution: float
    batches: np.ndarray | None
    rep: Stacked | None
    weights: np.ndarray | None

    def copy_kept(self, name: str, matrix: Stacked, genes: np.ndarray) -> Kept:
        """Copy these genes of the kept cells to the work store."""
        rows, batches = self.surveyed.rows, None
        if self.batches is not None and np.ptp(self.batches):
            # By appearance, so that neither left-out cells nor the categories' order have a say.
            batches = pd.factorize(self.batches)[0].astype(np.int16)
        features = copy_genes(self.session.run, name, matrix, rows, genes)
        return Kept(features, self.rep is None, rows, self.surveyed.distinct, batches)


@dataclass(frozen=True)
class Found:
    leaves: Leaves
    genes: np.ndarray
    obsm: dict[str, DenseRows] = field(default_factory=dict)
    uns: dict[str, Any] = field(default_factory=dict)


def needs_for(
    matrix: Stacked, settings: MethodSettings, cells: int, k: int | None, batches: np.ndarray | None
) -> Needs:
    if isinstance(settings, SharpSettings):
        block = settings.block_cells(cells, k)
        width = math.prod(settings.projected_shape(cells))
        return needs_of(matrix, task=12 * block**2 + 8 * block * width)
    if isinstance(settings, ScecSettings) and settings.impute:
        return needs_of(matrix, imputation_bytes(cells), imputation_bytes(cells))
    offsets = 0 if batches is None else CORRECTION_BYTES * (int(batches.max()) + 1)
    return needs_of(matrix, 10 * offsets, 3 * offsets)


def find_leaves(job: Job, settings: MethodSettings) -> Found:
    if isinstance(settings, SharpSettings):
        return _sharp(job, settings)
    return _scec(job, settings) if isinstance(settings, ScecSettings) else _atlas(job, settings)


def _atlas(job: Job, settings: AtlasSettings) -> Found:
    session = job.session
    if job.rep is None:
        facts = job.surveyed, job.heterogeneity, session.counts.shared, job.batches
        genes = session.run.remember("Genes", lambda: informative_genes(*facts, settings.genes))
        kept = job.copy_kept("the selected genes", session.matrix, genes)
    else:
        genes, kept = (
            np.empty(0, int),
            job.copy_kept("the embedding", job.rep, np.arange(job.rep.genes)),
        )
    return Found(cluster_atlas(session.run, kept, len(session.cells), settings, job.k), genes)


def _sharp(job: Job, settings: SharpSettings) -> Found:
    session, genes = job.session, np.flatnonzero(job.session.counts.shared)
    kept = job.copy_kept("cells to shuffle", session.matrix, genes)
    return Found(cluster_sharp(session.run, kept, len(session.cells), settings, job.k), genes)


def _scec(job: Job, settings: ScecSettings) -> Found:
    session, count = job.session, job.k
    if count is None:
        natural = _atlas(job, AtlasSettings()).leaves.clusters.max() + 1
        count = int(np.clip(round(natural * job.resolution), 1, len(job.surveyed.distinct)))
    scores = np.where(session.counts.shared, job.heterogeneity, np.nan)
    found = cluster_scec(
        session.run, job.surveyed, scores, len(session.cells), settings, count, job.weights
    )
    return Found(
        found.leaves, found.genes, {MEMBERSHIPS: found.memberships}, {"scec": found.scores}
    )
