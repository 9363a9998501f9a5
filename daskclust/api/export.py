"""`export`: each cell's columns and map coordinates, as one table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from daskclust.calls.editing import Edit, cells_where
from daskclust.calls.options import Options
from daskclust.engine.percell import PerCell
from daskclust.engine.plan import embedding_needs
from daskclust.engine.rowwise import map_rows
from daskclust.engine.spans import Span
from daskclust.errors import InputError
from daskclust.given import Path
from daskclust.outputs.kinds import CELLS
from daskclust.outputs.result_file import TSNE, UMAP
from daskclust.outputs.spreadsheet import arrow_table, csv_lines, write_table
from daskclust.results.table import INTERNAL


@dataclass(frozen=True)
class _Tabulate:
    order: list[str]
    ending: str | None

    def __call__(self, span: Span, found: dict[str, Any]) -> Any:
        columns = {}
        for key in self.order:
            if np.ndim(found[key]) == 1:
                columns[key] = found[key]
            else:
                columns |= {f"{key[2:]}_{n + 1}": found[key][:, n] for n in range(2)}
        table = pd.DataFrame(columns, copy=False)
        if self.ending is None:
            return table
        return (
            csv_lines(table, span.number == 0)
            if self.ending == ".csv"
            else arrow_table(table, False)
        )


def export(
    result: Any, /, output: Path | None = None, **options: Unpack[Options]
) -> pd.DataFrame | None:
    """Write a row for each cell of a Result, or of the one at a path, to a .csv or .parquet.

    The columns are `cell`, those of obs, and `umap_1` and `umap_2` or `tsne_1` and `tsne_2`.
    `where=` chooses cells.

    Returns:
        The table if there is no `output`; otherwise nothing, since it is never held whole.
    """
    with Edit(result, options, output, locals(), CELLS, takes=("where",)) as call:
        result = call.result
        sources: dict[str, PerCell] = {"cell": result.names}
        sources |= {
            key + "_" * (key == "cell"): x
            for key, x in result.columns.items()
            if key not in INTERNAL
        }
        sources |= {name: result.arrays[name] for name in (UMAP, TSNE) if name in result.obsm}
        if call.output:  # a column that the result lacks may be the user's own
            titles = "|".join([*map(re.escape, sources), r"(umap|tsne)_[12]"])
            call.output = replace(call.output, kind=replace(CELLS, header=f"cell(,({titles}))+"))
            call.protect([])
        rows: Any = range(len(result))
        if call.settings.where is not None and not len(
            rows := np.flatnonzero(cells_where(result, call.settings.where, options))
        ):
            raise InputError("No cell meets all the conditions of --where.")
        run, step = (
            call.begin(embedding_needs(len(result))),
            _Tabulate(list(sources), call.output.ending if call.output else None),
        )
        parts: Iterator[Any] = (
            part for _, part in map_rows(run, "Tabulating cells", step, sources, rows)
        )
        if call.output is None:
            return pd.concat(parts, ignore_index=True)
        write_table(parts, call.output)
        call.reporter.note(f"{len(rows):,} cells written to {call.output.location}")
        return None
