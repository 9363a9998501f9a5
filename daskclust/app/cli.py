"""The command line: a thin layer on the Python functions, which are imported only when called."""

import errno
import gc
import os
import signal
import sys
import traceback
from typing import Any

import click

import daskclust as dc
from daskclust.app import arguments
from daskclust.errors import InputError, RunError, redact
from daskclust.execution.allocator import keep_freed_memory

_RESUME = "Run the same command again to continue."


def _call(function: str, *positional: Any, **keywords: Any) -> Any:
    """Options that were not given are left to the function's own defaults."""
    given = {name: value for name, value in keywords.items() if value is not None and value != ()}
    return getattr(dc, function)(*positional, **given)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(dc.__version__, prog_name="daskclust")
def commands() -> None:
    """Find the cell types in single-cell RNA-seq data of any size.

    INPUT is an .h5ad, an AnnData Zarr store, Cell Ranger output, a .loom or a CSV; give several,
    or a quoted pattern, to treat them as one.
    """


@commands.command()
@arguments.inputs
@arguments.output(".zarr or .h5ad")
@click.option("--method", type=click.Choice(["atlas", "sharp", "scec"]), help="Default atlas.")
@arguments.level
@click.option(
    "--batch",
    metavar="KEY",
    multiple=True,
    help="atlas: remove this obs column's effect; may be repeated.",
)
@click.option(
    "--use-rep", metavar="OBSM_KEY", help="atlas: cluster this embedding, not the counts."
)
@click.option("--genes", type=int, help="atlas, scec: how many genes to use (2000, 500).")
@click.option("--projections", type=int, help="atlas, sharp: K, the size of the ensemble.")
@click.option("--dimensions", type=int, help="sharp: d, the size of a projection.")
@click.option("--block-size", type=int, help="sharp: cells in a block.")
@click.option("--min-clusters", type=int, help="sharp: the fewest clusters to try.")
@click.option("--max-clusters", type=int, help="sharp: the most clusters to try.")
@click.option(
    "--cpm/--no-cpm", default=None, help="sharp: scale cells to a million (default: yes)."
)
@click.option(
    "--log", type=click.Choice(["auto", "always", "never"]), help="sharp: take log2(x + 1)."
)
@click.option("--impute", is_flag=True, help="scec: smooth cells with their neighbours first.")
@click.option("--threshold", type=float, help="scec: use every gene with a higher I(g).")
@click.option("--weights", metavar="CSV", help="scec: w(g), in the columns gene and weight.")
@click.option("--starts", type=int, help="scec: how many starts to try (default 5).")
@click.option("--greedy", is_flag=True, help="scec: split one cluster at a time.")
@arguments.common
def cluster(data: tuple[str, ...], **options: Any) -> None:
    """Find the cell types."""
    result = _call("cluster", data, **options)
    if options["greedy"] and not options["quiet"]:
        splits = result.uns["scec"]["splits"]
        click.echo("clusters\tgain\tyardstick")
        for row in zip(splits["clusters"], splits["gain"], splits["yardstick"]):
            click.echo("{}\t{:.3f}\t{:.3f}".format(*row))


@commands.command()
@click.argument("stored", metavar="RESULT")
@arguments.output(".zarr or .h5ad")
@arguments.level
@arguments.running
def cut(stored: str, **options: Any) -> None:
    """Cut a result's tree at another level, without reading the counts."""
    _call("cut", stored, **options)


@commands.command()
@arguments.inputs
@arguments.output(".csv")
@click.option("--groupby", metavar="KEY", help="Split I(g) into inter- and intra-cluster parts.")
@click.option("--permutations", type=int, help="Test the selected genes against shuffled labels.")
@click.option("--impute", is_flag=True, help="Smooth cells with their neighbours first.")
@click.option("--top", type=int, help="Select this many genes (default 500).")
@click.option("--threshold", type=float, help="Select every gene with a higher I(g) instead.")
@click.option("--weights", metavar="CSV", help="w(g) in the total, in the columns gene and weight.")
@click.option("--shrink/--no-shrink", default=None, help="James-Stein shrinkage (default: yes).")
@arguments.common
def genes(data: tuple[str, ...], **options: Any) -> None:
    """Measure each gene's heterogeneity."""
    _call("heterogeneity", data, **options)


@commands.command()
@arguments.inputs
@arguments.output(".csv")
@click.option("--groupby", metavar="KEY", required=True, help="The groups to compare.")
@click.option("--top", type=int, help="Keep only this many genes of each group.")
@arguments.common
def markers(data: tuple[str, ...], **options: Any) -> None:
    """Find the genes that mark each group."""
    _call("markers", data, **options)


@commands.command("map")
@click.argument("data", metavar="QUERY...", nargs=-1, required=True)
@arguments.output(".zarr or .h5ad")
@click.option("--reference", metavar="REF", required=True, help="Labelled data, or a saved .npz.")
@click.option(
    "--labels", metavar="KEY", help="The reference's cell types; --result is the reference's too."
)
@click.option("--method", type=click.Choice(["atlas", "scec"]), help="Default atlas.")
@arguments.common
def map_query(data: tuple[str, ...], **options: Any) -> None:
    """Label cells from a reference."""
    _call("map_to_reference", data, **options)


@commands.command()
@arguments.inputs
@arguments.output(".npz")
@click.option("--labels", metavar="KEY", required=True, help="The cell types.")
@arguments.common
def reference(data: tuple[str, ...], **options: Any) -> None:
    """Save a small reference for `map`."""
    _call("save_reference", data, **options)


@commands.command()
@click.argument("stored", metavar="RESULT")
@arguments.output(".zarr or .h5ad")
@arguments.tsne_options
@arguments.running
def tsne(stored: str, **options: Any) -> None:
    """Add a two-dimensional map to a result."""
    _call("tsne", stored, **options)


@commands.command()
@arguments.inputs
@arguments.output(".html")
@click.option("--result", metavar="RESULT", required=True, help="From `cluster` or `map`.")
@click.option("--batch", metavar="KEY", help="Show each cluster's make-up (default: the result's).")
@arguments.tsne_options
@arguments.reading
@arguments.running
def report(data: tuple[str, ...], **options: Any) -> None:
    """Write one HTML page about a result."""
    _call("report", data, **options)


@commands.command(cls=arguments.ListsCommand)
@arguments.inputs
@arguments.output(".h5ad or .zarr")
@click.option(
    "--groupby", metavar="KEY...", required=True, multiple=True, help="Such as: cluster donor."
)
@arguments.common
def pseudobulk(data: tuple[str, ...], **options: Any) -> None:
    """Sum the counts by cluster and sample."""
    _call("pseudobulk", data, **options)


@commands.command()
@arguments.inputs
@arguments.output(".zarr")
@arguments.common
def convert(data: tuple[str, ...], **options: Any) -> None:
    """Write any input as a Zarr store that is fast to read."""
    _call("convert", data, **options)


@commands.command()
@arguments.inputs
@arguments.output(".zarr")
@click.option("--cells", type=int, required=True, help="How many cells to write.")
@click.option("--thin", type=float, help="Keep each count with this probability, so copies differ.")
@arguments.common
def oversample(data: tuple[str, ...], **options: Any) -> None:
    """Make a larger data set by drawing cells at random."""
    _call("oversample", data, **options)


@commands.command()
@arguments.inputs
@arguments.reading
@arguments.sizing
@click.option("--quiet", is_flag=True, hidden=True)
def info(data: tuple[str, ...], quiet: bool, **options: Any) -> None:
    """Show what was found and what would be used."""
    click.echo(_call("open", data, **options))


@commands.command()
@click.option(
    "-o", "--output", "folder", default="daskclust-demo", show_default=True, help="A folder."
)
@click.option("--cells", type=click.IntRange(100), default=20_000, show_default=True)
@click.option("--overwrite", is_flag=True, hidden=True)
@arguments.running
def demo(folder: str, cells: int, **options: Any) -> None:
    """Simulate an atlas, cluster it, and write markers and a report."""
    from daskclust.app.demo import run_demo

    given: Any = {name: value for name, value in options.items() if value is not None}
    click.echo(run_demo(folder, cells, given))


def _explain(error: BaseException) -> tuple[int, str]:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return 2, error.format_message()
    if isinstance(error, click.UsageError):
        command = error.ctx.command_path if error.ctx else "daskclust"
        return 2, f"Error: {error.format_message()} See `{command} --help`."
    if isinstance(error, InputError):
        return 2, f"Error: {error}"
    if isinstance(error, KeyboardInterrupt | click.Abort):
        return 1, f"Interrupted. {_RESUME}"
    if isinstance(error, MemoryError):
        return 1, "Error: out of memory. Give --memory, or fewer --workers."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            1,
            f"Error: the disk is full ({error}). Free some space, or give --work-dir. {_RESUME}",
        )
    if isinstance(error, RunError | OSError) or type(error).__module__.startswith("botocore"):
        return 1, f"Error: {str(error).rstrip('.')}. {_RESUME}"
    return 1, "".join(traceback.format_exception(error))


def main(args: list[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tasks use one; idle ones only spin
    try:
        return commands.main(args, "daskclust", standalone_mode=False) or 0
    except (Exception, KeyboardInterrupt) as error:
        code, message = _explain(error)
    print(redact(message), file=sys.stderr)
    return code


def program() -> None:
    """`main`, as a process of its own."""
    keep_freed_memory()
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    code = main()
    gc.freeze()  # nor is there need to search them on the way out
    sys.exit(code)
