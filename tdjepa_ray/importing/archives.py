"""NumPy archives, read without pickle and a piece at a time."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tdjepa_ray.errors import UserError

PIECE_LIMIT = 2**31  # bytes read at once: an episode's array is far smaller
_OUTSIDE = re.compile(r"^([/\\]|\w:[/\\])|(^|[/\\])\.\.([/\\]|$)")


@contextmanager
def open_archive(stream: IO[bytes], where: object) -> Iterator[zipfile.ZipFile]:
    """Whatever goes wrong in unpacking it is reported as a fault of the file `where`."""
    with _unpacking(where), zipfile.ZipFile(stream) as archive:
        for name in archive.namelist():
            if _OUTSIDE.search(name):
                raise UserError(f"In {where}, {name!r} would unpack outside its folder. Do not trust this archive.")
        yield archive


@contextmanager
def _unpacking(where: object) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OSError, RuntimeError) as error:
        raise UserError(f"{where} is corrupt or not an archive ({error}). Download or copy it again.") from None


def array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class ArrayReader:
    """Reads one array of an archive from its first row to its last."""

    def __init__(self, archive: zipfile.ZipFile, name: str, where: object, kinds: str = "biuf") -> None:
        if name not in array_names(archive):
            raise UserError(f"{where} has no array {name!r}, only: {', '.join(array_names(archive)) or 'none'}.")
        self._where, self._label = where, f"In {where}, {name}"
        self._stream = archive.open(f"{name}.npy")
        read_header = npy.read_array_header_1_0 if npy.read_magic(self._stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = read_header(self._stream)
        found = f"{self._label} is {self.dtype}{list(self.shape)}"
        if self.dtype.hasobject:
            raise UserError(f"{found}, which is pickled, and unpickling could run code. Save it as plain numbers.")
        if self.dtype.kind not in kinds:
            raise UserError(f"{found}. It must hold numbers, a row per step.")
        if math.prod(self.shape) * self.dtype.itemsize > archive.getinfo(f"{name}.npy").file_size:
            raise UserError(f"{found}, more than the file holds: it is corrupt. Download or copy it again.")
        # Rows of such an array are scattered through the file, so it is read whole.
        self._unread = self._bytes_as(self.shape[::-1]).T if by_column else None

    def read(self, rows: int | None = None) -> np.ndarray:
        if not self.shape:
            raise UserError(f"{self._label} is a single value. It must have a row per step.")
        rows = self.shape[0] if rows is None else rows
        if self._unread is None:
            return self._bytes_as((rows, *self.shape[1:]))
        piece, self._unread = self._unread[:rows], self._unread[rows:]
        return piece

    def _bytes_as(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * self.dtype.itemsize
        if size > PIECE_LIMIT:
            raise UserError(f"{self._label} needs {size / 2**30:.0f} GiB at once, over the limit of 2. Split it.")
        with _unpacking(self._where):
            values = np.frombuffer(self._stream.read(size), self.dtype).reshape(shape)
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def check_vectors(shapes: dict[str, tuple[int, ...]], vectors: tuple[str, ...], where: object) -> None:
    """All arrays have the same rows, two at least, and those named in `vectors` have one vector in each."""
    shapes = {name: shape or (0,) for name, shape in shapes.items()}
    first, (rows, *_) = next(iter(shapes.items()))
    for name, shape in shapes.items():
        if shape[0] != rows:
            raise UserError(f"In {where}, {name} has {shape[0]} rows, but {first} has {rows}. They must be equal.")
        if name in vectors and (len(shape) != 2 or not shape[1]):
            raise UserError(f"In {where}, {name} has the shape {list(shape)}. It must be [steps, size].")
    if rows < 2:
        raise UserError(f"{where} has no transition: an episode needs two rows at least. Remove it.")
