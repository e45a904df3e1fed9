"""Logs that are typed tables: in Parquet files, or in memory."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.log import PIECE_BYTES, Part, Parts, Piece
from tdjepa_ray.storage import Location

_IMAGE_ROWS = 256  # read at once where cells are bytes, which may unpack to far more


@contextmanager
def blaming(where: object, form: str = "Parquet") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{where} is corrupt or not {form} ({cause}). Download or copy it again.") from None


@contextmanager
def open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    with file.open() as stream, blaming(file):
        yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True)


def parquet_parts(files: Sequence[Location], root: Location) -> Parts:
    for file in files:
        with open_parquet(file) as parquet:
            stored = column_names(parquet.schema_arrow, file)
            # Spark, DuckDB and pyarrow move the columns that they partition by into the names of folders.
            folders = file.path.removeprefix(root.path).split("/")[:-1]
            constants = {
                k: v for k, equals, v in (each.partition("=") for each in folders) if equals and k not in stored
            }
            yield Part(str(file), [*stored, *constants], partial(_parquet_pieces, parquet, constants, file))


def _parquet_pieces(
    parquet: pq.ParquetFile, constants: dict[str, str], file: Location, names: Sequence[str]
) -> Iterator[Piece]:
    fields = [
        each.name for each in parquet.schema_arrow if any(f"{name}/".startswith(f"{each.name}/") for name in names)
    ]
    with blaming(file):
        batches = parquet.iter_batches(_rows_at_once(parquet), columns=fields, use_threads=False)
        for columns, numbers in _numbered(batches):
            yield columns | {name: pa.repeat(value, len(numbers)) for name, value in constants.items()}, numbers


def _rows_at_once(parquet: pq.ParquetFile) -> int:
    if not parquet.metadata.num_rows:
        return 1
    group = parquet.metadata.row_group(0)
    values = sum(group.column(k).num_values for k in range(group.num_columns))
    rows = PIECE_BYTES * group.num_rows // max(8 * values, group.total_byte_size, 1) + 1
    return min(rows, _IMAGE_ROWS) if any("binary" in str(each.type) for each in parquet.schema_arrow) else rows


def table_part(table: pa.Table, where: str) -> Part:
    at_once = min(PIECE_BYTES * len(table) // max(table.nbytes, 1) + 1, PIECE_BYTES // 8)
    return Part(where, column_names(table.schema, where), lambda _: _numbered(iter(table.to_batches(at_once))))


def _numbered(batches: Iterator[pa.RecordBatch]) -> Iterator[Piece]:
    start = 0
    for batch in batches:
        yield plain_columns(batch), np.arange(start, start := start + len(batch))


def column_names(schema: pa.Schema, where: object) -> list[str]:
    check_distinct(schema.names, where)
    return [name for each in schema for name in _plain(each, pa.nulls(0, each.type), each.name)]


def check_distinct(names: Sequence[str], where: object) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise UserError(f"{where} has two columns named {name}. Rename or remove one.")
        seen.add(name)


def plain_columns(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    fields = zip(batch.schema, batch.columns, strict=True)
    return {name: column for each, array in fields for name, column in _plain(each, array, each.name).items()}


def _plain(field: pa.Field, array: pa.Array, name: str) -> dict[str, pa.Array]:
    """Structs become columns such as `obs/speed`, tensors nested lists, and durations seconds."""
    shape = _tensor_shape(field)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage  # whose values run no code when they are read
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_struct(array.type):
        if [each.name for each in array.type] == ["bytes", "path"]:  # an image of Hugging Face's
            return {name: array.flatten()[0]}
        members = zip(array.type, array.flatten(), strict=True)
        return {k: v for each, member in members for k, v in _plain(each, member, f"{name}/{each.name}").items()}
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if pa.types.is_duration(array.type):
        array = pa.array(array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    return {name: shaped(array, shape) if len(shape) > 1 else array}


def _tensor_shape(field: pa.Field) -> Sequence[int]:
    """As Arrow, Ray Data or this package notes it beside flat values."""
    if isinstance(field.type, pa.BaseExtensionType):
        order = getattr(field.type, "permutation", None) or []
        shape = getattr(field.type, "shape", ()) if order == sorted(order) else ()
    else:
        notes = field.metadata or {}
        try:
            shape = json.loads(notes.get(b"tdjepa.shape") or notes.get(b"ARROW:extension:metadata") or "[]")
        except ValueError:  # older versions of Ray pickled it
            return ()
    return shape if isinstance(shape, list | tuple) and all(isinstance(n, int) and n > 0 for n in shape) else ()


def shaped(array: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Flat rows as nested lists, if all have that many values."""
    size = math.prod(shape)
    if pa.types.is_fixed_size_binary(array.type):
        flat = pa.Array.from_buffers(
            pa.uint8(), len(array) * array.type.byte_width, [None, array.buffers()[1]], offset=array.offset * size
        )
    else:
        flat = array.flatten()
    if array.null_count or len(flat) != len(array) * size:
        return array
    for each in reversed(shape):
        flat = pa.FixedSizeListArray.from_arrays(flat, each)
    return flat
