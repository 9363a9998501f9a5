"""The embeddings of the branches that were fitted again. An atlas may have thousands, so they
stay in the work store, and a process holds only those that it used last."""

import threading
from dataclasses import dataclass, field

from daskclust.engine.workstore import Stored
from daskclust.maths.embedding import Embedding

Path = tuple[int, ...]

HELD_EMBEDDINGS = 600  # about 250 MB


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
            branch = self._held.pop(top, None) or self.branches[top].load()
            while self._held and len(branch) + sum(map(len, self._held.values())) > HELD_EMBEDDINGS:
                del self._held[next(iter(self._held))]
            self._held[top] = branch
        return branch[path]
