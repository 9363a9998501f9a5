"""A local path or an fsspec URL, safe to print and to send to a worker.

A local path goes to the operating system as it is. No library gets it as a string to interpret,
since `::`, `*` and `[` are ordinary in the names of genotypes and samples.
"""

import errno
import functools
import glob
import io
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

from daskclust.engine.filesystems import REQUESTS_AT_ONCE, file_system
from daskclust.errors import InputError, redact

NEAR_BYTES = 2**17
RETRY_PAUSES = (0.2, 1.0, 3.0, 8.0)
_LASTING = (
    FileNotFoundError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    FileExistsError,
)
_URL = re.compile(r"((?:\w+::)*)([a-zA-Z][\w+.-]+)://")
_AZURE_CONTAINER = re.compile(r"^(abfss?|az)://[\w-]+@")


def concurrently[S, T](request: Callable[[S], T], items: Iterable[S]) -> list[T]:
    """Many small requests in the time of a few."""
    with ThreadPoolExecutor(REQUESTS_AT_ONCE, "daskclust-requests") as pool:
        return list(pool.map(lambda item: retrying(lambda: request(item)), items))


@dataclass(frozen=True)
class Location:
    url: str

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Location:
        text = os.fspath(given).removeprefix("file://")
        if not (scheme := _URL.match(text)):
            return cls(os.path.abspath(os.path.expanduser(text)))
        checked = _AZURE_CONTAINER.sub(r"\1://", text)
        if redact(checked) != checked:
            raise InputError(
                f"{redact(text)} holds a login or a query, which would reach logs and workers. "
                "Give the plain URL, and set the credentials in each process's environment."
            )
        try:
            fsspec.get_filesystem_class(scheme[2])
        except (ImportError, ValueError) as error:
            raise InputError(f"Cannot open {text}: {error}.") from None
        return cls(text.rstrip("/"))

    @classmethod
    def writable(cls, given: str | os.PathLike[str]) -> Location:
        location = cls.of(given)
        if not location.is_local and glob.has_magic(location.path):
            raise InputError(f"{location} would be taken as a pattern. Leave out *, ? and [.")
        return location

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Location:
        if self.is_local:
            return Location(os.path.join(self.url, *name.split("/")))
        return Location(f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return not _URL.match(self.url)

    @property
    def fs(self) -> Any:
        scheme = _URL.match(self.url)
        assert scheme, "a local path is never given to fsspec"
        host = scheme[0] + self.url[scheme.end() :].partition("/")[0]
        if scheme[1]:  # a chain, such as simplecache::s3://
            return fsspec.url_to_fs(host)[0]
        return file_system(scheme[2], host)

    @property
    def path(self) -> str:
        if not (scheme := _URL.match(self.url)):
            return self.url
        return str(
            fsspec.get_filesystem_class(scheme[2])._strip_protocol(self.url[scheme.end(1) :])
        )

    @property
    def name(self) -> str:
        return os.path.basename(self.url) if self.is_local else self.url.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(os.path.dirname(self.url) if self.is_local else self.url.rpartition("/")[0])

    def exists(self) -> bool:
        if self.is_local:
            return os.path.exists(self.url)
        try:
            self.fs.info(self.path)  # fsspec's own `exists` takes any error for a no
        except FileNotFoundError:
            return False
        return True

    def is_folder(self) -> bool:
        if self.is_local:
            return os.path.isdir(self.url)
        if self.is_on_the_web:  # where every page is a listing of its links
            return not os.path.splitext(self.name)[1] or self.name.endswith(".zarr")
        return bool(self.fs.isdir(self.path))

    @property
    def is_on_the_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def children(self) -> list[str]:
        if self.is_local:
            return sorted(os.listdir(self.url))
        paths = self.fs.ls(self.path + "/" * self.is_on_the_web, detail=False)
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths})

    def matches(self) -> list[Location]:
        """Itself if it exists, and otherwise whatever it matches as a pattern."""
        if self.exists():
            return [self]
        if not self.is_local:
            paths = sorted(self.fs.glob(self.path)) if glob.has_magic(self.path) else []
            return [Location(self.fs.unstrip_protocol(path)) for path in paths]
        folder = self.parent  # one that exists is meant literally, whatever is in its name
        while not folder.exists():
            folder = folder.parent
        pattern = glob.escape(folder.url) + self.url[len(folder.url) :]
        return [Location(path) for path in sorted(glob.glob(pattern))]

    def holds(self, other: Location) -> bool:
        """Whether `other` is this location or lies inside it, links resolved."""
        if self.is_local and other.is_local:
            return Path(other.url).resolve().is_relative_to(Path(self.url).resolve())
        return f"{other.url}/".startswith(f"{self.url}/")

    def stamp(self) -> str:
        """A text that changes when this one file does."""
        if not self.is_local:
            return _remote_stamp(self.fs.info(self.path))
        stat = os.stat(self.url)
        return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ino}"

    def stamps(self) -> dict[str, str]:
        """The stamp of each file under this folder, by relative name, from one listing."""
        if not self.is_local:
            files = self.fs.find(self.path, detail=True)
            start = len(self.path) + 1
            return {path[start:]: _remote_stamp(files[path]) for path in sorted(files)}
        stamps = {}
        for top, _, names in os.walk(self.url, followlinks=True):
            prefix = top[len(self.url) + 1 :].replace(os.sep, "/")
            for name in names:
                with suppress(FileNotFoundError):
                    stamp = Location(os.path.join(top, name)).stamp()
                    stamps[f"{prefix}/{name}" if prefix else name] = stamp
        return dict(sorted(stamps.items()))

    def open(self, **remote_options: Any) -> Any:
        """For reading bytes."""
        if self.is_local:
            return open(self.url, "rb")
        return self.fs.open(self.path, "rb", **remote_options)

    @contextmanager
    def unpacked(self, text: bool = False) -> Iterator[Any]:
        """As `open`, decompressed if the name says so; `text` is UTF-8."""
        with ExitStack() as stack:
            file = stack.enter_context(self.open())
            if packing := fsspec.utils.infer_compression(self.name):
                file = stack.enter_context(fsspec.compression.compr[packing](file, mode="rb"))
            yield io.TextIOWrapper(file, "utf-8-sig") if text else file

    def read(self) -> bytes:
        return Path(self.url).read_bytes() if self.is_local else self.fs.cat_file(self.path)

    def read_ranges(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """Ranges in rising order."""
        found = []
        if self.is_local:
            with open(self.url, "rb") as file:
                for start, stop in zip(starts, stops):
                    file.seek(start)
                    found.append(file.read(stop - start))
            return found
        # A request costs more than the bytes between two near ranges do.
        firsts = [n for n in range(len(starts)) if n == 0 or starts[n] - stops[n - 1] > NEAR_BYTES]
        groups = list(zip(firsts, [*firsts[1:], len(starts)]))
        chunks = concurrently(
            lambda group: self.fs.cat_file(
                self.path, start=starts[group[0]], end=stops[group[1] - 1]
            ),
            groups,
        )
        for (low, high), chunk in zip(groups, chunks):
            found += [
                chunk[starts[n] - starts[low] : stops[n] - starts[low]] for n in range(low, high)
            ]
        return found

    def write(self, pieces: Iterable[Any]) -> None:
        """Write a whole object: a reader sees all of it or none."""
        if not self.is_local:
            if not self.fs.async_impl:  # such as SFTP, which has real folders
                self.fs.makedirs(self.parent.path, exist_ok=True)
            self.fs.pipe_file(self.path, b"".join(pieces))
            return
        os.makedirs(self.parent.url, exist_ok=True)
        partial = (self.parent / f"{uuid.uuid4().hex}.partial").url
        try:
            with open(partial, "wb") as file:
                file.writelines(pieces)
            os.replace(partial, self.url)
        finally:
            with suppress(FileNotFoundError):
                os.remove(partial)

    def copy_to(self, target: Location) -> None:
        """A small object, within one remote store."""
        if "s3" in self.fs.protocol:  # fsspec would first ask for its size
            bucket, key = self.fs.split_path(target.path)[:2]
            self.fs.call_s3("copy_object", Bucket=bucket, Key=key, CopySource=self.path)
        elif self.fs.async_impl:
            self.fs.cp_file(self.path, target.path)
        else:
            target.write([self.read()])

    def for_each[S, T](self, request: Callable[[S], T], items: Sequence[S]) -> list[T]:
        """Requests to this place: at once if it is far away, and else one after another."""
        if self.is_local or len(items) < 2:
            return [retrying(functools.partial(request, item)) for item in items]
        return concurrently(request, items)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if not self.is_local:
                self.fs.rm(self.path, recursive=True)
            elif os.path.isdir(self.url) and not os.path.islink(self.url):
                shutil.rmtree(self.url)
            else:
                os.remove(self.url)


def _remote_stamp(info: dict[str, Any]) -> str:
    keys = "ETag", "etag", "mtime", "Last-Modified", "created"
    return f"{info.get('size')} {next((info[key] for key in keys if key in info), '')}"


def lacks_credentials(error: BaseException) -> bool:
    return type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError")


def is_passing(error: BaseException) -> bool:
    """Whether a storage error may be gone at the next try."""
    if isinstance(error, OSError):
        lasting = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG
        return error.errno not in lasting and not isinstance(error, _LASTING)
    from_network = type(error).__module__.startswith(("botocore", "aiobotocore", "aiohttp"))
    refused = getattr(error, "status", None) in (401, 403)
    return from_network and not refused and not lacks_credentials(error)


def retrying[T](action: Callable[[], T]) -> T:
    """An error that has had its tries is marked, so that callers above do not try again."""
    for pause in (*RETRY_PAUSES, None):
        try:
            return action()
        except Exception as error:
            if pause is None or not is_passing(error) or hasattr(error, "was_retried"):
                error.was_retried = True  # type: ignore[attr-defined]
                raise
        time.sleep(pause)
    raise AssertionError("unreachable")
