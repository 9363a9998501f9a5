"""The expression matrix of all inputs: find each one's counts, and align the genes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from daskclust.errors import InputError, listing, unknown
from daskclust.maths.units import EMBEDDING, NORMALISED
from daskclust.storage.cells import Cells
from daskclust.storage.genes import SHARED, align, wanted_features
from daskclust.storage.layers import Chosen, choose_layer
from daskclust.storage.source import ReadOptions, Source, gene_symbols
from daskclust.storage.stacked import Member, Stacked
from daskclust.storage.workstore import digest


def _column_moves(keep: np.ndarray, places: np.ndarray, genes: int) -> np.ndarray | None:
    columns = np.full(len(keep), -1, np.int32)
    columns[keep] = places
    return None if np.array_equal(columns, np.arange(genes)) else columns


class Counts:
    """The expression matrix of all inputs, with its genes."""

    def __init__(self, cells: Cells, options: ReadOptions) -> None:
        sources = cells.sources
        self.chosen: list[Chosen] = []
        # Samples of one study mostly list the same genes, which are then kept and aligned once.
        tables, owners, table_of = list[pd.DataFrame](), list[Source](), list[int]()
        for source in sources:
            chosen = choose_layer(source, options.layer)
            known = (n for n, table in enumerate(tables) if table.equals(chosen.layer.var))
            table_of.append(next(known, len(tables)))
            if table_of[-1] == len(tables):
                tables.append(chosen.layer.var)
                owners.append(source)
            self.chosen.append(
                replace(chosen, layer=replace(chosen.layer, var=tables[table_of[-1]]))
            )
        wanted = [wanted_features(table, options, owner) for table, owner in zip(tables, owners)]
        self.var, places = align([table[keep] for table, keep in zip(tables, wanted)], owners)
        moves = [_column_moves(keep, place, len(self.var)) for keep, place in zip(wanted, places)]
        members = [
            Member(chosen.layer.matrix, str(source), chosen.units, moves[table])
            for source, chosen, table in zip(sources, self.chosen, table_of)
        ]
        self.matrix = Stacked(tuple(members), len(self.var))
        stamps = [(str(s), c.name, c.layer.stamp) for s, c in zip(sources, self.chosen)]
        self.stamp = digest(
            stamps, options, self.var.index.to_numpy(object), gene_symbols(self.var), self.shared
        )
        if not self.shared.any():
            raise InputError("No gene is in all of the inputs. Give them the same gene ids.")

    @property
    def shared(self) -> np.ndarray:
        """Which genes every input measured; the others would tell the inputs apart."""
        if SHARED in self.var:
            return self.var[SHARED].to_numpy(bool)
        return np.ones(len(self.var), bool)

    @property
    def description(self) -> str:
        return "; ".join(dict.fromkeys(f"{c.name} ({c.units.name})" for c in self.chosen))

    @property
    def are_counts(self) -> bool:
        return all(chosen.units.are_counts for chosen in self.chosen)

    def require_counts(self, purpose: str, or_normalised: bool = True) -> None:
        for chosen, member in zip(self.chosen, self.matrix.members):
            if not chosen.units.are_counts or (chosen.units == NORMALISED and not or_normalised):
                raise InputError(
                    f"{purpose} needs counts, but {chosen.name} in {member.origin} holds "
                    f"{chosen.units.name}. Use a file with the counts, or name them with --layer."
                )


def open_embedding(cells: Cells, key: str) -> tuple[Stacked, str]:
    """obsm[key] of all inputs, and its stamp."""
    layers = []
    for source in cells.sources:
        if key not in source.embeddings:
            raise unknown("obsm entry", key, source.embeddings, str(source))
        layers.append(source.embeddings[key]())
    widths = {layer.matrix.shape[1] for layer in layers}
    if len(widths) > 1:
        raise InputError(f"obsm[{key!r}] has {listing(widths)} columns in different inputs.")
    members = [
        Member(x.matrix, f"obsm[{key!r}] in {s}", EMBEDDING) for x, s in zip(layers, cells.sources)
    ]
    return Stacked(tuple(members), widths.pop()), digest(
        key, [(str(s), x.stamp) for s, x in zip(cells.sources, layers)]
    )
