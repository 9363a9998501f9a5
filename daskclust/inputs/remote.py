"""Reading over a network in few requests: a Zarr store whose listing and metadata are known."""

import asyncio
import io
import json
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from daskclust.engine.filesystems import REQUESTS_AT_ONCE
from daskclust.engine.location import Location, concurrently
from daskclust.errors import InputError

METADATA = (".zarray", ".zattrs", ".zgroup", "zarr.json")
RECENT_BYTES = 2**26
HDF5_BLOCK = 2**20

_recent: OrderedDict[Hashable, Future[bytes]] = OrderedDict()
_lock = threading.Lock()
_requests = ThreadPoolExecutor(REQUESTS_AT_ONCE, "daskclust-requests")


def fetch_once(key: Hashable, fetch: Callable[[], bytes]) -> bytes:
    """Neighbouring tasks share the chunk at their border, so the latest objects are kept."""
    with _lock:
        is_new = key not in _recent
        future = _recent.setdefault(key, Future())
        _recent.move_to_end(key)
    if is_new:
        try:
            future.set_result(fetch())
        except BaseException as error:
            with _lock:
                _recent.pop(key, None)
            future.set_exception(error)
        with _lock:
            sizes = {k: len(f.result()) for k, f in _recent.items() if f.done()}
            while len(sizes) > 1 and sum(sizes.values()) > RECENT_BYTES:
                del _recent[oldest := next(iter(sizes))], sizes[oldest]
    return future.result()


def _optional(location: Location) -> bytes | None:
    try:
        return location.read()
    except FileNotFoundError:
        return None


def fetch_metadata(store: Location, files: dict[str, str] | None) -> dict[str, bytes] | None:
    """All of a store's metadata at once. Without a listing, only consolidating can tell it."""
    if files is not None:
        keys = [key for key in files if key.endswith(METADATA)]
        return dict(zip(keys, concurrently(lambda key: (store / key).read(), keys)))
    second, third = concurrently(_optional, [store / ".zmetadata", store / "zarr.json"])
    if second:
        found = json.loads(second)["metadata"]
    elif third and (members := json.loads(third).get("consolidated_metadata")):
        found = {f"{path}/zarr.json": about for path, about in members["metadata"].items()}
        found["zarr.json"] = json.loads(third)
    else:
        return None
    for about in found.values():  # Zarr would take each inner group to be empty
        about.pop("consolidated_metadata", None)
    return {key: json.dumps(about).encode() for key, about in found.items()}


class RemoteStore(Store):
    """Read-only. With `metadata`, opening groups and arrays takes no request."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, location: Location, metadata: dict[str, bytes] | None, stamp: str) -> None:
        super().__init__(read_only=True)
        self._location, self._metadata, self._stamp = location, metadata, stamp

    def __eq__(self, other: object) -> bool:
        return self is other

    def _read(self, key: str, part: Any) -> bytes | None:
        file = self._location / key
        if key.endswith((*METADATA, ".zmetadata")):
            return _optional(file) if self._metadata is None else self._metadata.get(key)
        if isinstance(part, RangeByteRequest):
            bounds = part.start, part.end
        elif part is not None:
            bounds = (part.offset if isinstance(part, OffsetByteRequest) else -part.suffix), None
        else:
            bounds = None, None
        try:
            return fetch_once(
                (file, self._stamp, bounds),
                lambda: file.fs.cat_file(file.path, start=bounds[0], end=bounds[1]),
            )
        except FileNotFoundError:
            if file.is_on_the_web and {"data", "indices"} & set(key.split("/")):
                raise InputError(f"{self._location} lacks the chunk {key}.") from None
            return None

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        loop = asyncio.get_running_loop()
        content = await loop.run_in_executor(_requests, self._read, key, byte_range)
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(self, prototype: Any, key_ranges: Any) -> list[Any]:
        return list(await asyncio.gather(*(self.get(k, prototype, r) for k, r in key_ranges)))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._read, key, None) is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        start = f"{prefix.strip('/')}/".lstrip("/")
        keys = (key for key in self._metadata or () if key.startswith(start))
        for name in sorted({key[len(start) :].partition("/")[0] for key in keys}):
            yield name

    def _unsupported(self, *_: Any) -> Any:
        raise NotImplementedError

    set = delete = list = list_prefix = _unsupported


class RemoteFile(io.RawIOBase):
    """A file for h5py, read in blocks that all who open it in this process share."""

    def __init__(self, location: Location, stamp: str) -> None:
        self._location, self._stamp, self._at = location, stamp, 0
        self._size, self._block = int(stamp.split()[0].replace("None", "0")), HDF5_BLOCK
        if self._size <= 16 * HDF5_BLOCK or not serves_ranges(location, stamp):
            self._size = self._block = len(fetch_once((location, stamp), location.read))

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def _fetch(self, start: int) -> bytes:
        file, stop = self._location, min(start + self._block, self._size)
        if self._block == self._size:
            return fetch_once((file, self._stamp), file.read)
        return fetch_once((file, self._stamp, start), lambda: file.read_ranges([start], [stop])[0])

    def readinto(self, buffer: Any) -> int:
        target, first = memoryview(buffer).cast("B"), self._at
        stop = min(first + len(target), self._size)
        starts = range(first // self._block * self._block, stop, self._block)
        each: Any = concurrently if len(starts) > 1 else map
        for start, block in zip(starts, each(self._fetch, starts)):
            part = memoryview(block)[self._at - start : stop - start]
            target[self._at - first : self._at - first + len(part)] = part
            self._at += len(part)
        return self._at - first


def serves_ranges(location: Location, stamp: str) -> bool:
    """A plain web server answers a request for one byte with the whole file."""

    def one_byte() -> bytes:
        with location.open(block_size=1, cache_type="none") as file:
            try:
                file.seek(1)
                return bytes(file.read(1))
            except ValueError:
                return b""

    return not location.is_on_the_web or bool(fetch_once((location, stamp, "ranges"), one_byte))
