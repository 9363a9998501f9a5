"""What a tree needs to know of new leaves: where they lie, and the genes of every leaf."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskclust.analyses import sample
from daskclust.analyses.describing import profile_leaves
from daskclust.analyses.layouts.passes import covering_sample
from daskclust.engine.percell import Held, PerCell
from daskclust.engine.rowwise import map_rows
from daskclust.engine.run import Run
from daskclust.engine.spans import Span, spans_of
from daskclust.inputs.array import blocks_of
from daskclust.inputs.stacked import Stacked
from daskclust.maths.evidence import Evidence
from daskclust.maths.hierarchy import Tree
from daskclust.maths.rows import group_sums

FEWEST_OF_A_LEAF = 20  # cells in the sample, so that a rare type still shows its genes


@dataclass(frozen=True)
class _SumPlaces:
    leaves: int

    def __call__(self, span: Span, found: dict[str, Any]) -> np.ndarray:
        return group_sums(found["places"].astype(float), found["leaves"], self.leaves)


def leaf_centroids(run: Run, embedded: PerCell, leaves: np.ndarray) -> np.ndarray:
    """`leaves` is -1 for the cells that are in none."""
    rows, sizes = np.flatnonzero(leaves >= 0), np.bincount(leaves[leaves >= 0])
    sources = {"places": embedded, "leaves": Held(leaves)}
    sums = map_rows(run, "Placing the new clusters", _SumPlaces(len(sizes)), sources, rows)
    return sum(part for _, part in sums) / sizes[:, None]


def with_new_profiles(
    run: Run,
    evidence: Evidence,
    matrix: Stacked,
    leaves: np.ndarray,
    tree: Tree,
    used: np.ndarray,
    names: np.ndarray,
) -> Evidence:
    """From a sample of all the leaves, since genes that mark a new one must be known in the old.
    `used` genes chose the clusters; `names` are every gene's."""
    cells = min(sample.MOST_CELLS, int(sample.MOST_NONZEROS / max(matrix.genes_per_cell, 1)))
    rows = covering_sample(leaves, cells, FEWEST_OF_A_LEAF, run.stream("evidence"))
    blocks = blocks_of(matrix, spans_of(rows, matrix.genes_per_cell), run.scheduler)
    drawn = sample.take_sample(run, "the atlas", blocks, rows, np.zeros(len(rows)))
    counts = run.keep("Gathering the sample", sample.Sample.load, drawn)
    order = run.stream("order of evidence").permutation(len(rows))
    item: tuple[Any, ...] = counts, order, leaves[rows], [], tree, used
    genes, sampled, roots, shares = run.map("Describing clusters", profile_leaves, [item])[0]
    return replace(evidence, genes=names[genes], sampled=sampled, roots=roots, shares=shares)
