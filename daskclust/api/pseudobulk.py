"""`pseudobulk`: summed counts by cluster and sample."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from daskclust.api.needs import needs_of
from daskclust.api.options import Options, Path
from daskclust.api.session import Session
from daskclust.errors import InputError
from daskclust.steps.totals import sum_by_group
from daskclust.storage.names import CellNames
from daskclust.storage.tables import HeldTable
from daskclust.storage.writer import Contents, write_anndata

if TYPE_CHECKING:
    from anndata import AnnData

MOST_COMBINATIONS = 200_000


def pseudobulk(
    data: Any, *, groupby: Any, output: Path | None = None, **options: Unpack[Options]
) -> "AnnData":
    """An AnnData with a row of summed counts for each combination of keys that has cells.

    Args:
        data: A path, URL or pattern, an AnnData, or a list of them.
        groupby: Obs columns and Results, or one of them. Cells that lack a value are left out.
        output: Also write it to this .h5ad or .zarr.
    """
    from anndata import AnnData

    with Session(data, options, output, (".h5ad", ".zarr"), "pseudobulk") as session:
        counts = session.counts
        counts.require_counts("Pseudobulk", or_normalised=False)
        keys = list(groupby) if session.keys.is_several(groupby) else [groupby]
        names = list(map(session.keys.name, keys))
        names = [f"{name}_{n}" if name in names[:n] else name for n, name in enumerate(names)]
        labels = pd.DataFrame(
            {name: session.keys.groups(key, session.rows) for name, key in zip(names, keys)}
        )
        codes = labels.groupby(list(labels), observed=True).ngroup().fillna(-1).to_numpy(np.int32)
        if (combinations := int(codes.max()) + 1) > MOST_COMBINATIONS:
            raise InputError(
                f"The keys make {combinations:,} groups; the limit is {MOST_COMBINATIONS:,}."
            )
        size = 24 * min(combinations * len(counts.var), counts.matrix.nonzeros)
        run = session.start(needs_of(counts.matrix, size, size), "pseudobulk", counts.stamp, codes)

        rows, groups = session.labelled_rows(codes)
        _, first, groups, sizes = np.unique(
            groups, return_index=True, return_inverse=True, return_counts=True
        )
        totals = sum_by_group(run, session.matrix, rows, groups)
        if (totals.data == totals.data.round()).all():
            totals = totals.astype(np.int64)
        obs = labels.iloc[np.searchsorted(session.rows, rows[first])]
        index = obs.astype(str).agg("_".join, axis=1).to_numpy(object)
        index = (
            index
            if len(set(index)) == len(index)
            else [f"{name}_{n}" for n, name in enumerate(index)]
        )
        obs = obs.set_axis(pd.Index(index, dtype=object)).assign(
            **{"n_cells" + "_" * ("n_cells" in obs): sizes}
        )
        var = counts.var
        if not counts.shared.all():
            # A gene that an input lacks would look like a gene switched off.
            totals, var = totals[:, counts.shared], var[counts.shared]
        if session.output:
            cells = CellNames((HeldTable(obs[[]]),), [len(obs)], [""])
            write_anndata(
                session.output,
                Contents(cells, obs.items(), var, {}, small_x=totals),
                session.name,
                run.map_writes,
            )
            run.note(f"{len(obs):,} groups written to {session.output.location}")
        return AnnData(totals, obs, var.copy())
