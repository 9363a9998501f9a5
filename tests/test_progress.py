"""Every kind of pass reports each of its tasks, so that no long stage is silent."""

from contextlib import contextmanager

import numpy as np
import pytest
from scipy import sparse

from daskclust.engine.progress import Reporter
from daskclust.engine.run import Run
from daskclust.engine.spans import span_of
from daskclust.engine.threads import threads
from daskclust.inputs.array import blocks_of

TASKS = 11


class Counting(Reporter):
    announced = ended = 0

    @contextmanager
    def stage(self, label, tasks, cells=None):
        self.announced += tasks
        yield self.advance

    def advance(self):
        self.ended += 1


class Ones:
    shape = TASKS, 3
    nonzeros = 3 * TASKS

    def pieces(self, start, stop):
        yield sparse.csr_matrix(np.ones((stop - start, 3)))


@pytest.mark.parametrize("kind", ["map", "reduce", "map_blocks", "reduce_blocks"])
def test_each_task_of_a_pass_is_counted(kind):
    spans = [span_of(n, range(TASKS), slice(n, n + 1)) for n in range(TASKS)]
    work = blocks_of(Ones(), spans) if "blocks" in kind else [(span,) for span in spans]
    reporter = Counting()
    with threads(2) as scheduler:
        found = getattr(Run(scheduler, reporter), kind)("Counting", lambda *_: 1, work)
    assert np.sum(found) == reporter.announced == reporter.ended == TASKS
