"""What `convert` and `oversample` write alike: the matrix as it is stored, and obs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from daskclust.calls.call import Call
from daskclust.engine.percell import Held, PerCell
from daskclust.engine.plan import MB
from daskclust.errors import InputError
from daskclust.given import free_name
from daskclust.inputs.cells import as_labels
from daskclust.inputs.marks import STORE_ENTRY
from daskclust.inputs.stacked import Stacked
from daskclust.outputs.csr_writer import CsrWriter
from daskclust.outputs.writer import Contents, write_anndata
from daskclust.results.keys import Rows, at_rows
from daskclust.results.names import without_unused
from daskclust.version import __version__

STORE_FORMAT_VERSION = 3  # 1 had uint16 values and indices; 3 has every chunk. All are AnnData.
WRITING_BYTES = 300 * MB


def as_stored(call: Call) -> tuple[Stacked, dict[str, Any]]:
    """The matrix with log-normalised values left as they are, and the uns that describes it."""
    matrix, counts = call.matrix, call.counts
    about = {
        "version": __version__,
        "format_version": STORE_FORMAT_VERSION,
        "matrix": counts.description,
    }
    uns: dict[str, Any] = {STORE_ENTRY: about}
    if counts.are_counts:
        return matrix, uns
    if len({member.units for member in matrix.members}) > 1:
        raise InputError(
            f"The inputs hold different kinds of values ({counts.description}). Convert each alone."
        )
    units = matrix.members[0].units
    members = tuple(replace(m, units=replace(units, log_base=None)) for m in matrix.members)
    return replace(matrix, members=members), uns | {"log1p": {"base": units.log_base}}


def write_store(call: Call, contents: Contents, counts: CsrWriter) -> None:
    assert call.output is not None
    write_anndata(call.run, call.output, contents, call.name, counts)
    call.reporter.note(f"{len(counts.lengths):,} cells written to {call.output.location}")


def obs_columns(call: Call, rows: Rows, streamed: bool = True) -> Iterator[tuple[str, Any]]:
    """Every key. A column of the input that another of its name hides is kept as NAME_original.

    Those that are held have only these rows; a `streamed` one has all.
    """
    keys, taken = call.keys, set(call.keys.columns)
    for key in keys.columns:
        try:
            if streamed and (text := _long_text(call, key)):
                yield key, text
                continue
            columns = {key: keys.values(key)}
            if (own := _hidden_column(call, key, columns[key])) is not None:
                taken.add(name := free_name(key, taken))
                columns[name] = own
        except InputError as error:
            call.reporter.note(f"obs[{key!r}] is not copied. {error}")
            continue
        for name, column in columns.items():
            values = at_rows(column.array, rows)
            # scanpy fails on a group without cells.
            is_labels = isinstance(values, pd.Categorical)
            yield name, Held(without_unused(values) if is_labels else values)


def _long_text(call: Call, key: str) -> PerCell | None:
    return None if call.keys.hides_the_inputs(key) else call.cells.long_text(key)


def _hidden_column(call: Call, key: str, shown: pd.Series) -> pd.Series | None:
    """The input's own column of this name, if it has values that the shown one lacks."""
    is_both = call.keys.hides_the_inputs(key) and key in call.cells.columns
    if not is_both or key == call.cells.source_column:
        return None
    own = call.cells.column(key)
    has = own.notna().to_numpy()
    if own.dtype.kind in "iufb" and shown.dtype.kind in "iufb":
        same = np.array_equal(*(x.to_numpy(float, na_value=np.nan)[has] for x in (own, shown)))
    else:
        ours = as_labels(own)[has]
        same = ours.equals(as_labels(shown)[has].set_categories(ours.categories))
    return None if same else own
