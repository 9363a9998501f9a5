"""`open`: an input as a Dask array, and a description of what was found."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.api.options import Options
from daskclust.api.session import Opened, Session, needs_of
from daskclust.errors import InputError, listing, redact
from daskclust.execution.plan import local_plan
from daskclust.steps.run import spans_of
from daskclust.storage.matrix import RowMatrix, StoredCsr, StoredDense
from daskclust.storage.stacked import Stacked

if TYPE_CHECKING:
    import dask.array

MOST_LISTED = 5


@dataclass(frozen=True)
class _ReadBlock:
    matrix: Stacked
    lease: object  # keeps a staged copy for as long as the array exists

    def __call__(self, block_info: dict[Any, Any]) -> sparse.csr_matrix:
        return self.matrix.read(*block_info[None]["array-location"][0]).astype(
            np.float32, copy=False
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _ReadBlock, (self.matrix, None)


class Dataset(Opened):
    """Opened inputs. Nothing is read until it is asked for; any function takes this as `data`."""

    def __init__(self, data: Any, options: Options) -> None:
        super().__init__(data, options)
        self._session = Session(data, {"quiet": True, **options})
        self._counts = self._session.counts

    @property
    def shape(self) -> tuple[int, int]:
        return self._counts.matrix.shape

    @property
    def var(self) -> pd.DataFrame:
        return self._counts.var

    @property
    def obs(self) -> pd.DataFrame:
        cells = self._session.cells
        columns = {key: cells.column(key).array for key in cells.columns}
        return pd.DataFrame(columns, index=pd.Index(cells.names.read(0, len(cells))))

    @cached_property
    def X(self) -> "dask.array.Array":
        """Float32 CSR row blocks, read by the same code that every command's tasks run."""
        import dask.array

        session, matrix, lease = self._session, self._counts.matrix, None
        if not all(isinstance(member.matrix, RowMatrix) for member in matrix.members):
            with session:
                session.start(needs_of(matrix), "open", self._counts.stamp)
                matrix, lease = session.matrix, session.lease
        heights = tuple(span.stop - span.start for span in spans_of(self.shape[0]))
        return dask.array.map_blocks(
            _ReadBlock(matrix, lease),
            chunks=(heights, (self.shape[1],)),
            dtype=np.float32,
            meta=sparse.csr_matrix((0, 0), dtype=np.float32),
            token=f"daskclust-{self._counts.stamp}",
        )

    def __repr__(self) -> str:
        cells, counts, settings = self._session.cells, self._counts, self._session.settings
        lines = [f"{self.shape[0]:,} cells by {self.shape[1]:,} genes"]
        for source, chosen in list(zip(cells.sources, counts.chosen))[:MOST_LISTED]:
            matrix = chosen.layer.matrix
            layout = {StoredCsr: "CSR, read in place", StoredDense: "dense, read in place"}.get(
                type(matrix)
            )
            layout = layout or (
                "in memory"
                if isinstance(matrix, RowMatrix)
                else "sorted by cell once, in the work store"
            )
            lines += [
                f"{source}: {source.format}, {matrix.shape[0]:,} cells by {matrix.shape[1]:,} features",
                f"  matrices: {listing(source.layers)}",
                f"  would use: {chosen.name} ({chosen.units.name}), {matrix.nonzeros:,} stored values, {layout}",
                f"  obsm: {listing(source.embeddings)}",
            ]
        if len(cells.sources) > MOST_LISTED:
            lines.append(
                f"and {len(cells.sources) - MOST_LISTED:,} more inputs; all use: {counts.description}"
            )
        if not counts.shared.all():
            lines.append(f"genes in all inputs: {counts.shared.sum():,}")
        lines += [f"genes: {listing(counts.var.index, 3)}", f"obs: {listing(cells.columns, 40)}"]
        try:
            external = settings.resources.external()
            plan = (
                redact(f"the cluster {external}")
                if external
                else local_plan(settings.resources, needs_of(counts.matrix))
            )
        except InputError as error:
            plan = f"too little memory. {error}"
        return "\n".join(
            [*lines, f"plan: {len(spans_of(self.shape[0])):,} tasks a pass, on {plan}"]
        )


def open(data: Any, **options: Unpack[Options]) -> Dataset:
    """Open inputs lazily. `X` is a Dask array of the matrix that the other functions would use."""
    return Dataset(data, options)
