"""`map_to_reference` and `save_reference`."""

import os
import re
from dataclasses import fields
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from daskclust.api.needs import needs_of
from daskclust.api.options import Options, Path
from daskclust.api.outcome import gene_table, make_result, spread
from daskclust.api.result import ENDINGS, Result
from daskclust.api.session import Session
from daskclust.errors import InputError, listing, unknown
from daskclust.execution.plan import Resources
from daskclust.steps.copying import copy_genes
from daskclust.steps.mapping import (
    SAMPLE_NONZEROS,
    UNASSIGNED,
    balanced_sample,
    map_atlas,
    map_scec,
)
from daskclust.steps.survey import heterogeneity_of
from daskclust.storage.dense import DenseRows
from daskclust.storage.location import Location
from daskclust.storage.reference import Reference
from daskclust.storage.result_file import EMBEDDING
from daskclust.storage.source import gene_ids, gene_symbols

NO_MATCH = "unassigned"
FEWEST_SHARED_GENES = 50
MOST_LABELS = 1000
_ENSEMBL_VERSION = re.compile(r"(?<=\d{6})\.\d+$")
_FOR_BOTH = {"seed", "work_dir", "quiet", "result", *(field.name for field in fields(Resources))}


def save_reference(data: Any, output: Path, *, labels: Any, **options: Unpack[Options]) -> None:
    """Save what `map_to_reference` needs of a labelled data set as a small .npz.

    It holds each label's gene totals and the counts of up to 10,000 cells, without their names.
    """
    with Session(data, options, output, (".npz",)) as session:
        assert session.output is not None
        reference = _summarise(session, labels)
        reference.save(session.output)
        session.reporter.note(
            f"A reference of {len(reference.names)} labels written to {session.output.location}"
        )


def map_to_reference(
    query: Any,
    *,
    reference: Any,
    labels: Any = None,
    method: Literal["atlas", "scec"] = "atlas",
    output: Path | None = None,
    **options: Unpack[Options],
) -> Result:
    """Label the query's cells with the reference's types.

    Args:
        query: A path, URL or pattern, an AnnData, or a list of them.
        reference: Labelled data in any such form, or an .npz from `save_reference`.
        labels: The reference's obs column, or a Result of it. `result=` is the reference's too.
        method: "atlas" says "unassigned" for types that the reference lacks; "scec" is the paper's.
        output: Also write the result to this .zarr or .h5ad.
    """
    if method not in ("atlas", "scec"):
        raise unknown("method", method, ("atlas", "scec"), "daskclust map")
    with Session(query, {**options, "result": None}, output, ENDINGS) as session:
        counts = session.counts
        known = _load(session, reference, labels, options)
        places = _match_genes(counts.var, counts.shared, known)
        if method == "scec":
            counts.require_counts("--method scec")
            if not known.are_counts:
                raise InputError("--method scec needs counts, but the reference is log-normalised.")
        identity = (
            counts.stamp,
            method,
            places,
            known.names,
            known.totals,
            known.sample.data,
            known.sample_labels,
        )
        run = session.start(needs_of(counts.matrix, 16 * known.sample.nnz), "map", *identity)

        surveyed, cells = session.survey(only_cells=True), len(session.cells)
        heterogeneity = heterogeneity_of(run, surveyed, surveyed.shrinkage)
        if method == "scec":
            mapped = map_scec(run, surveyed, known, places)
        else:
            mapped = map_atlas(run, surveyed, heterogeneity, known, places, cells)

        names = list(dict.fromkeys([*known.names, NO_MATCH]))
        codes = np.where(mapped.labels == UNASSIGNED, names.index(NO_MATCH), mapped.labels)
        columns = {
            "mapped_label": pd.Categorical.from_codes(
                spread(codes, surveyed.rows, cells, -1, np.int16), names
            ),
            "mapped_confidence": spread(
                mapped.confidence, surveyed.rows, cells, np.nan, np.float32
            ),
        }
        var = gene_table(counts, heterogeneity)
        var["selected"] = np.isin(np.arange(len(var)), mapped.genes)
        obsm: dict[str, DenseRows] = {EMBEDDING: mapped.embedded} if mapped.embedded else {}
        parameters = {
            "method": method,
            "labels": labels if isinstance(labels, str) else None,
            "reference": str(Location.of(reference))
            if isinstance(reference, str | os.PathLike)
            else None,
        }
        result = make_result(session, surveyed, columns, var, obsm, parameters, {})
        return result.delivered(run, session.output, session.name)


def _load(session: Session, reference: Any, labels: Any, options: Options) -> Reference:
    if isinstance(reference, str | os.PathLike) and os.fspath(reference).endswith(".npz"):
        saved = Reference.load(Location.of(reference))
        if labels is not None and not (isinstance(labels, str) and labels == saved.key):
            raise InputError(
                f"{Location.of(reference)} holds only the labels {saved.key!r}. Leave out "
                "--labels, or save the reference again with others."
            )
        return saved
    if labels is None:
        raise InputError("Name the reference's column of cell types with --labels.")
    shared: Any = {name: value for name, value in options.items() if name in _FOR_BOTH}
    if session.output and shared.get("work_dir") is None:
        shared["work_dir"] = str(session.output.work_folder)
    with Session(reference, shared) as own:
        session.protect(*own.inputs)
        return _summarise(own, labels)


def _summarise(session: Session, key: Any) -> Reference:
    counts, labels = session.counts, session.keys.groups(key, session.rows)
    if len(labels.categories) > MOST_LABELS:
        raise InputError(
            f"The reference has {len(labels.categories):,} labels; the limit is {MOST_LABELS:,}."
        )
    extra = 24 * len(labels.categories) * len(counts.var)
    run = session.start(
        needs_of(counts.matrix, extra + 16 * SAMPLE_NONZEROS, extra),
        "reference",
        counts.stamp,
        labels.codes,
    )
    rows, codes = session.without_unlabelled(session.rows, labels.codes)
    surveyed = session.survey(codes, rows, only_cells=True)
    used, groups, sizes = np.unique(surveyed.kept(codes), return_inverse=True, return_counts=True)
    if len(used) < 2:
        raise InputError("A reference needs at least two labels.")
    detected = surveyed.histogram.moment(0).sum() / len(groups)
    drawn = balanced_sample(groups, detected, run.stream("reference"))
    genes = np.flatnonzero(counts.shared)
    sample = copy_genes(
        run, "a sample of the reference", session.matrix, surveyed.rows[drawn], genes
    )
    return Reference(
        ids=gene_ids(counts.var)[genes],
        symbols=gene_symbols(counts.var)[genes],
        names=labels.categories.to_numpy(object)[used],
        sizes=sizes,
        totals=surveyed.group_totals[used].toarray()[:, genes],
        squares=surveyed.histogram.moment(2)[genes],
        sample=sample.read(0, len(drawn)),
        sample_labels=groups[drawn],
        are_counts=counts.are_counts,
        key=session.keys.name(key),
    )


def _match_genes(var: pd.DataFrame, usable: np.ndarray, reference: Reference) -> np.ndarray:
    """Each query gene's place in the reference, by id and then by symbol; -1 if it has none."""
    places = np.full(len(var), -1)
    for ours, theirs in (gene_ids(var), reference.ids), (gene_symbols(var), reference.symbols):
        mine, others = (
            pd.Index([_ENSEMBL_VERSION.sub("", str(name)) for name in names])
            for names in (ours, theirs)
        )
        # A name that stands twice could be either gene.
        free = np.setdiff1d(np.flatnonzero(~others.duplicated(keep=False)), places)
        found = np.append(free, -1)[others[free].get_indexer(mine)]
        places = np.where((places < 0) & usable & ~mine.duplicated(keep=False), found, places)
    shared, smaller = int((places >= 0).sum()), min(len(var), len(reference.ids))
    if shared < max(min(FEWEST_SHARED_GENES, smaller / 2), smaller / 20):
        raise InputError(
            f"The query and the reference share only {shared} genes. The query's are like "
            f"{listing(var.index[:3])}; the reference's, {listing(reference.ids[:3])}. Give "
            "both the same kind of ids, or symbols in var['feature_name']."
        )
    return places
