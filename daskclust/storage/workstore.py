"""Where a run keeps what it has finished, so that tasks can be retried and runs resumed."""

import dataclasses
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from daskclust.storage.location import Location, retrying

T = TypeVar("T")
LIVE = "live"  # removed first, so that another run can tell that the rest may be going too
_ARRAY_MAKERS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("scipy.sparse._csr", "csr_matrix"),
}


class _DataUnpickler(pickle.Unpickler):
    """Loads arrays and our own records only: others may be able to write to the store."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _ARRAY_MAKERS:
            return super().find_class(module, name)
        if module.startswith("daskclust."):
            found = getattr(sys.modules.get(module), name, None)
            if isinstance(found, type) and dataclasses.is_dataclass(found):
                return found
        raise pickle.UnpicklingError(f"{module}.{name} does not belong in a work store")


@dataclass(frozen=True)
class WorkStore:
    root: Location

    def save(self, key: str, value: object) -> None:
        (self.root / key).write([pickle.dumps(value, protocol=5)])

    def load(self, key: str) -> Any:
        return _DataUnpickler(io.BytesIO((self.root / key).read())).load()

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        """The value saved under `key`, computed and saved first if there is none."""
        with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
            return retrying(lambda: self.load(key))
        value = compute()
        retrying(lambda: self.save(key, value))
        return value

    def remove(self, empty_parent_too: bool = False) -> None:
        with suppress(OSError):  # a task that was given up on may still be writing
            (self.root / LIVE).remove()
            self.root.remove()
            if empty_parent_too and self.root.is_local:
                os.rmdir(self.root.parent.url)


def digest(*values: object) -> str:
    """A short name for these values; arrays count by their content."""
    hasher = hashlib.sha256()
    for value in values:
        plain = isinstance(value, np.ndarray) and value.dtype != object
        if isinstance(value, np.ndarray):
            value = np.ascontiguousarray(value) if plain else value.tolist()
        hasher.update(value.data if plain else repr(value).encode())  # type: ignore[attr-defined]
        hasher.update(b"\0")
    return hasher.hexdigest()[:20]
