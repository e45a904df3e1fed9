"""Every file of a dataset or a run is read and written here."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import platformdirs
import pyarrow as pa
import pydantic
from filelock import FileLock, Timeout
from pyarrow import fs

from tdjepa_ray.errors import TdjepaError, UserError

Model = TypeVar("Model", bound=pydantic.BaseModel)

_LOCK = ".lock"
_PARTIAL = ".partial"
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_MACHINE_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EIO}


@dataclass(frozen=True)
class Location:
    """A file or folder, which need not exist yet."""

    filesystem: fs.FileSystem
    path: str

    @staticmethod
    def of(where: "Where") -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if not text.strip():
            raise UserError("A path is empty. Name a file or folder.")
        if "://" in text:
            raise UserError(f"{text} is a URI. Give a path on a local or mounted disk.")
        return Location(fs.LocalFileSystem(), Path(text).expanduser().resolve().as_posix())

    def __truediv__(self, name: str) -> "Location":
        return Location(self.filesystem, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.filesystem, posixpath.dirname(self.path))

    def exists(self) -> bool:
        return self._info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self._info().type == fs.FileType.Directory

    def size(self) -> int:
        return self._info().size or 0

    def children(self, recursive: bool = False) -> list["Location"]:
        """What lies in this folder, sorted; nothing if it does not exist."""
        with self._explaining("list"):
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        return [Location(self.filesystem, path) for path in sorted(info.path for info in found)]

    def open(self) -> pa.NativeFile:
        with self._explaining("read"):
            return self.filesystem.open_input_file(self.path)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_model(self, model: type[Model]) -> Model:
        """This JSON file's content, checked."""
        try:
            return model.model_validate_json(self.read().decode("utf-8-sig", errors="replace"))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
            raise UserError(f"{self} cannot be used: {cause}.") from None

    def write(self, content: bytes | memoryview) -> None:
        """Replace the file. A reader, or a crash, sees all of the old content or all of the new."""
        partial = self.parent / f".{self.name}{_PARTIAL}"
        try:
            partial._put(content, "wb")
            with self._explaining("write"):
                self.filesystem.move(partial.path, self.path)
                _sync_folder(self.parent.path)
        finally:
            partial.remove()

    def write_model(self, model: pydantic.BaseModel) -> None:
        self.write(model.model_dump_json(indent=1).encode() + b"\n")

    def append(self, content: bytes) -> None:
        """Add to the file's end. A crash may leave part of the addition."""
        self._put(content, "ab")

    def remove(self) -> None:
        """Delete this file, if it exists."""
        if self.exists():
            with self._explaining("delete"):
                self.filesystem.delete_file(self.path)

    def remove_if_empty(self) -> None:
        """Delete this folder, if it holds nothing but what our own interrupted writes left."""
        if self.is_folder() and all(child.name.endswith(_PARTIAL) for child in self.children()):
            with self._explaining("delete"):
                self.filesystem.delete_dir(self.path)

    @contextmanager
    def claim(self, markers: tuple[str, ...], kind: str) -> Iterator[None]:
        """Be this folder's only writer. It must be new, empty, or hold one of our `markers`."""
        if self.exists() and not self.is_folder():
            raise UserError(f"{self} is a file. Name a folder for the {kind}.")
        names = {child.name for child in self.children() if not child.name.endswith(_PARTIAL)}
        foreign = sorted(names - _LEFT_BY_FILE_BROWSERS - {_LOCK})
        if foreign and not names.intersection(markers):
            raise UserError(f"{self} is not a {kind} and already holds {foreign[0]}. Name a new or empty folder.")
        lock, is_new = FileLock((self / _LOCK).path, blocking=False), not self.exists()
        with self._explaining("write to"):
            self.filesystem.create_dir(self.path)
            try:
                lock.acquire()
            except Timeout:
                raise UserError(f"Another process is writing {self}. Wait for it, or name another folder.") from None
        try:
            yield
        finally:
            if is_new and [child.name for child in self.children()] == [_LOCK]:  # refused input leaves nothing behind
                (self / _LOCK).remove()
                self.remove_if_empty()
            lock.release()

    def _info(self) -> fs.FileInfo:
        with self._explaining("look at"):
            return self.filesystem.get_file_info(self.path)

    def _put(self, content: bytes | memoryview, mode: str) -> None:
        # pyarrow's streams cannot be forced to disk, and a marker must not get there before what it vouches for.
        with self._explaining("write"):
            self.filesystem.create_dir(self.parent.path)
            with Path(self.path).open(mode) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = TdjepaError if error.errno in _MACHINE_FAULTS else UserError
            raise kind(f"Cannot {verb} {self}: {os.strerror(error.errno) if error.errno else error}.") from None


Where = str | os.PathLike[str] | Location


def cache_folder() -> Location:
    """Where downloads and trained helpers wait for their next use."""
    return Location.of(os.environ.get("TDJEPA_CACHE") or platformdirs.user_cache_dir("tdjepa-ray"))


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
