"""`convert` and `oversample`: write an AnnData Zarr store that is laid out for speed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from daskclust.api.needs import needs_of
from daskclust.api.options import Options, Path
from daskclust.api.session import Session
from daskclust.errors import InputError, require_at_least
from daskclust.steps.copying import copy_genes
from daskclust.steps.resampling import Copies, Subset, draw_rows, measure_rows
from daskclust.steps.staging import make_readable
from daskclust.storage.cells import MOST_CELLS
from daskclust.storage.counts import open_embedding
from daskclust.storage.csr_writer import write_csr
from daskclust.storage.dense import DenseRows, MatrixRows
from daskclust.storage.matrix import RowMatrix
from daskclust.storage.memory import HeldRows
from daskclust.storage.names import NumberedNames, SubsetNames
from daskclust.storage.stacked import Stacked
from daskclust.storage.stored import StoredDense
from daskclust.storage.writer import Contents, Names, write_anndata
from daskclust.version import __version__

STORE_FORMAT_VERSION = 1


def convert(data: Any, output: Path, **options: Unpack[Options]) -> None:
    """Write the counts, obs, var and dense obsm of any input to a .zarr that reads faster."""
    with Session(data, options, output, (".zarr",), "counts") as session:
        run = session.start(needs_of(session.counts.matrix), "convert", session.counts.stamp)
        rows, (stored, uns) = session.filtered_rows(), _as_stored(session)
        everyone = len(rows) == len(session.cells)

        def chosen(matrix: RowMatrix) -> RowMatrix:
            return matrix if everyone else Subset(matrix, rows)

        obsm: dict[str, DenseRows] = {
            key: MatrixRows(chosen(make_readable(run, f"embedding {number}", embedding)), dtype)
            for number, (key, embedding, dtype) in enumerate(_embeddings(session))
        }
        names: Names = session.cells.names if everyone else SubsetNames(session.cells.names, rows)
        contents = Contents(names, _obs(session, rows), session.counts.var, uns, obsm)
        _write(session, contents, chosen(stored), *measure_rows(run, chosen(stored)))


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
    with Session(data, options, output, (".zarr",), "counts") as session:
        counts = session.counts
        needs = needs_of(counts.matrix, 50 * cells, 10 * cells)
        needs = replace(needs, nonzeros=needs.nonzeros * max(cells // len(session.cells), 1))
        run = session.start(needs, "oversample", counts.stamp, cells, thin)
        rows, (stored, uns) = session.filtered_rows(), _as_stored(session)
        store = copy_genes(run, "cells to draw from", stored, rows, np.arange(stored.genes))
        if thin < 1 and not all(chosen.units.are_whole for chosen in counts.chosen):
            raise InputError(
                f"--thin needs whole counts, but the input holds {counts.description}."
            )
        draws = draw_rows(len(rows), cells, run.stream("oversampling"))
        copies = Copies(store, draws, thin, run.seed)
        lengths, dtype = measure_rows(run, store if thin == 1 else copies)

        def obs() -> Iterator[tuple[str, Any]]:
            yield from (
                (key, values) for key, values in _obs(session, rows[draws]) if key != "original_row"
            )
            yield "original_row", rows[draws]

        contents = Contents(NumberedNames(cells), obs(), counts.var, uns)
        _write(session, contents, copies, lengths[draws] if thin == 1 else lengths, dtype)


def _as_stored(session: Session) -> tuple[Stacked, dict[str, Any]]:
    """The matrix with log-normalised values left as they are, and the uns that describes it."""
    matrix, counts = session.matrix, session.counts
    about = {
        "version": __version__,
        "format_version": STORE_FORMAT_VERSION,
        "matrix": counts.description,
    }
    uns: dict[str, Any] = {"daskclust_store": about}
    if counts.are_counts:
        return matrix, uns
    if len({member.units for member in matrix.members}) > 1:
        raise InputError(
            f"The inputs hold different kinds of values ({counts.description}). Convert each alone."
        )
    units = matrix.members[0].units
    members = tuple(
        replace(member, units=replace(units, log_base=None)) for member in matrix.members
    )
    return Stacked(members, matrix.genes), uns | {"log1p": {"base": units.log_base}}


def _obs(session: Session, rows: np.ndarray) -> Iterator[tuple[str, Any]]:
    extra = session.keys.result.columns if session.keys.result else {}
    for key in dict.fromkeys([*session.cells.columns, *extra]):
        try:
            yield key, session.keys.values(key).array[rows]
        except InputError as error:
            session.reporter.note(f"obs[{key!r}] is not copied. {error}")


def _embeddings(session: Session) -> Iterator[tuple[str, Stacked, np.dtype]]:
    for key in session.cells.sources[0].embeddings:
        with suppress(InputError):
            embedding = open_embedding(session.cells, key)[0]
            if all(
                isinstance(member.matrix, StoredDense | HeldRows) for member in embedding.members
            ):
                dtypes = {piece.dtype for piece in embedding.pieces(0, embedding.shape[0])}
                yield key, embedding, np.result_type(*dtypes)
                continue
        session.reporter.note(
            f"obsm[{key!r}] is not copied: only dense, finite arrays that all inputs have are."
        )


def _write(
    session: Session, contents: Contents, matrix: RowMatrix, lengths: np.ndarray, dtype: np.dtype
) -> None:
    assert session.output is not None
    run = session.run
    write_x = partial(
        write_csr, matrix, lengths, dtype, partial(run.map_writes, label="Writing counts")
    )
    write_anndata(session.output, contents, session.name, run.map_writes, write_x)
    run.note(f"{len(lengths):,} cells written to {session.output.location}")
