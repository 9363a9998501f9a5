"""What one input holds, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from daskclust.engine.digests import digest
from daskclust.engine.storage.location import Location
from daskclust.inputs.matrix import Matrix
from daskclust.inputs.tables import Table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ReadOptions:
    layer: str | None = None
    genome: str | None = None
    genes_in: str | None = None
    all_features: bool = False
    drop_features: tuple[str, ...] = ()
    mito_genes: tuple[str, ...] = ()
    modality: str | None = None
    units: str | None = None


GENE_LISTS = ("drop_features", "mito_genes")  # the options that take names, patterns or files


@dataclass(frozen=True)
class Layer:
    """This is one matrix of an input, with its genes."""

    matrix: Matrix
    var: pd.DataFrame
    log_base: float | None = None


@dataclass(frozen=True)
class Source:
    """Layers and embeddings are opened on demand, so that an unused one never stops a run."""

    location: Location | None
    format: str
    cells: int
    obs: Table
    layers: dict[str, Callable[[], Layer]]
    embeddings: dict[str, Callable[[], Layer]] = field(default_factory=dict)
    stamps: dict[Location, str] = field(default_factory=dict)  # of its files, when it was opened
    notes: tuple[str, ...] = ()
    entries: frozenset[str] = frozenset()  # of its uns, those that daskclust writes
    options: ReadOptions = ReadOptions()
    held: Any = None  # the AnnData, if it was given as an object
    captures: Callable[[], pd.Categorical] | None = None  # of its cells, if it pools several
    layer_of: Location | None = None  # the list of cells, if it has one kind of their counts

    @property
    def stamp(self) -> str:
        """Return a text that is the same only while its files are, wherever they were moved.

        Nothing says whether an object has changed, so that has none.
        """
        return "" if self.held is not None else digest(list(self.stamps.values()))

    def __str__(self) -> str:
        return str(self.location or "the AnnData")
