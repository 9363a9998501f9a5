"""Publishing an output: all of it or nothing, and never over anything that is not ours."""

import os
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

from daskclust.errors import InputError, RunError
from daskclust.storage.container import Container
from daskclust.storage.location import Location, retrying
from daskclust.storage.workstore import LIVE, WorkStore

# A root attribute, which anndata drops: a file that the user saved again is no longer ours.
OUR_ATTRIBUTE = "daskclust-output"
OUR_MEMBER = "daskclust_format.npy"
OUR_PAGE = b'<!doctype html>\n<meta name="generator" content="daskclust">'
OUR_TABLES = (b"gene,total_counts,heterogeneity", b"cluster,gene,auroc,log2_fold_change")
_ZARR_MARKERS = (".zattrs", ".zgroup", ".zmetadata")
_UNFINISHED = ".daskclust-unfinished"


def container_at(location: Location) -> Container:
    return Container(location, "zarr" if location.name.endswith(".zarr") else "hdf5")


@dataclass(frozen=True)
class Output:
    location: Location
    overwrite: bool
    kind: str  # of AnnData, so that a result never replaces converted counts

    @classmethod
    def of(
        cls,
        path: str | os.PathLike[str],
        endings: tuple[str, ...],
        overwrite: bool,
        kind: str = "result",
    ) -> "Output":
        location = Location.writable(path)
        if not location.name.endswith(endings):
            raise InputError(f"The output {location} must end in {' or '.join(endings)}.")
        if location.is_local:  # replace what a link points to, not the link
            target = Location(os.path.realpath(location.url))
            location = target if target.name.endswith(endings) else location
        return cls(location, overwrite, kind)

    @property
    def work_folder(self) -> Location:
        return Location(f"{self.location}.work")

    def check(self, inputs: Sequence[Location] = ()) -> None:
        for given in inputs:
            inside = given.holds(self.location) and given.is_folder()
            if self.location.holds(given) or inside:
                raise InputError(
                    f"The output {self.location} would overwrite or alter the input {given}. "
                    "Choose another path."
                )
        if self._is_vacant():
            return
        if not self._is_ours():
            raise InputError(
                f"{self.location} exists and was not written by daskclust, or is another kind of "
                "output, so it is never replaced. Remove it yourself, or choose another path."
            )
        if not self.overwrite:
            raise InputError(
                f"{self.location} exists. Replace it with --overwrite (overwrite=True)."
            )

    def _is_vacant(self) -> bool:
        if not self.location.exists():
            return True
        if not self.location.is_folder():
            return False
        children = self.location.children()
        unfinished = _UNFINISHED in children and ".zgroup" not in children
        return self.location.name.endswith(".zarr") and (not children or unfinished)

    def _is_ours(self) -> bool:
        with suppress(InputError, IsADirectoryError, zipfile.BadZipFile):
            if self.location.name.endswith((".zarr", ".h5ad")):
                with container_at(self.location).open() as root:
                    return bool(root.attrs.get(OUR_ATTRIBUTE) == self.kind)
            with self.location.open() as file:
                if self.location.name.endswith(".npz"):
                    return OUR_MEMBER in zipfile.ZipFile(file).namelist()
                return bool(file.read(200).startswith((OUR_PAGE, *OUR_TABLES)))
        return False

    @contextmanager
    def file(self) -> Iterator[str]:
        """A local path to write; it becomes the output if the block ends without an error."""
        folder = self.location.parent.url if self.location.is_local else None
        if folder:
            os.makedirs(folder, exist_ok=True)
        with TemporaryDirectory(".partial", ".daskclust-", folder) as scratch:
            path = os.path.join(scratch, "unfinished")
            yield path
            self.check()
            if folder:
                os.replace(path, self.location.url)
            else:
                retrying(partial(self.location.fs.put_file, path, self.location.path))

    def folder(self, run_name: str, write: Callable[[Location], None]) -> None:
        """Have `write` fill a draft Zarr store beside the output, then put that in its place."""
        store, token = WorkStore(self.work_folder / run_name), uuid.uuid4().hex
        draft, live = store.root / f"draft-{token}", store.root / LIVE / token
        retrying(lambda: live.write([b""]))
        try:
            write(draft)
            (self._rename if self.location.is_local else self._copy)(draft, live)
        finally:
            with suppress(OSError):
                live.remove()
                draft.remove()
            if self.location.is_local:
                for empty in live.parent, store.root, self.work_folder:
                    with suppress(OSError):
                        os.rmdir(empty.url)

    def _require_whole(self, live: Location) -> None:
        if not retrying(live.exists):
            raise RunError(f"Another run of the same command finished {self.location} first.")

    def _rename(self, draft: Location, live: Location) -> None:
        new, old = (f"{self.work_folder}/{age}-{live.name}" for age in ("new", "old"))
        try:
            with suppress(FileNotFoundError):
                os.rename(draft.url, new)
            self._require_whole(live)
            self.check()
            with suppress(FileNotFoundError):
                os.rename(self.location.url, old)
            os.rename(new, self.location.url)
        finally:
            if os.path.exists(old) and not self.location.exists():
                os.rename(old, self.location.url)
            for leftover in new, old:
                shutil.rmtree(leftover, ignore_errors=True)

    def _copy(self, draft: Location, live: Location) -> None:
        """Object stores cannot rename: withdraw the markers, copy, verify, and restore them."""
        stamps = retrying(draft.stamps)
        self._require_whole(live)
        retrying(self.check)
        for _ in range(3):
            if retrying(partial(self._copy_once, draft, stamps)):
                return
        raise RunError(
            f"Another run keeps writing to {self.location}. Run again once it has ended."
        )

    def _copy_once(self, draft: Location, stamps: dict[str, str]) -> bool:
        target, fs = self.location, self.location.fs

        def paths(base: Location, names: Sequence[str]) -> list[str]:
            return [f"{base.path}/{name}" for name in names]

        body = [name for name in stamps if name not in _ZARR_MARKERS]
        (target / _UNFINISHED).write([b""])
        for marker in reversed(_ZARR_MARKERS):
            (target / marker).remove()
        if stale := sorted(target.stamps().keys() - {_UNFINISHED, *body}):
            fs.rm(paths(target, stale))
        fs.copy(paths(draft, body), paths(target, body))
        if not _holds_copies(target, stamps, body):
            return False
        for marker in _ZARR_MARKERS:
            fs.cp_file(f"{draft.path}/{marker}", f"{target.path}/{marker}")
        (target / _UNFINISHED).remove()
        return _holds_copies(target, stamps, list(stamps))


def _holds_copies(target: Location, stamps: dict[str, str], names: list[str]) -> bool:
    """Whether no other run has replaced these objects, as far as the store's tags can tell."""
    found = target.stamps()
    same = [found.get(name) == stamps[name] for name in names]
    # Some stores give every copy a new tag; then none is the same.
    return all(name in found for name in names) and (all(same) or not any(same))
