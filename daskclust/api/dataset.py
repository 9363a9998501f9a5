"""`open`: an input as a Dask array, and a description of what was found."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from daskclust.api.needs import needs_of
from daskclust.api.options import Options
from daskclust.api.session import Opened, Session
from daskclust.errors import InputError, listing, redact
from daskclust.execution.plan import local_plan
from daskclust.steps.run import spans_of
from daskclust.storage.layers import Chosen
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.source import Source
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
        cells, counts = self._session.cells, self._counts
        lines = [f"{self.shape[0]:,} cells by {self.shape[1]:,} genes"]
        lines += map(_describe, cells.sources[:MOST_LISTED], counts.chosen)
        if (more := len(cells.sources) - MOST_LISTED) > 0:
            lines.append(f"and {more:,} more inputs; all use: {counts.description}")
        if not counts.shared.all():
            lines.append(f"genes in all inputs: {counts.shared.sum():,}")
        lines += [f"genes: {listing(counts.var.index, 3)}", f"obs: {listing(cells.columns, 40)}"]
        lines.append(f"plan: {len(spans_of(self.shape[0])):,} tasks a pass, on {self._place()}")
        return "\n".join(lines)

    def _place(self) -> str:
        resources = self._session.settings.resources
        if external := resources.external():
            return redact(f"the cluster {external}")
        try:
            return str(local_plan(resources, needs_of(self._counts.matrix)))
        except InputError as error:
            return f"too little memory. {error}"


def _describe(source: Source, chosen: Chosen) -> str:
    matrix = chosen.layer.matrix
    how = "read in place" if isinstance(matrix, RowMatrix) else "copied once to the work store"
    return (
        f"{source}: {source.format}, {source.cells:,} cells by {matrix.shape[1]:,} features\n"
        f"  matrices: {listing(source.layers)}\n"
        f"  would use: {chosen.name} ({chosen.units.name}), {matrix.nonzeros:,} values, {how}\n"
        f"  obsm: {listing(source.embeddings)}" + (chosen.remark and f"\n  {chosen.remark}")
    )


def open(data: Any, **options: Unpack[Options]) -> Dataset:
    """Open inputs lazily. `X` is a Dask array of the matrix that the other functions would use."""
    return Dataset(data, options)
