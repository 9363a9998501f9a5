"""`pseudobulk` and `proportions`: counts and cells by type and sample."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from daskclust.analyses.totals import sum_by_group
from daskclust.api.call import Call
from daskclust.api.keys import Rows, at_rows
from daskclust.api.needs import embedding_needs, needs_of
from daskclust.api.options import Options, Path
from daskclust.engine.percell import Held
from daskclust.errors import InputError
from daskclust.inputs.cells import as_labels
from daskclust.outputs.kinds import PSEUDOBULK, SHARES
from daskclust.outputs.writer import Contents, write_anndata

if TYPE_CHECKING:
    from anndata import AnnData

MOST_COMBINATIONS = 200_000
MOST_DENSE_VALUES = 2**25


def pseudobulk(
    data: Any, *, groupby: Any, output: Path | None = None, **options: Unpack[Options]
) -> "AnnData":
    """Sum the counts of each combination of keys that has cells.

    Args:
        data: A path, URL or pattern, an AnnData, or a list of them.
        groupby: Keys and Results, or one of them. Cells that lack a value are left out.
        output: Also write it to this .h5ad or .zarr.

    Returns:
        An AnnData for PyDESeq2, with obs `n_cells`, the keys, and every other column that is
        constant within each row's cells. X is dense, up to 32 million values.
    """
    from anndata import AnnData

    with Call(data, options, output, PSEUDOBULK, groupby) as call:
        counts = call.counts
        counts.require_counts("Pseudobulk", or_normalised=False)
        labels, codes = _combinations(call, call.keys.each(groupby))
        size = 24 * min((int(codes.max()) + 1) * len(counts.var), counts.matrix.nonzeros)
        dense = 16 * min((int(codes.max()) + 1) * len(counts.var), MOST_DENSE_VALUES)
        run = call.start(
            needs_of(counts.matrix, 3 * size + dense, min(size, 24 * 2**24)), "pseudobulk", codes
        )
        rows, groups = call.labelled_rows(codes)
        _, first, groups, sizes = np.unique(
            groups, return_index=True, return_inverse=True, return_counts=True
        )
        totals, var = sum_by_group(run, call.blocks(rows), groups.astype(np.int32)), counts.var
        if (totals.data == totals.data.round()).all() and totals.data.max(initial=0) < 2**63:
            totals = totals.astype(np.int64)
        if (
            not counts.shared.all()
        ):  # a gene that an input lacks would look like a gene switched off
            totals, var = totals[:, counts.shared], var[counts.shared]
        totals = totals.toarray() if np.prod(totals.shape) <= MOST_DENSE_VALUES else totals
        obs = labels.iloc[np.searchsorted(call.rows, np.asarray(rows)[first])].reset_index(
            drop=True
        )
        index = obs.astype(str).agg("_".join, axis=1)
        index = index if index.is_unique else index + "_" + index.index.astype(str)
        obs = obs.assign(**_constant_columns(call, rows, groups, first, list(obs)))
        obs = obs.assign(**{"n_cells" + "_" * ("n_cells" in obs): sizes}).set_axis(
            pd.Index(index, dtype=object)
        )
        if call.output:
            columns = ((str(key), Held(values.array)) for key, values in obs.items())
            write_anndata(
                run,
                call.output,
                Contents(Held(obs.index.to_numpy()), columns, var, {}, small_x=totals),
                call.name,
            )
            run.note(f"{len(obs):,} groups written to {call.output.location}")
        return AnnData(totals, obs, var.copy())


def proportions(
    data: Any, *, groupby: Any, sample: Any, output: Path | None = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Count each type's cells in each sample.

    Args:
        data: A path, URL or pattern, an AnnData, or a list of them.
        groupby: The types: a key, several, or a Result. Cells that lack one are left out.
        sample: The key that names the samples.
        output: Also write the table to this .csv.

    Returns:
        A row for each sample and type, zeros included: their keys, the columns that are constant
        within each sample, `cells`, `sample_cells` and `share`.
    """
    with Call(data, options, output, SHARES, [groupby, sample]) as call:
        keys, names = call.keys, [call.keys.name(key) for key in (sample, groupby)]
        if names[0] == names[1] or {"cells", "sample_cells", "share"} & {*names}:
            names = ["sample", "group"]
        samples, types = (keys.groups(key, call.rows) for key in (sample, groupby))
        if (size := len(samples.categories) * len(types.categories)) > 50 * MOST_COMBINATIONS:
            raise InputError(f"The keys make {size:,} combinations, which is too many for a table.")
        call.start(
            needs_of(call.counts.matrix) if call.has_counts else embedding_needs(len(call.cells)),
            "proportions",
        )
        width = len(types.categories)
        pairs = np.where(
            samples.isna() | types.isna(), -1, samples.codes.astype(np.int64) * width + types.codes
        )
        rows, pairs = call.labelled_rows(pairs)
        used, first, groups = np.unique(pairs // width, return_index=True, return_inverse=True)
        cells = np.bincount(groups * width + pairs % width, minlength=len(used) * width).reshape(
            -1, width
        )
        about = _constant_columns(
            call, rows, groups, first, [*names, "cells", "sample_cells", "share"]
        )
        table = pd.DataFrame(
            {
                names[0]: pd.Categorical.from_codes(used.repeat(width), samples.categories),
                names[1]: pd.Categorical.from_codes(
                    np.tile(np.arange(width), len(used)), types.categories
                ),
                **{key: values.repeat(width) for key, values in about.items()},
                "cells": cells.ravel(),
                "sample_cells": cells.sum(axis=1).repeat(width),
            }
        )
    return call.deliver_table(table.assign(share=table["cells"] / table["sample_cells"]))


def _combinations(call: Call, keys: dict[str, Any]) -> tuple[pd.DataFrame, np.ndarray]:
    labels = pd.DataFrame({name: call.keys.groups(key, call.rows) for name, key in keys.items()})
    codes = labels.groupby(list(labels), observed=True).ngroup().fillna(-1).to_numpy(np.int32)
    if (count := int(codes.max()) + 1) > MOST_COMBINATIONS:
        raise InputError(f"The keys make {count:,} groups; the limit is {MOST_COMBINATIONS:,}.")
    return labels, codes


def _constant_columns(
    call: Call, rows: Rows, groups: np.ndarray, first: np.ndarray, taken: list[str]
) -> dict[str, Any]:
    """Each group's value of the keys that are the same for all its cells, such as its condition."""
    found = {}
    for key in call.keys.columns:
        if key in taken or key.startswith(("cluster_", "mapped_", "doublet")) or key == "excluded":
            continue
        try:
            values = at_rows(call.keys.values(key).array, rows)
        except InputError:
            continue
        values = values if values.dtype.kind in "iufb" else as_labels(values)
        own = (
            values.codes
            if isinstance(values, pd.Categorical)
            else values.to_numpy(float, na_value=np.nan)
        )
        if (
            np.array_equal(own, own[first][groups], equal_nan=True)
            and not values[first].isna().all()
        ):
            is_labels = isinstance(values, pd.Categorical)
            found[key] = values[first].remove_unused_categories() if is_labels else values[first]
    return found
