"""A tree of the reference's lineages, in each of which the query is corrected and then labelled."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from daskclust.analyses.mapping.alignment import FEWEST_SHIFTED, Alignment, fit_alignment
from daskclust.analyses.mapping.novelty import familiarity, profiles, unmatched_types
from daskclust.maths.batches import Batches, Design, fit_correction
from daskclust.maths.compact import CompactRows
from daskclust.maths.embedding import Embedding, fit_embedding
from daskclust.maths.kmeans import k_means, nearest
from daskclust.maths.logistic import fit_logistic
from daskclust.maths.neighbours import nearest_neighbours
from daskclust.maths.rows import (
    group_means,
    members_by_group,
    renumber,
    sample_per_group,
    softmax,
    unit_rows,
)
from daskclust.maths.selection import informative_genes
from daskclust.maths.separation import Moments

GENES, COMPONENTS, NODE_CELLS = 2000, 24, 8000
MOST_NODE_CELLS = 24_000
ONE_LINEAGE = 7.0  # standard deviations, within which types are told apart in a node of their own
FEWEST_CELLS = 30  # on each side, for a node
PIECE_CELLS, SPARE_PIECES = 60, 60  # pieces beyond two for each label
PENALTY = 0.05
VOTERS = 15
NOVEL_SHARE = 0.9  # of a piece's cells, in clusters that match nothing
TAUGHT_PRIOR = 0.1  # of a batch's mix, which a classifier that it taught knows already
ANCHORS, MOST_ANCHORS = 3, 300  # a cell is placed among so many of so many cells of its label


@dataclass(frozen=True)
class Known:
    """Cells of the reference, in the query's genes."""

    counts: CompactRows
    labels: np.ndarray
    rows: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> Known:
        return Known(self.counts[chosen], self.labels[chosen], self.rows[chosen])


@dataclass(frozen=True)
class Query:
    counts: CompactRows
    batches: np.ndarray
    clusters: np.ndarray  # its own, found without the reference

    def __getitem__(self, chosen: np.ndarray) -> Query:
        return Query(self.counts[chosen], self.batches[chosen], self.clusters[chosen])


@dataclass(frozen=True)
class Mapped:
    labels: np.ndarray
    confidence: np.ndarray
    lineage_confidence: np.ndarray
    novel: np.ndarray
    anchors: np.ndarray  # (cell, ANCHORS) among the reference's cells
    places: np.ndarray


@dataclass(frozen=True)
class Node:
    labels: np.ndarray
    lineages: np.ndarray  # of each of those
    embedding: Embedding
    alignment: Alignment
    classifier: tuple[np.ndarray, np.ndarray]
    priors: np.ndarray  # (batch, label)
    pieces: np.ndarray  # the middles of small groups of the query
    familiar: np.ndarray  # for each piece, from 0 to 1
    anchors: tuple[np.ndarray, np.ndarray, np.ndarray]  # scores, labels and numbers
    children: dict[int, Node] = field(default_factory=dict)

    def judge(
        self, scores: np.ndarray, batches: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's chances of the labels, its piece, and its corrected scores."""
        shifted, corrected = self.alignment(scores, batches)
        logits = corrected @ self.classifier[0] + self.classifier[1] + self.priors[batches]
        return softmax(logits), nearest(shifted, self.pieces), corrected

    def by_lineage(self, chances: np.ndarray) -> np.ndarray:
        return chances @ np.eye(self.lineages.max() + 1, dtype=np.float32)[self.lineages]

    def passed_down(self, lineage: int) -> tuple[np.ndarray, np.ndarray]:
        """Its labels, and each batch's fading."""
        return self.labels[self.lineages == lineage], self.alignment.fading

    def label(
        self,
        counts: CompactRows,
        rows: np.ndarray,
        batches: np.ndarray,
        found: Mapped,
        sure: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill in these rows, of which the nodes above are so `sure`. Returns pieces and scores."""
        scores = self.embedding.scores(counts[rows])
        found.novel[rows] |= (scores == self.embedding.projection.of_no_counts).all(axis=1)
        chances, pieces, corrected = self.judge(scores, batches[rows])
        by_lineage = self.by_lineage(chances)
        for lineage, own in members_by_group(by_lineage.argmax(axis=1)):
            within = sure[own] * by_lineage[own, lineage]
            if lineage in self.children:
                self.children[lineage].label(counts, rows[own], batches, found, within)
                continue
            best = np.where(self.lineages == lineage, chances[own], -1).argmax(axis=1)
            found.labels[rows[own]], found.lineage_confidence[rows[own]] = self.labels[best], within
            found.confidence[rows[own]] = (
                sure[own] * chances[own, best] * self.familiar[pieces[own]]
            )
            places, labels, numbers = self.anchors
            for label, at in members_by_group(best):
                near = nearest_neighbours(corrected[own[at]], places[labels == label], ANCHORS)
                found.anchors[rows[own[at]]] = numbers[labels == label][
                    near[:, np.arange(ANCHORS) % near.shape[1]]
                ]
        return pieces, corrected

    def lineage_of_labels(self, count: int) -> np.ndarray:
        """For each label, the first of those that it is hard to tell from."""
        firsts = np.zeros(count, int)
        for lineage, own in members_by_group(self.lineages):
            firsts[self.labels[own]] = self.labels[own[0]]
            if lineage in self.children:
                firsts[self.labels[own]] = self.children[lineage].lineage_of_labels(count)[
                    self.labels[own]
                ]
        return firsts


def _lineages(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    count, moments = labels.max() + 1, Moments(scores, labels)
    close = np.zeros((count, count), bool)
    for label in range(count - 1):
        others = np.arange(label + 1, count)
        others = others[
            np.argsort(
                ((moments.means(others) - moments.means(np.array([label]))) ** 2).sum(axis=1)
            )[:12]
        ]
        close[label, others] = moments.separation(np.full(len(others), label), others) < ONE_LINEAGE
    return connected_components(close, directed=False)[1]


def _guesses(
    known: np.ndarray,
    labels: np.ndarray,
    query: np.ndarray,
    batches: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The votes of each query cell's nearest reference cells, once Harmony has mixed the two."""
    if labels.max() == 0:
        return np.ones((len(query), 1), np.float32)
    both, sides = np.vstack([known, query]), np.r_[np.zeros(len(known), int), batches + 1]
    # This is only a start, which the alignment puts to the test, so any move is allowed.
    reach = np.full(sides.max() + 1, np.inf)
    unbounded = Batches(sides, Design(np.empty((len(reach), 0), int), reach), reach)
    if correction := fit_correction(both, np.ones(both.shape[1]), unbounded, rng)[0]:
        both = correction(both, sides)
    known, query = np.split(unit_rows(both), [len(known)])
    votes = labels[nearest_neighbours(query, known, VOTERS)]
    return np.eye(labels.max() + 1, dtype=np.float32)[votes].mean(axis=1)


def fit_node(
    known: Known, query: Query, allowed: np.ndarray, fading: np.ndarray, rng: np.random.Generator
) -> tuple[Node, dict[int, np.ndarray]]:
    """The node alone, and the query's cells in each lineage that is to have one of its own.

    `fading` is each batch's in the node above.
    """
    names, every = np.unique(known.labels), query
    # The classifier's cost is cells times labels, so thousands of labels get few cells each.
    fewest = min(FEWEST_CELLS, MOST_NODE_CELLS // len(names))
    some = known[sample_per_group(known.labels, max(NODE_CELLS // len(names), fewest), rng)]
    labels = renumber(some.labels)
    query = query[
        sample_per_group(query.batches, max(NODE_CELLS // len(np.unique(query.batches)), 30), rng)
    ]
    # The query has a say in the genes and components, so that what it alone has can show.
    genes = np.union1d(
        informative_genes(some.counts, GENES, allowed),
        informative_genes(query.counts, GENES // 4, allowed, query.batches),
    )
    bands, width = (
        [some.counts.csr(genes), query.counts.csr(genes)],
        COMPONENTS if len(names) < 8 else 50,
    )
    embedding, scores, _ = fit_embedding(bands, genes, width, None, rng)
    scale = np.float32(1 / (scores.std() * np.sqrt(scores.shape[1]) + 1e-20))
    embedding = Embedding(genes, embedding.projection.scaled(scale))
    reference, own = np.split(scores * scale, [len(labels)])
    count = int(np.clip(len(own) // PIECE_CELLS, 1, SPARE_PIECES + 2 * len(names)))
    count = max(count, 2 * int((np.bincount(query.clusters) >= FEWEST_CELLS).sum()))
    # The spread within these is the query's noise, so none may span two of its clusters.
    pieces = renumber(query.clusters * count + k_means(own, count, rng, 5))
    guesses = _guesses(reference, labels, own, query.batches, rng)
    alignment = fit_alignment(
        reference, labels, own, query.batches, query.clusters, pieces, guesses, fading
    )
    is_mixed = alignment.follows_harmony
    shifted, corrected = alignment(own, query.batches)
    # Where Harmony's start was best, its labels teach the classifier the query's own borders.
    taught = is_mixed[query.batches]
    weights = (len(labels) / len(names) / np.bincount(labels)[labels]).clip(max=10)
    classifier = fit_logistic(
        np.vstack([reference, corrected[taught]]),
        np.r_[labels, guesses[taught].argmax(axis=1)],
        PENALTY,
        np.r_[weights, np.full(taught.sum(), len(labels) / len(own))],
    )
    guessed = (corrected @ classifier[0] + classifier[1]).argmax(axis=1)
    pieces = k_means(shifted, count, rng, 5)
    lineages = _lineages(reference, labels)
    anchors = sample_per_group(labels, MOST_ANCHORS, rng)
    node = Node(
        names,
        lineages,
        embedding,
        alignment,
        classifier,
        alignment.log_shares * np.where(is_mixed, TAUGHT_PRIOR, 1)[:, None],
        group_means(shifted, pieces, pieces.max() + 1),
        familiarity(reference, labels, shifted, pieces, guessed, query.clusters, rng),
        (reference[anchors], labels[anchors], some.rows[anchors]),
    )
    if lineages.max() == 0:
        return node, {}
    chances = node.judge(embedding.scores(every.counts), every.batches)[0]
    sizes = np.bincount(lineages[renumber(known.labels)])
    return node, {
        lineage: members
        for lineage, members in members_by_group(node.by_lineage(chances).argmax(axis=1))
        if min(len(members), sizes[lineage]) >= FEWEST_CELLS
    }


def fit_lineage(
    known: Known,
    query: Query,
    allowed: np.ndarray,
    above: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> Node:
    """The node of one lineage with all below it, from what `Node.passed_down` gives."""
    known = known[np.isin(known.labels, above[0])]
    node, below = fit_node(known, query, allowed, above[1], rng)
    for lineage, members in below.items():
        node.children[lineage] = fit_lineage(
            known, query[members], allowed, node.passed_down(lineage), rng
        )
    return node


@dataclass(frozen=True)
class Model:
    root: Node
    novel: np.ndarray  # for each of the root's pieces: is it like no type of the reference?

    def __call__(self, counts: sparse.csr_matrix, batches: np.ndarray) -> Mapped:
        cells = counts.shape[0]
        found = Mapped(
            np.zeros(cells, np.int16),
            np.zeros(cells),
            np.zeros(cells),
            np.zeros(cells, bool),
            np.zeros((cells, ANCHORS), np.int32),
            np.zeros((cells, self.root.embedding.width), "f4"),
        )
        pieces, found.places[:] = self.root.label(
            CompactRows.over(counts), np.arange(cells), batches, found, np.ones(cells)
        )
        found.novel[:] |= self.novel[pieces]
        return found

    @property
    def genes(self) -> np.ndarray:
        nodes = [self.root]
        for node in nodes:
            nodes += node.children.values()
        return np.unique(np.concatenate([node.embedding.genes for node in nodes]))


def novel_pieces(root: Node, known: Known, query: Query) -> np.ndarray:
    """Each of the query's own clusters may be a type that the reference lacks."""
    if len(types := query.clusters) < FEWEST_SHIFTED:
        return np.zeros(len(root.pieces), bool)
    genes = root.embedding.genes
    counts = query.counts.csr(genes)
    chances, pieces, _ = root.judge(root.embedding.scores(query.counts), query.batches)
    count = types.max() + 1
    unmatched = unmatched_types(
        profiles(counts, types, count),
        np.bincount(types),
        profiles(known.counts.csr(genes), known.labels, len(root.labels)),
        np.bincount(known.labels),
        group_means(chances, types, count),
    )
    sizes = np.bincount(pieces, minlength=len(root.pieces))
    return np.bincount(pieces, unmatched[types], len(sizes)) > NOVEL_SHARE * sizes
