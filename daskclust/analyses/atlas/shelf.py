"""The embeddings of the branches that were fitted again. An atlas may have thousands, so they
stay in the work store, and a process holds only some at a time."""

import random
import threading
from dataclasses import dataclass, field

from daskclust.engine.workstore import Stored
from daskclust.maths.embedding import Embedding

Path = tuple[int, ...]

HELD_BYTES = 250_000_000


def _bytes_of(branch: dict[Path, Embedding]) -> int:
    return sum(embedding.nbytes for embedding in branch.values())


@dataclass(frozen=True)
class Shelf:
    branches: dict[Path, Stored]  # by the path of each one's top
    _held: dict[Path, dict[Path, Embedding]] = field(default_factory=dict, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, compare=False)

    def __reduce__(self) -> tuple[object, ...]:
        return Shelf, (self.branches,)

    def embedding(self, path: Path) -> Embedding:
        top = next(path[:depth] for depth in range(len(path) + 1) if path[:depth] in self.branches)
        with self._lock:
            if top not in self._held:
                branch = self.branches[top].load()
                self._make_room(_bytes_of(branch))
                self._held[top] = branch
            return self._held[top][path]

    def _make_room(self, needed: int) -> None:
        """Each block visits the branches in one order, so to drop the oldest would be worst."""
        while self._held and needed + sum(map(_bytes_of, self._held.values())) > HELD_BYTES:
            del self._held[random.choice(list(self._held))]
