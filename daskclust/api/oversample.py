"""`oversample`: a larger data set, from cells drawn at random."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from daskclust.analyses.copying import copied_blocks, copy_genes
from daskclust.analyses.resampling import Copies, draw_rows, measure_rows
from daskclust.api.calls.call import Call
from daskclust.api.calls.converting import WRITING_BYTES, as_stored, obs_columns, write_store
from daskclust.api.calls.measuring import filtered_rows
from daskclust.api.calls.options import Options
from daskclust.engine.percell import PerCell
from daskclust.engine.plan import Needs
from daskclust.engine.spans import spans_of
from daskclust.errors import InputError, require_at_least
from daskclust.given import Path
from daskclust.inputs.array import blocks_of
from daskclust.inputs.cells import MOST_CELLS
from daskclust.inputs.names import numbered_names
from daskclust.inputs.needs import needs_of
from daskclust.outputs.csr_writer import TASK_BYTES
from daskclust.outputs.kinds import COUNTS
from daskclust.outputs.writer import Contents

DRIVER_BYTES_PER_COPY = 50
TASK_BYTES_PER_COPY = 10


def _needs(call: Call, cells: int) -> Needs:
    assert call.output is not None
    # The blocks of an .h5ad pass through the driver, and those of a .zarr do not.
    passing = WRITING_BYTES if call.output.ending == ".h5ad" else 0
    reading = needs_of(call.counts.matrix, DRIVER_BYTES_PER_COPY * cells + passing)
    # A task either reads the input or writes copies, and never does both.
    task = max(reading.task, TASK_BYTES) + TASK_BYTES_PER_COPY * cells
    nonzeros = reading.nonzeros * max(cells // len(call.cells), 1)
    return replace(reading, task=task, nonzeros=nonzeros)


def oversample(
    data: Any, output: Path, *, cells: int, thin: float = 1.0, **options: Unpack[Options]
) -> None:
    """Write `cells` cells in random order: every input cell once, and the rest drawn at random.

    `thin` keeps each count with this probability, so that copies differ. obs is kept, and
    obs["original_row"] says which cell each is a copy of.
    """
    require_at_least(1, cells=cells)
    if cells > MOST_CELLS or not 0 < thin <= 1:
        raise InputError(
            f"cells may be at most {MOST_CELLS:,}, and thin must be above 0 and at most 1."
        )
    with Call(data, options, output, COUNTS, locals()) as call:
        counts = call.counts
        if thin < 1 and not counts.are_whole:
            raise InputError(
                f"--thin needs whole counts, but the input holds {counts.description}."
            )
        run = call.begin(_needs(call, cells))
        rows = np.asarray(filtered_rows(call))
        (stored, uns) = as_stored(call)
        blocks = blocks_of(stored, spans_of(rows, stored.genes_per_cell), run.scheduler)
        store = copy_genes(run, "cells to draw from", blocks, np.arange(stored.genes))
        draws = draw_rows(len(rows), cells, run.stream("oversampling"))
        copies = Copies(store, draws, thin, run.seed)
        if thin == 1:
            lengths, dtype = measure_rows(run, copied_blocks(run, store, blocks.spans))
            lengths = lengths[draws]
        else:
            spans = spans_of(range(cells), stored.genes_per_cell)
            lengths, dtype = measure_rows(run, blocks_of(copies, spans, run.scheduler))

        def obs() -> Iterator[tuple[str, PerCell]]:
            for key, column in obs_columns(call, rows, streamed=False):
                if key != "original_row":
                    yield key, column[draws]
            yield "original_row", rows[draws]

        contents = Contents(numbered_names(cells), obs(), counts.var, uns)
        write_store(call, contents, copies, lengths, dtype)
