"""The names of the cells of all inputs, read a range at a time."""

import os
from collections import Counter
from dataclasses import dataclass

import numpy as np

from daskclust.storage.ranges import overlaps, ranges
from daskclust.storage.tables import TABLE_ROWS, Table


@dataclass(frozen=True)
class CellNames:
    """Names across inputs. Several inputs repeat barcodes, so each adds its own name."""

    tables: tuple[Table, ...]
    sizes: list[int]
    sources: list[str]

    def __len__(self) -> int:
        return sum(self.sizes)

    def sample(self) -> list[str]:
        """A few names from all over, by which to notice that a file has changed."""
        starts = np.unique(np.linspace(0, len(self) - 1, 5, dtype=int))
        return [name for start in starts for name in self.read(start, min(start + 200, len(self)))]

    def read(self, start: int, stop: int) -> np.ndarray:
        chunks = [np.empty(0, object)]
        for index, low, high in overlaps(self.sizes, start, stop):
            names = self.tables[index].names(low, high)
            chunks.append(names + f"-{self.sources[index]}" if len(self.tables) > 1 else names)
        return np.concatenate(chunks)


def source_names(paths: list[str]) -> list[str]:
    """Short, distinct names: the parts of the paths that tell them apart."""
    parts = [path.split("/") for path in paths]
    shared_start = len(os.path.commonprefix([p[:-1] for p in parts]))
    parts = [p[shared_start:] for p in parts]
    shared_end = len(os.path.commonprefix([p[:0:-1] for p in parts]))
    names = ["/".join(p[: len(p) - shared_end]) for p in parts]
    if not shared_end:
        names = [os.path.splitext(name.removesuffix(".gz"))[0] for name in names]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}-{i}" for i, name in enumerate(names)]


@dataclass(frozen=True)
class SubsetNames:
    names: CellNames
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self.rows[start:stop]
        spans = ranges(int(rows[0]), int(rows[-1]) + 1, TABLE_ROWS)
        return np.concatenate(
            [self.names.read(a, b)[rows[(rows >= a) & (rows < b)] - a] for a, b in spans]
        )


@dataclass(frozen=True)
class NumberedNames:
    cells: int

    def __len__(self) -> int:
        return self.cells

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.array([f"cell{number}" for number in range(start, stop)], object)
