"""Which of an input's matrices holds the counts."""

import re
from dataclasses import dataclass

from daskclust.errors import InputError, listing, unknown
from daskclust.maths.units import COUNTS, MIXED, SCALED, Units, recognise_units
from daskclust.storage.matrix import probe_values
from daskclust.storage.source import Layer, Source

MOST_GENES = 500_000
# RNA velocity's layers are whole numbers too, but each is only a part of the counts.
_PARTS = ("spliced", "unspliced", "ambiguous")
_BARCODE = re.compile(r"[ACGT]{14}")


class NoCountsError(InputError):
    """An input has no matrix that could be counts."""


@dataclass(frozen=True)
class Chosen:
    name: str
    layer: Layer
    units: Units
    remark: str = ""


def _examine(source: Source, name: str) -> Chosen:
    layer = source.layers[name]()
    cells, genes = layer.matrix.shape
    if cells != source.cells:
        raise InputError(f"{name} and obs in {source} differ in length. Save it again.")
    if not (cells and 0 < genes <= MOST_GENES):
        raise InputError(
            f"{source} has {cells:,} cells and {genes:,} genes; daskclust needs at least one "
            f"cell, and 1 to {MOST_GENES:,} genes."
        )
    if all(_BARCODE.search(str(gene)) for gene in layer.var.index[:50]):
        raise InputError(
            f"The genes of {source} are named like cell barcodes ({listing(layer.var.index[:2])}). "
            "Save it with cells in rows and genes in columns."
        )
    units = recognise_units(probe_values(layer.matrix), layer.log_base)
    # scanpy leaves this column when it scales X, which without centring has no negative values.
    scaled = name == "X" and units.is_guess and "std" in layer.var
    return Chosen(name, layer, SCALED if scaled else units)


def choose_layer(source: Source, wanted: str | None) -> Chosen:
    """The layer asked for, or else the one most like counts; among equals X, then the widest."""
    if wanted is not None and wanted not in source.layers:
        raise unknown("layer", wanted, source.layers, str(source))
    likely: list[str] = [name for name in ("X", "counts", "raw") if name in source.layers]
    likely += [name for name in source.layers if "count" in name.lower() and name not in likely]
    others = [name for name in source.layers if name not in (*likely, *_PARTS)]
    found: list[Chosen] = []
    for name in [wanted] if wanted else likely + others:
        if any(c.units == COUNTS and (c.name == "X" or name != "raw") for c in found):
            continue
        try:
            found.append(_examine(source, name))
        except InputError:
            if name not in others or wanted:
                raise
    if not found:
        raise NoCountsError(f"{source} has no count matrix in X, raw or a layer.")
    best = min(found, key=lambda c: (c.units.rank, c.name != "X", -len(c.layer.var)))
    if best.units in (SCALED, MIXED):
        raise NoCountsError(
            f"{best.name} in {source} holds {best.units.name}. Use a file with the counts, choose "
            "them with --layer, or cluster an embedding with --use-rep."
        )
    for wider in found:
        if len(wider.layer.var) > len(best.layer.var) and wider.units not in (SCALED, MIXED):
            remark = (
                f"{best.name} has only {len(best.layer.var):,} genes. {wider.name} has "
                f"{len(wider.layer.var):,}, as {wider.units.name}; --layer chooses it."
            )
            return Chosen(best.name, best.layer, best.units, remark)
    return best
