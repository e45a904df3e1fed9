"""A file or folder on a disk, or on any filesystem that pyarrow opens."""

import errno
import os
import posixpath
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pydantic
from filelock import FileLock, Timeout
from pyarrow import fs

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.storage import leases
from tdjepa_ray.storage.outages import Outage, repeatable
from tdjepa_ray.storage.uris import Uri, is_passing, remedy

Writer = Callable[[bytes | memoryview], None]

_LOCK = ".lock"
_PARTIAL = ".partial"
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}
_MACHINE_FAULTS = {errno.ENOSPC: Outage, errno.EDQUOT: Outage, errno.EIO: TdjepaError}
_JOB_COPY = "/runtime_resources/working_dir_files/"
_OBJECT_STORES = {"s3", "gcs", "abfs"}


@dataclass(frozen=True)
class Location:
    """A file or folder, which need not exist yet."""

    filesystem: fs.FileSystem
    path: str  # within the filesystem. `str` gives what `of` opens again.
    uri: Uri | None = None  # None on a local disk

    @staticmethod
    def of(where: Where) -> Location:
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if not text.strip():
            raise UserError("A path is empty. Name a file or folder.")
        if "://" not in text:
            return Location(fs.LocalFileSystem(), Path(text).expanduser().resolve().as_posix())
        uri = Uri.parse(text)
        filesystem, path = uri.open()
        return Location.of(path) if filesystem.type_name == "local" else Location(filesystem, path, uri)._reached()

    def __truediv__(self, name: str) -> Location:
        return Location(self.filesystem, posixpath.join(self.path, name), self.uri and self.uri / name)

    def __str__(self) -> str:
        return str(self.uri or self.path)

    @property
    def is_local(self) -> bool:
        return self.uri is None

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return Location(self.filesystem, posixpath.dirname(self.path), self.uri and self.uri.parent)

    def holds(self, file: Location) -> bool:
        return file.filesystem.equals(self.filesystem) and file.path.startswith(f"{self.path}/")

    def exists(self) -> bool:
        return self._info().type != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self._info().type == fs.FileType.Directory

    def size(self) -> int:
        return self._info().size or 0

    @repeatable
    def children(self, recursive: bool = False) -> list[Location]:
        """What lies in this folder, sorted; nothing if it does not exist."""
        with self._explaining("list"):
            found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=recursive))
        return [self / name for name in sorted(posixpath.relpath(f"/{each.path}", f"/{self.path}") for each in found)]

    def disk(self) -> tuple[int, int]:
        """The number of the local disk that would hold this, and the bytes that are free on it."""
        place = self
        while not place.exists():
            place = place.parent
        return Path(place.path).stat().st_dev, shutil.disk_usage(place.path).free

    def open(self) -> pa.NativeFile:
        with self._explaining("read"):
            stream = self.filesystem.open_input_file(self.path)
        return stream if self.is_local else pa.PythonFile(_RemoteFile(stream, self), "r")

    @repeatable
    def read(self) -> bytes:
        with self.open() as file, self._explaining("read"):
            return file.read()

    def read_model[Model: pydantic.BaseModel](self, model: type[Model]) -> Model:
        """This JSON file's content, checked."""
        try:
            return model.model_validate_json(self.read().decode("utf-8-sig", errors="replace"))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            cause = " ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
            raise UserError(f"{self} cannot be used: {cause}.") from None

    @repeatable
    def write(self, content: bytes | memoryview) -> None:
        """Replace the file. A reader, or a crash, sees all of the old content or all of the new."""
        if self._is_object:  # which appears only once it is whole
            self._put(content)
            return
        partial = self.parent / f".{self.name}{_PARTIAL}"
        try:
            partial._put(content)
            partial.move(self)
        finally:
            partial.remove()

    def write_model(self, model: pydantic.BaseModel) -> None:
        self.write(model.model_dump_json(indent=1).encode() + b"\n")

    @repeatable
    def append(self, content: bytes) -> None:
        """Add to the file's end. A crash may leave part of the addition."""
        size = self.size()
        try:
            with self.appending() as append:
                append(content)
        except Outage:
            if self.exists():
                os.truncate(self.path, size)
            raise

    def appending(self) -> AbstractContextManager[Writer]:
        """A function that adds to the file's end, for many additions in a row."""
        if not self.is_local:
            raise UserError(f"Cannot append to {self}. Name a path on a local or mounted disk.")
        return self._writing("ab")

    def move(self, target: Location) -> None:
        """Rename this file, within its filesystem."""
        leases.check(self)
        with target._explaining("write"):
            if not self._is_object:
                self.filesystem.create_dir(target.parent.path)
            self.filesystem.move(self.path, target.path)
            if self.is_local:
                _sync_folder(target.parent.path)

    @repeatable
    def remove(self) -> None:
        """Delete this file, if it exists."""
        leases.check(self)
        if self.exists():
            with self._explaining("delete"):
                self.filesystem.delete_file(self.path)

    @repeatable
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
        names = {child.name for child in self.children() if not child.name.endswith((_PARTIAL, leases.SUFFIX))}
        foreign = sorted(names - _LEFT_BY_FILE_BROWSERS - {_LOCK})
        if foreign and not names.intersection(markers):
            raise UserError(f"{self} is not a {kind} and already holds {foreign[0]}. Name a new or empty folder.")
        is_new = not self.exists()
        try:
            with self._locked(is_new) if self.is_local else leases.held(self):
                yield
        finally:
            if is_new and not self.is_local:
                with suppress(TdjepaError):  # which would hide why the work stopped
                    self.remove_if_empty()

    @contextmanager
    def _locked(self, is_new: bool) -> Iterator[None]:
        lock = FileLock((self / _LOCK).path, blocking=False)
        self._refuse_if_temporary()
        with self._explaining("write to"):
            self.filesystem.create_dir(self.path)
            try:
                lock.acquire()
            except Timeout:
                raise leases.busy(self) from None
        try:
            yield
        finally:
            if is_new and [child.name for child in self.children()] == [_LOCK]:  # refused input leaves nothing behind
                (self / _LOCK).remove()
                self.remove_if_empty()
            lock.release()

    def _refuse_if_temporary(self) -> None:
        if _JOB_COPY in self.path:
            raise UserError(f"{self} lies in a job's upload, which Ray deletes. Give a URI or an absolute path.")

    @property
    def _is_object(self) -> bool:
        return self.filesystem.type_name in _OBJECT_STORES

    def _reached(self) -> Location:
        """At this first contact, a store that does not answer was most likely misnamed."""
        try:
            found = self.exists()
        except TdjepaError as error:
            raise UserError(str(error)) from None
        if self._is_object and not found:
            bucket = self.path.partition("/")[0]
            with suppress(OSError):  # one may be allowed into a folder but not into its bucket
                if self.filesystem.get_file_info(bucket).type == fs.FileType.NotFound:
                    raise UserError(f"The bucket {bucket!r} of {self} does not exist. Check its name, or create it.")
        return self

    @repeatable
    def _info(self) -> fs.FileInfo:
        with self._explaining("look at"):
            return self.filesystem.get_file_info(self.path)

    def _put(self, content: bytes | memoryview) -> None:
        if self.is_local:
            with self._writing("wb") as write:
                write(content)
            return
        leases.check(self)
        if threading.current_thread() is not threading.main_thread():
            self._upload(content)
            return
        # Closing a stream commits it, so Ctrl-C would leave an empty object. Signals reach only the main thread.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._upload, content).result()

    def _upload(self, content: bytes | memoryview) -> None:
        with self._explaining("write"):
            if not self._is_object:
                self.filesystem.create_dir(self.parent.path)
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)

    @contextmanager
    def _writing(self, mode: str) -> Iterator[Writer]:
        """Only the file's own errors are explained, not those of the caller."""
        self._refuse_if_temporary()
        # pyarrow's streams cannot be forced to disk, and a marker must not get there before what it vouches for.
        with self._explaining("write"):
            self.filesystem.create_dir(self.parent.path)
            file = Path(self.path).open(mode)  # noqa: SIM115

        def write(content: bytes | memoryview) -> None:
            with self._explaining("write"):
                file.write(content)

        try:
            yield write
        finally:
            with self._explaining("write"), file:
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            number = errno.ENOENT if isinstance(error, FileNotFoundError) else getattr(error, "errno", None)
            kind = _MACHINE_FAULTS.get(number or 0, UserError)
            cause = f"{os.strerror(number) if number else error}."
            if not self.is_local and (not number or is_passing(error)):
                kind, cause = remedy(error)
            raise kind(f"Cannot {verb} {self}: {cause}") from None


class _RemoteFile:
    """Explains a failed read where it happens. A parser would take a store's outage for a corrupt file."""

    def __init__(self, stream: pa.NativeFile, file: Location) -> None:
        self._stream, self._file = stream, file
        self.seek, self.tell, self.close = stream.seek, stream.tell, stream.close

    @property
    def closed(self) -> bool:
        return self._stream.closed

    def read(self, size: int | None = None) -> bytes:
        with self._file._explaining("read"):
            return self._stream.read(size)


Where = str | os.PathLike[str] | Location


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
