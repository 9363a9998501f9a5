"""How much memory a run plans for."""

from daskclust.execution.plan import MB, Needs
from daskclust.storage.memory import Held
from daskclust.storage.stacked import Stacked

DRIVER_BYTES = 200 * MB
DRIVER_BYTES_PER_CELL = 110
TASK_BYTES = 300 * MB


def needs_of(matrix: Stacked, driver: int = 0, task: int = 0) -> Needs:
    """`driver` and `task` are the bytes that a method needs beyond the usual."""
    held = any(isinstance(member.matrix, Held) for member in matrix.members)
    parallel = all(getattr(m.matrix, "reads_in_parallel", False) for m in matrix.members)
    cells, genes = matrix.shape
    whole = 20 * MB + 30 * matrix.nonzeros  # no sample or piece is larger than the input
    driver += min(DRIVER_BYTES, whole) + DRIVER_BYTES_PER_CELL * cells
    return Needs(
        driver, min(TASK_BYTES, whole) + 600 * genes + task, matrix.nonzeros, held, parallel
    )


def embedding_needs(cells: int) -> Needs:
    """Work on a result is dense products, which threads share as well as processes do."""
    return Needs(DRIVER_BYTES + DRIVER_BYTES_PER_CELL * cells, TASK_BYTES, cells, held=True)
