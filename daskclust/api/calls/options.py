"""The options that mean the same in every function."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypedDict

from daskclust.analyses.limits import Filter
from daskclust.engine.plan import Resources
from daskclust.errors import InputError, require_at_least, unknown
from daskclust.given import Path, patterns_of
from daskclust.inputs.source import GENE_LISTS, ReadOptions
from daskclust.outputs.job import Running


class Options(TypedDict, total=False):
    """It holds keywords that every function takes; docs/reference.md describes each."""

    layer: str | None
    genome: str | None
    genes_in: str | None
    all_features: bool
    drop_features: str | Sequence[str] | None
    mito_genes: str | Sequence[str] | None
    modality: str | None
    units: Literal["counts", "log"] | None
    obs: Any
    include_excluded: bool
    result: Any
    where: Any
    unfiltered: bool | None
    min_counts: float | None
    min_genes: int | None
    max_mito: float | None
    max_counts: float | None
    max_genes: int | None
    seed: int
    workers: int | None
    memory: str | int | None
    client: Any
    scheduler: str | None
    wait: float
    work_dir: Path | None
    overwrite: bool
    quiet: bool


RUNNING = {"seed", "work_dir", "overwrite", "quiet", *(field.name for field in fields(Resources))}


@dataclass(frozen=True)
class Settings:
    read: ReadOptions
    filter: Filter
    running: Running
    result: Any = None
    where: Any = None
    obs: Any = None
    include_excluded: bool = False
    unfiltered: bool | None = None

    @property
    def has_filter(self) -> bool:
        return self.filter != Filter()

    @classmethod
    def of(cls, options: Options) -> Settings:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(str(unknown("option", name, Options.__annotations__, "daskclust")))
        given: dict[str, Any] = {
            name: value for name, value in options.items() if value is not None
        }
        require_at_least(
            0,
            **{
                n: given.get(n)
                for n in ("seed", "min_counts", "min_genes", "max_counts", "max_genes", "wait")
            },
        )
        require_at_least(1, workers=given.get("workers"))
        if not 0 <= given.get("max_mito", 0) <= 1:
            raise InputError("max_mito is a share from 0 to 1: write 0.2 for 20%.")
        if given.get("genes_in", "rows") not in ("rows", "columns"):
            raise InputError("genes_in must be 'rows' or 'columns'.")
        if given.get("units", "log") not in ("counts", "log"):
            raise InputError("units must be 'counts' or 'log'.")
        if given.get("unfiltered") and "min_counts" in given:
            raise InputError(
                "--min-counts takes the place of cell calling. Omit it or --unfiltered."
            )
        given |= {name: patterns_of(given.get(name)) for name in GENE_LISTS}
        given["resources"] = _take(Resources, given)
        parts = _take(ReadOptions, given), _take(Filter, given), _take(Running, given)
        return cls(*parts, **given)


def running_options(options: Options) -> Options:
    """Return the options that say where and how a call runs, for another call that it makes."""
    return {name: value for name, value in options.items() if name in RUNNING}  # type: ignore[return-value]


def require_only(options: Options, *allowed: str) -> None:
    """Refuse other options, for a function that works on a result's own rows, and so reads and
    filters nothing.
    """
    for name in options.keys() - {*RUNNING, *allowed}:
        if options.get(name) is not None and options.get(name) is not False:
            raise InputError(f"--{name.replace('_', '-')} does not apply to this command.")


def _take[T](kind: type[T], given: dict[str, Any]) -> T:
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: given.pop(name) for name in names if name in given})
