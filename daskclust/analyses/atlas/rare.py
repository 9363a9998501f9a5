"""Types too rare for the sample, found by SHARP's blocks among one cluster's misfits."""

from collections.abc import Callable

import numpy as np

from daskclust.analyses.atlas import settings
from daskclust.analyses.atlas.blocks import cluster_blocks, draw_projections
from daskclust.maths.compact import CompactRows
from daskclust.maths.embedding import fit_embedding
from daskclust.maths.ensemble import Centroids
from daskclust.maths.jit import kernel
from daskclust.maths.kmeans import nearest
from daskclust.maths.profiles import SHARE, Profiles
from daskclust.maths.rows import members_by_group, shrunken_whitening, unit_rows
from daskclust.maths.selection import informative_genes

GRID = 30  # points at which the density is taken
MOST_COMPARED = 400  # cells


def find_candidates(
    rows: np.ndarray, misfit: np.ndarray, projections: int, rng: np.random.Generator
) -> np.ndarray:
    """Each misfit's candidate. Blocks go by misfit, so that a rare type is dense in the first."""
    order = np.argsort(-misfit, kind="stable")
    matrices = draw_projections(projections, rows.shape[1], rng)
    labels = cluster_blocks(rows[order], matrices, settings.RARE_BLOCK_CELLS)
    count = int(np.clip(len(rows) // settings.SMALLEST_BLOCK_CLUSTER, 2, settings.MOST_CANDIDATES))
    return nearest(rows, unit_rows(Centroids.of(rows[order], labels).merged(count).sums))


def _median(values: np.ndarray) -> float:
    """np.median takes ten times as long on so few."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


@kernel
def _density(along: np.ndarray, weights: np.ndarray, middle: float, spread: float) -> np.ndarray:
    """At even steps from the host to the candidate, by a kernel that widens to the latter's."""
    end, density = max(middle, 0.0) + 3 * spread, np.zeros(GRID)
    step = max(end / 150, 0.1)
    binned = np.zeros(int((end + 2) / step) + 1)
    for cell in range(len(along)):
        if -2 < along[cell] < end:
            binned[int((along[cell] + 2) / step)] += weights[cell]
    for at in range(len(binned)):
        for point in range(GRID if binned[at] else 0):
            way = point / (GRID - 1)
            width = 0.5 + 0.5 * (spread - 1) * way
            gap = ((at + 0.5) * step - 2 - middle * way) / width
            density[point] += binned[at] * np.exp(-0.5 * gap * gap) / width
    return density


def _beyond_valley(
    whitened: np.ndarray, weights: np.ndarray, members: np.ndarray, scatter: np.ndarray
) -> tuple[np.ndarray, float] | None:
    """The cells past the thinnest place between the host and a candidate, and its density.

    `scatter` is the host's covariance.
    """
    for _ in range(8):
        axis = whitened[members].sum(axis=0) / len(members)
        along = whitened @ (axis / (np.sqrt(abs(axis @ scatter @ axis)) + 1e-12))
        middle = _median(along[members])
        spread = max(1.48 * _median(np.abs(along[members] - middle)), 1.0)
        density = _density(along, weights, middle, spread)
        low = int(density.argmin())
        depth = density[low] / max(density[low:].max(), 1e-300)
        beyond = np.flatnonzero(along > middle * (low / (GRID - 1) if depth < 1 else 1))
        if len(beyond) < settings.FEWEST_RARE_CELLS / 2:
            return None
        if np.array_equal(beyond, members):
            break
        members = beyond
    return (
        (beyond, depth)
        if depth < settings.RARE_VALLEY and len(beyond) >= settings.FEWEST_RARE_CELLS
        else None
    )


def _are_originals(cells: CompactRows) -> np.ndarray:
    """False for a cell with nearly the genes of an earlier one: a sample that was sequenced or
    oversampled again gives clumps of those, which are no types."""
    detected = cells.csr().sign()
    shared, lengths = (detected @ detected.T).toarray(), cells.lengths
    return ~np.tril(shared > settings.NEAR_COPY * (lengths[:, None] + lengths - shared), -1).any(
        axis=1
    )


def find_rare_types(
    misfits: CompactRows,
    misfit: np.ndarray,
    ordinary: CompactRows,
    stands_for: float,
    batches: np.ndarray | None,
    others: Callable[[np.ndarray], np.ndarray],
    allowed: np.ndarray,
    projections: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each misfit's rare type, or -1.

    Args:
        misfit: The misfits' scores.
        ordinary: Other cells of their cluster, each of which `stands_for` so many.
        batches: Of the misfits, and then of the ordinary cells.
        others: Gives the other clusters' shares of counts (cluster, gene) in some genes.
    """
    types = np.full(len(misfits), -1)
    if len(misfits) < settings.FEWEST_RARE_CELLS or len(ordinary) < settings.FEWEST_ORDINARY:
        return types
    cells = CompactRows.joined([misfits, ordinary])
    if (
        len(genes := informative_genes(cells, settings.RARE_GENES, allowed, batches))
        < settings.RARE_MARKERS
    ):
        return types
    counts, depths = cells.csr(genes), cells.totals
    scores = fit_embedding([counts], genes, settings.RARE_COMPONENTS, batches, rng)[1]
    host, width = scores[len(misfits) :].astype(float), scores.shape[1]
    spread = np.atleast_2d(np.cov(host.T, bias=True))
    whitening = shrunken_whitening(spread, width / len(host))
    whitened, scatter = (scores - host.mean(axis=0)) @ whitening, whitening.T @ spread @ whitening
    weights = np.r_[np.ones(len(misfits)), np.full(len(ordinary), stands_for)]
    candidates = find_candidates(unit_rows(scores[: len(misfits)]), misfit, projections, rng)
    found = {}
    for _, seeds in members_by_group(candidates):
        if len(seeds) > 3 and (beyond := _beyond_valley(whitened, weights, seeds, scatter)):
            found[beyond[0].tobytes()] = beyond

    def has_markers(own: np.ndarray, rest: np.ndarray, needed: int) -> bool:
        both, groups = np.r_[rest, own], np.repeat([0, 1], [len(rest), len(own)])
        profiles = Profiles.zeros(2, len(genes)).add(counts[both], groups, depths[both])
        markers = np.flatnonzero(profiles.effects(1, 0)[0] > settings.RARE_EFFECT)
        elsewhere = others(genes[markers]) > profiles.means(SHARE)[1, markers] / 2
        return len(markers) >= needed and not (elsewhere.mean(axis=1) > settings.EXPLAINED).any()

    for members, depth in sorted(found.values(), key=lambda beyond: -len(beyond[0])):
        own = members[members < len(misfits)]
        rest = np.setdiff1d(np.arange(len(misfits), len(cells)), members, assume_unique=True)
        if (types[own] >= 0).sum() > len(own) / 4 or len(rest) < settings.FEWEST_ORDINARY:
            continue
        own = own[types[own] < 0]
        # A cluster that reaches far into the ordinary cells was the sample's to find.
        if len(own) < max(settings.FEWEST_RARE_CELLS, weights[members].sum() / 2):
            continue
        needed = settings.ISLAND_MARKERS if depth < settings.EMPTY_VALLEY else settings.RARE_MARKERS
        if not has_markers(some := own[:MOST_COMPARED], rest, needed):
            continue
        distinct = some[_are_originals(misfits[some])]
        if len(distinct) >= settings.FEWEST_RARE_CELLS and has_markers(distinct, rest, needed):
            types[own] = types.max() + 1
    return types
