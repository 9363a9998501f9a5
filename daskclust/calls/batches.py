"""The batches of a call's cells, and what to tell the user about them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from daskclust.calls.call import Call
from daskclust.calls.measuring import group_numbers
from daskclust.errors import listing
from daskclust.maths.batches import Design


@dataclass(frozen=True)
class GivenBatches:
    numbers: np.ndarray  # of the call's rows
    names: pd.Index
    design: Design

    @classmethod
    def of(cls, call: Call, key: Any, strength: float | None) -> GivenBatches:
        """Numbered by appearance, so that the order of a column's categories has no say."""
        numbers = pd.factorize(group_numbers(call, key, "batch"))[0].astype(np.int16)
        firsts = pd.Series(numbers).drop_duplicates().index
        rows = np.array([call.rows[at] for at in firsts])
        keys = list(call.keys.each(key).values())
        values = [pd.Series(call.keys.values(own).array[rows]).astype(str) for own in keys]
        names = pd.Index([" + ".join(map(str, own)) for own in zip(*values)])
        levels = [pd.factorize(own, sort=True, use_na_sentinel=False)[0] for own in values]
        return cls(numbers, names, Design(np.column_stack(levels), strength or 1.0))

    def note_those_left_alone(self, call: Call, kept: np.ndarray, compared: np.ndarray) -> int:
        """And return their number. `kept` are the batches of the cells that were clustered."""
        is_present = np.bincount(kept, minlength=len(self.names)) > 0
        alone = self.names[is_present & ~compared]
        if len(alone) == is_present.sum():
            call.reporter.note(
                "The batches share no types by which to tell their effect from a difference "
                "between types, so they are left as they are."
            )
        elif len(alone):
            call.reporter.note(
                f"These batches share too few types with the others to be compared with them: "
                f"{listing(alone)}."
            )
        return len(alone)
