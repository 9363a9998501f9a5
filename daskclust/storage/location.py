"""A local path or an fsspec URL, safe to print and to send to a worker."""

import errno
import glob
import os
import posixpath
import re
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec

from daskclust.errors import InputError, redact

T = TypeVar("T")
NEAR_BYTES = 2**17
RETRY_PAUSES = (0.2, 1.0, 3.0, 8.0)
_LASTING = (
    FileNotFoundError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    FileExistsError,
)
_AZURE_CONTAINER = re.compile(r"^(abfss?|az)://[\w-]+@")


@dataclass(frozen=True)
class Location:
    url: str

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> "Location":
        text = os.fspath(given).removeprefix("file://")
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
        checked = _AZURE_CONTAINER.sub(r"\1://", text)
        if redact(checked) != checked:
            raise InputError(
                f"{redact(text)} holds a login or a query, which would reach logs and workers. "
                "Give the plain URL, and set the credentials in each process's environment."
            )
        try:
            fsspec.get_filesystem_class(text.split("://")[0].split("::")[0])
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {text}: {error}.") from None
        return cls(text.rstrip("/"))

    @classmethod
    def writable(cls, given: str | os.PathLike[str]) -> "Location":
        location = cls.of(given)
        if not location.is_local and glob.has_magic(location.path):
            raise InputError(f"{location} would be taken as a pattern. Leave out *, ? and [.")
        return location

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file")
        # Other processes write here too, so a remembered listing would be wrong.
        return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]

    @property
    def path(self) -> str:
        return self.url if self.is_local else self.fs._strip_protocol(self.url)

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.url))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def children(self) -> list[str]:
        return sorted(
            posixpath.basename(p.rstrip("/")) for p in self.fs.ls(self.path, detail=False)
        )

    def matches(self) -> list["Location"]:
        """Itself if it exists, and otherwise whatever it matches as a pattern."""
        if self.exists():
            return [self]
        folder = self.parent  # one that exists is meant literally, whatever is in its name
        while self.is_local and not folder.exists():
            folder = folder.parent
        literal = len(folder.url) if self.is_local else 0
        pattern = glob.escape(self.path[:literal]) + self.path[literal:]
        paths = sorted(glob.glob(pattern) if self.is_local else self.fs.glob(pattern))
        return [Location(p if self.is_local else self.fs.unstrip_protocol(p)) for p in paths]

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this location or lies inside it, links resolved."""
        mine, theirs = (os.path.realpath(x.url) if x.is_local else x.url for x in (self, other))
        return f"{theirs}/".startswith(f"{mine.rstrip('/')}/")

    def stamps(self) -> dict[str, str]:
        """For each file here, by relative name, a text that changes when the file does."""
        if self.is_local:
            paths = [f"{top}/{name}" for top, _, names in os.walk(self.url) for name in names]
            stats = {path: os.stat(path) for path in paths or [self.url]}
            stamps = {path: f"{stat.st_size} {stat.st_mtime_ns}" for path, stat in stats.items()}
        else:
            files = self.fs.find(self.path, detail=True) or {self.path: self.fs.info(self.path)}
            stamps = {path: _remote_stamp(info) for path, info in files.items()}
        start = len(self.path) + 1
        return {path[start:]: stamp for path, stamp in sorted(stamps.items())}

    def open(self, mode: str = "rb", **options: Any) -> Any:
        return self.fs.open(self.path, mode, **options)

    def read(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    def read_ranges(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """Ranges in rising order."""
        if self.is_local:
            with open(self.url, "rb", buffering=0) as file:
                return [os.pread(file.fileno(), b - a, a) for a, b in zip(starts, stops)]
        # A request costs more than the bytes between two near ranges do.
        firsts = [n for n in range(len(starts)) if n == 0 or starts[n] - stops[n - 1] > NEAR_BYTES]
        groups = list(zip(firsts, [*firsts[1:], len(starts)]))
        requests = [starts[low] for low, _ in groups], [stops[high - 1] for _, high in groups]
        found = []
        for (low, high), chunk in zip(
            groups, self.fs.cat_ranges([self.path] * len(groups), *requests)
        ):
            if isinstance(chunk, BaseException):
                raise chunk
            found += [
                chunk[starts[n] - starts[low] : stops[n] - starts[low]] for n in range(low, high)
            ]
        return found

    def write(self, pieces: Iterable[Any]) -> None:
        """Write a whole object: a reader sees all of it or none."""
        if not self.is_local:
            self.fs.pipe_file(self.path, b"".join(pieces))
            return
        os.makedirs(self.parent.url, exist_ok=True)
        partial = f"{self.url}.{uuid.uuid4().hex}.partial"
        try:
            with open(partial, "wb") as file:
                file.writelines(pieces)
            os.replace(partial, self.url)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path, recursive=True)


def _remote_stamp(info: dict[str, Any]) -> str:
    version = next((info[key] for key in ("ETag", "etag", "mtime", "created") if key in info), "")
    return f"{info['size']} {version}"


def is_passing(error: BaseException) -> bool:
    """Whether a storage error may be gone at the next try."""
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
        return not full and not isinstance(error, _LASTING)
    return type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))


def retrying(action: Callable[[], T]) -> T:
    for pause in RETRY_PAUSES:
        try:
            return action()
        except Exception as error:
            if not is_passing(error):
                raise
        time.sleep(pause)
    return action()
