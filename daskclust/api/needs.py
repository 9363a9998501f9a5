"""How much memory a run plans for. tests/servers checks these against measured peaks."""

from daskclust.analyses import sample
from daskclust.engine.plan import MB, Needs
from daskclust.engine.spans import span_cells
from daskclust.inputs.memory import Held
from daskclust.inputs.stacked import Stacked

DRIVER_BYTES_PER_CELL = 40
READING_BYTES = 200 * MB  # dense tiles, text, and bands of a matrix that is stored by gene
BYTES_PER_NONZERO = 22  # of a block: as stored, as CSR, and one copy


def needs_of(matrix: Stacked, driver: float = 0, task: float = 0) -> Needs:
    """`driver` and `task` are the bytes that a method needs beyond those of reading."""
    members = [member.matrix for member in matrix.members]
    parallel = all(getattr(member, "reads_in_parallel", False) for member in members)
    remote = any(hasattr(x, "container") and not x.container.location.is_local for x in members)
    cells, genes = matrix.shape
    block = min(span_cells(cells, matrix.genes_per_cell), cells) * matrix.genes_per_cell
    reading = 0 if parallel else min(READING_BYTES, 30 * matrix.nonzeros)
    return Needs(
        int(driver + 20 * MB + DRIVER_BYTES_PER_CELL * cells + 1000 * genes + 150 * MB * remote),
        int(task + 20 * MB + BYTES_PER_NONZERO * block + reading + 600 * genes),
        matrix.nonzeros,
        any(isinstance(member, Held) for member in members),
        parallel,
        remote,
    )


def embedding_needs(cells: int, driver: float = 0, task: float = 0) -> Needs:
    """Work on a result is dense products, which threads share as well as processes do."""
    driver += 50 * MB + DRIVER_BYTES_PER_CELL * cells
    return Needs(int(driver), int(task + min(200 * MB, 20 * MB + 3000 * cells)), cells, held=True)


def sample_bytes(matrix: Stacked, cells: int) -> float:
    """Of the sample that the first read draws."""
    nonzeros = min(sample.MOST_CELLS, cells) * matrix.genes_per_cell
    return 6 * sample.SPARE * min(nonzeros, sample.MOST_NONZEROS)
