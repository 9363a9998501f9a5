"""What one input holds, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from daskclust.storage.location import Location
from daskclust.storage.matrix import Matrix
from daskclust.storage.tables import Table

if TYPE_CHECKING:
    import pandas as pd

SYMBOL_COLUMNS = (
    "feature_name",
    "gene_symbols",
    "gene_symbol",
    "symbol",
    "gene_name",
    "Gene",
    "features",
    "_index",
)
ID_COLUMNS = ("gene_ids", "gene_id", "feature_id", "ensembl_id", "Accession")


@dataclass(frozen=True)
class ReadOptions:
    layer: str | None = None
    genome: str | None = None
    genes_in: str | None = None
    all_features: bool = False


@dataclass(frozen=True)
class Layer:
    """One matrix of an input, with its genes."""

    matrix: Matrix
    var: "pd.DataFrame"
    stamp: str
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

    def __str__(self) -> str:
        return str(self.location or "the AnnData")


def first_column(var: "pd.DataFrame", candidates: tuple[str, ...]) -> np.ndarray:
    """The first of these columns that `var` has, filled in from its index; or else the index."""
    index = var.index.to_numpy(object)
    for name in candidates:
        if name in var:
            values = var[name].astype(object)
            return np.where(values.isna() | (values == ""), index, values.astype(str))
    return index


def gene_symbols(var: "pd.DataFrame") -> np.ndarray:
    return first_column(var, SYMBOL_COLUMNS)


def gene_ids(var: "pd.DataFrame") -> np.ndarray:
    return first_column(var, ID_COLUMNS)


def find_genes(var: "pd.DataFrame", names: np.ndarray) -> np.ndarray:
    """Where each name first stands in `var`, as its index, id or symbol; -1 where it does not."""
    places: dict[str, int] = {}
    for keys in var.index.to_numpy(object), gene_ids(var), gene_symbols(var):
        for place, key in enumerate(keys):
            places.setdefault(key, place)
    return np.array([places.get(name, -1) for name in names], np.int64)
