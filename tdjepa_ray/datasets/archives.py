"""NumPy archives, read without pickle and a piece at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tdjepa_ray.errors import UserError

PIECE_LIMIT = 2**31  # bytes read at once: an episode's array is far smaller


@contextmanager
def open_archive(stream: IO[bytes], where: object) -> Iterator[zipfile.ZipFile]:
    """Whatever goes wrong in unpacking it is reported as a fault of the file `where`."""
    try:
        with zipfile.ZipFile(stream) as archive:
            yield archive
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OSError, RuntimeError) as error:
        raise UserError(f"{where} is corrupt or not an archive ({error}). Download or copy it again.") from None


def array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class ArrayReader:
    """Reads one array of an archive from its first row to its last."""

    def __init__(self, archive: zipfile.ZipFile, name: str, where: object) -> None:
        if name not in array_names(archive):
            raise UserError(f"{where} has no array {name!r}, only: {', '.join(array_names(archive)) or 'none'}.")
        self._label = f"In {where}, {name}"
        self._stream = archive.open(f"{name}.npy")
        read_header = npy.read_array_header_1_0 if npy.read_magic(self._stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = read_header(self._stream)
        if self.dtype.kind not in "biuf" or not self.shape:
            raise UserError(f"{self._label} is {self.dtype}{list(self.shape)}. It must hold numbers, a row per step.")
        # Rows of such an array are scattered through the file, so it is read whole.
        self._unread = self._bytes_as(self.shape[::-1]).T if by_column else None

    def read(self, rows: int | None = None) -> np.ndarray:
        rows = self.shape[0] if rows is None else rows
        if self._unread is None:
            return self._bytes_as((rows, *self.shape[1:]))
        piece, self._unread = self._unread[:rows], self._unread[rows:]
        return piece

    def _bytes_as(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape) * self.dtype.itemsize
        if size > PIECE_LIMIT:
            raise UserError(f"{self._label} needs {size / 2**30:.0f} GiB at once, over the limit of 2. Split it.")
        values = np.frombuffer(self._stream.read(size), self.dtype).reshape(shape)
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def check_vectors(shapes: dict[str, tuple[int, ...]], vectors: tuple[str, ...], where: object) -> None:
    """All arrays have the same rows, two at least, and those named in `vectors` have one vector in each."""
    first, (rows, *_) = next(iter(shapes.items()))
    for name, shape in shapes.items():
        if shape[0] != rows:
            raise UserError(f"In {where}, {name} has {shape[0]} rows, but {first} has {rows}. They must be equal.")
        if name in vectors and (len(shape) != 2 or not shape[1]):
            raise UserError(f"In {where}, {name} has the shape {list(shape)}. It must be [steps, size].")
    if rows < 2:
        raise UserError(f"{where} has no transition: an episode needs two rows at least. Remove it.")
