"""Lineages whose clusters rest on too few sampled cells draw more, and are fitted again.

One more read puts their cells aside. A task then takes a few lineages, with at most as many cells
as the first sample has, so its memory does not follow the size of the input.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from daskclust.analyses.atlas import settings
from daskclust.analyses.atlas.dividing import NodeSettings, find_leaves
from daskclust.analyses.atlas.growing import Branch, Cluster, Lineage, grow, in_this_task
from daskclust.analyses.atlas.node import Node
from daskclust.analyses.atlas.tree import LineageTree, Path
from daskclust.analyses.sample import Draws, Sample, put_aside, rows_by_span
from daskclust.analyses.survey import Survey
from daskclust.engine.percell import PerCell, SpanTable, read_rows
from daskclust.engine.run import Blocks, Run, stream
from daskclust.engine.spans import Span
from daskclust.maths.compact import CompactRows
from daskclust.maths.counts import only_columns
from daskclust.maths.rows import members_by_group, members_by_label

DESCRIBING_CELLS = 50  # of a cluster, for its genes; it brings them if the first sample has fewer


@dataclass(frozen=True)
class Want:
    path: Path
    cells: int
    limit: float  # the lot below which its cells are drawn


def wants_of(branch: Branch, stands_for: float, most: int) -> list[Want]:
    """None if the clusters rest on enough cells; or else the highest lineages that need no more
    than `most`."""
    below = defaultdict[Path, list[int]](list)
    for path, cluster in branch.clusters.items():
        for depth in range(len(path) + 1):
            below[path[:depth]].append(len(cluster.rows))
    if np.median(below[()]) >= settings.ENOUGH_CELLS:
        return []
    usual_size = np.mean(below[()])

    def wants_from(path: Path) -> list[Want]:
        sampled = sum(below[path])
        population = sampled * stands_for
        # So few cells leave types joined, so a large cluster counts as several.
        types = max(len(below[path]), sampled / usual_size)
        wanted = min(settings.DRAWN_CELLS * types, population)
        is_worthwhile = min(wanted, most) >= settings.LEAST_GAIN * sampled
        node = branch.nodes.get(path)
        if node and node.of_lineages and not (is_worthwhile and wanted <= most):
            return [x for child in range(len(node.centres)) for x in wants_from((*path, child))]
        cells = min(wanted, most)
        return [Want(path, int(cells), cells / population)] if is_worthwhile else []

    return wants_from(())


def _share_out(wants: list[Want], most: int) -> np.ndarray:
    """The task of each. Neighbours in the tree share one, as they often share blocks of rows."""
    tasks, task, held = np.empty(len(wants), int), 0, 0
    for number, want in enumerate(wants):
        if held and held + want.cells > most:
            task, held = task + 1, 0
        tasks[number], held = task, held + want.cells
    return tasks


def _without(branch: Branch, paths: set[Path]) -> Branch:
    def stays(path: Path) -> bool:
        return not any(path[:depth] in paths for depth in range(len(path) + 1))

    return Branch(
        {path: node for path, node in branch.nodes.items() if stays(path)},
        {path: cluster for path, cluster in branch.clusters.items() if stays(path)},
    )


@dataclass(frozen=True)
class _DrawBlock:
    top: LineageTree  # whose first paths are the lineages that draw
    limits: np.ndarray
    tasks: np.ndarray
    tables: list[SpanTable]  # of each task
    lots: PerCell
    shared: np.ndarray | None  # the genes that all inputs have

    def __call__(
        self, span: Span, counts: sparse.csr_matrix, batches: np.ndarray | None, sampled: np.ndarray
    ) -> Draws:
        lots = read_rows(self.lots, span.rows)
        is_sampled = np.isin(span.rows, sampled)
        at = np.flatnonzero((lots < self.limits.max()) | is_sampled)
        own_batches = None if batches is None else batches[at]
        lineages = self.top.walk(CompactRows.over(counts)[at], own_batches)[0]
        draws = lineages < len(self.limits)
        at, lineages = at[draws], lineages[draws]
        drawn = (lots[at] < self.limits[lineages]) | is_sampled[at]
        at, lineages = at[drawn], lineages[drawn]
        if self.shared is not None:
            counts = only_columns(counts, self.shared)
        for task, members in members_by_group(self.tasks[lineages]):
            put_aside(self.tables[task], span, counts, at[members])
        return Draws(span.rows[at], lots[at], np.diff(counts.indptr)[at], lineages)


@dataclass(frozen=True)
class Drawn:
    """A lineage's own cells."""

    path: Path
    members: np.ndarray  # positions in its task's sample, by lot
    batches: np.ndarray | None
    parent: Node
    stands_for: float


@dataclass(frozen=True)
class Refitted:
    branch: Branch
    describing: list[tuple[CompactRows, np.ndarray]]  # some cells, with their input rows


@dataclass(frozen=True)
class _Refit:
    about: NodeSettings
    seed: int
    sampled_limit: float  # the lot below which the first sample has a cell

    def __call__(self, sample: Sample, lineages: list[Drawn]) -> Refitted:
        counts, branch = sample.load(), Branch({}, {})
        for drawn in lineages:
            gain = self.about.stands_for / drawn.stands_for
            about = replace(
                self.about,
                stands_for=drawn.stands_for,
                leaves_per_cell=self.about.leaves_per_cell / gain,
            )
            top = self._lineage(counts, sample.rows, drawn, about)
            own = grow(in_this_task, counts, sample.rows, top, about, self.seed)
            branch.nodes.update(own.nodes)
            branch.clusters.update(own.clusters)
        firsts = [
            np.searchsorted(sample.rows, cluster.rows[:DESCRIBING_CELLS])
            for cluster in branch.clusters.values()
        ]
        lacking = [at for at in firsts if sample.lots[at[-1]] > self.sampled_limit]
        if not lacking:
            return Refitted(branch, [])
        at = np.concatenate(lacking)
        return Refitted(branch, [(CompactRows.joined([counts[at]]), sample.rows[at])])

    def _lineage(
        self, counts: CompactRows, rows: np.ndarray, drawn: Drawn, about: NodeSettings
    ) -> Lineage:
        """As the node above would have handed these cells down."""
        path, parent = drawn.path, drawn.parent
        placed = parent.embedding.place(counts[drawn.members], drawn.batches)
        rng = stream(self.seed, "leaves", len(path), *path)
        leaves, centres = find_leaves(parent.within(path[-1], placed), about, rng)
        together = np.zeros((settings.REDRAWS, len(placed)), np.int8)
        cluster = Cluster(rows[drawn.members], leaves, centres, together, path)
        above = None if drawn.batches is None else parent.pieces_of(placed)
        return Lineage(path, drawn.members, drawn.batches, above, cluster)


def _chosen(draws: Draws, most: int) -> dict[int, np.ndarray]:
    """For each lineage, the positions of its distinct cells, by lot."""
    order = np.unique(draws.lots, return_index=True)[1]
    return {
        lineage: order[members[:most]]
        for lineage, members in members_by_label(draws.groups[order]).items()
    }


def draw_and_refit(
    run: Run,
    surveyed: Survey,
    blocks: Blocks,
    batches: np.ndarray | None,
    branch: Branch,
    about: NodeSettings,
) -> Refitted:
    """`branch` is the tree of the first sample, and `batches` are of the kept cells."""
    first = surveyed.sample
    if not (wants := wants_of(branch, about.stands_for, len(first))):
        return Refitted(branch, [])
    paths = [want.path for want in wants]
    rest = _without(branch, set(paths))
    tasks = _share_out(wants, len(first) // 2)
    step = _DrawBlock(
        LineageTree(rest.nodes, [*paths, *rest.clusters]),
        np.array([want.limit for want in wants]),
        tasks,
        [surveyed.table(run, f"lineages/{task}") for task in range(tasks[-1] + 1)],
        surveyed.quality.column("lots", 1, float),
        None if about.allowed is None else surveyed.shared,
    )
    items = zip(blocks.each(batches), rows_by_span(blocks.spans, first.rows))
    draws = run.reduce("Drawing cells for lineages", step, [(*item, own) for item, own in items])
    chosen = _chosen(draws, len(first))

    refits = []
    for task, numbers in members_by_group(tasks):
        own = {number: chosen[number] for number in numbers.tolist() if number in chosen}
        if not own:
            continue
        at = np.sort(np.concatenate(list(own.values())))
        sample = draws.sample(at, step.tables[task], blocks.spans)
        own_batches = None if batches is None else batches[surveyed.ranks_of(sample.rows)]
        lineages = []
        for number, cells in own.items():
            path, members = paths[number], np.searchsorted(at, cells)
            lineages.append(
                Drawn(
                    path,
                    members,
                    None if own_batches is None else own_batches[members],
                    branch.nodes[path[:-1]],
                    max(1 / wants[number].limit, 1),
                )
            )
        refits.append((sample, lineages))
    refits.sort(key=lambda refit: -len(refit[0]))
    found = run.map("Fitting lineages again", _Refit(about, run.seed, 1 / about.stands_for), refits)
    whole = _without(branch, {paths[number] for number in chosen})
    for refitted in found:
        whole.nodes.update(refitted.branch.nodes)
        whole.clusters.update(refitted.branch.clusters)
    return Refitted(whole, [cells for refitted in found for cells in refitted.describing])
