"""HDF5 files and Zarr stores, opened by location so that any process can do it."""

import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskclust.errors import InputError
from daskclust.storage.chunks import Chunks, Decoder, hdf5_decoder, zarr_decoder
from daskclust.storage.location import Location, is_passing

ZARR_MARKERS = ("zarr.json", ".zgroup")
# Zarr leaves out chunks of zeros, so only an absent chunk too large to be all zeros is a fault.
SURELY_NONZERO = {1: (8,), 2: (8, 64)}


@dataclass(frozen=True)
class Container:
    location: Location
    kind: str  # "hdf5", "zarr" or "zip"

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The root group. What fails while it is open is reported as a fault of this file."""
        with reading(self.location), ExitStack() as stack:
            yield self._hdf5(stack) if self.kind == "hdf5" else self._zarr(stack)

    def _hdf5(self, stack: ExitStack) -> Any:
        import h5py

        if self.location.is_local:
            return stack.enter_context(h5py.File(self.location.url, "r"))
        file = stack.enter_context(self.location.open(block_size=2**22, cache_type="blockcache"))
        return stack.enter_context(h5py.File(file, "r"))

    def _zarr(self, stack: ExitStack) -> Any:
        import zarr

        store, path = self.location.url, ""
        if self.kind == "zip":
            if not self.location.is_local:
                raise InputError(f"{self.location} is zipped: download it, or unzip it in place.")
            store = stack.enter_context(zarr.storage.ZipStore(store, mode="r"))
            path = self._zip_root()
        elif self.location.is_local:
            store = zarr.storage.LocalStore(store, read_only=True)
        # Consolidated metadata may be stale, or describe an element that Zarr cannot parse.
        return zarr.open_group(store, mode="r", path=path, use_consolidated=False)

    def _zip_names(self) -> list[str]:
        with zipfile.ZipFile(self.location.url) as archive:
            return archive.namelist()

    def _zip_root(self) -> str:
        markers = [name for name in self._zip_names() if name.split("/")[-1] in ZARR_MARKERS]
        return min((name.rpartition("/")[0] for name in markers), key=len, default="")

    def in_order(self, array: Any) -> Any:
        """A long array, to be sliced from low to high."""
        decode = self._decoder(array)
        return Chunks(array, decode) if decode else array

    def _decoder(self, array: Any) -> Decoder | None:
        if self.kind == "hdf5":
            return hdf5_decoder(array)
        return zarr_decoder(self.location, array) if self.kind == "zarr" else None

    def reads_in_parallel(self, array: Any) -> bool:
        """Whether threads can share the reading; h5py decompresses under one lock."""
        locked = self.kind == "hdf5" and array.compression and not self._decoder(array)
        return self.location.is_local and not locked

    def stamp(self, *arrays: Any) -> str:
        """A text that changes with the content of the arrays, which must be whole."""
        if self.kind == "hdf5":
            return str(self.location.stamps())
        stamps = []
        for array in arrays:
            if self.kind == "zip":
                prefix = f"{array.path}/"
                files = dict.fromkeys(name.removeprefix(prefix) for name in self._zip_names())
                stamps.append(str(self.location.stamps()))
            else:
                files = dict((self.location / array.path).stamps())
                stamps.append(str(files))
            self._require_chunks(array, files)
        return " ".join(stamps)

    def _require_chunks(self, array: Any, files: dict[str, Any]) -> None:
        chunks = array.shards or array.chunks
        grid = [math.ceil(size / max(chunk, 1)) for size, chunk in zip(array.shape, chunks)]
        for index in np.ndindex(*grid):
            key = array.metadata.encode_chunk_key(index)
            if key in files:
                continue
            extent = np.minimum(chunks, np.subtract(array.shape, np.multiply(index, chunks)))
            if (extent >= SURELY_NONZERO[array.ndim]).all():
                raise InputError(
                    f"{self.location} lacks the chunk {array.path}/{key}, which would read as "
                    "zeros. Copy the store again or, if that part of a matrix really is all zeros, "
                    "save it as CSR without stored zeros."
                )


@contextmanager
def reading(location: Location) -> Iterator[None]:
    """Turn a library's complaint about a file into a message that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        from_storage = getattr(error, "errno", None) is not None or not location.is_local
        if from_storage and is_passing(error) and "truncated" not in str(error):
            raise
        if isinstance(error, PermissionError | FileNotFoundError):
            advice = "Check that it is there, and that this process may read it."
        else:
            advice = "It may be truncated or damaged: copy it or save it again."
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"Cannot read {location} ({cause}). {advice}") from error


def is_group(node: Any) -> bool:
    return not hasattr(node, "dtype")


def child_names(group: Any) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # Zarr warns of stray files, such as .DS_Store
        return sorted(group.keys())


def as_text(values: Any) -> np.ndarray:
    """An object array of str, from any of the ways that files hold strings."""
    values = np.asarray(values)
    if values.dtype.kind in "SO":
        texts = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.tolist()]
        return np.array(texts, dtype=object)
    return values.astype(str if values.dtype.kind in "iufb" else object).astype(object)
