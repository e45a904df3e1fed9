"""How a CSV file was saved: its compression, encoding and separator, and what precedes its rows."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile
from pathlib import PurePosixPath

import clevercsv
import pyarrow as pa

from tdjepa_ray.config.text import encoding_of
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.tables import blaming
from tdjepa_ray.importing.parsing.cells import WORDS
from tdjepa_ray.importing.parsing.numerals import decimal_marks
from tdjepa_ray.importing.roles import Choices, is_header, named_as
from tdjepa_ray.storage import Location

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_HEAD = 2**18  # bytes
_TITLE_LINES = 50
_SAMPLE = 2**14  # characters that show the separator
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,\d+)?|\.\d+)([eE][+-]?\d+)?|nan|NaN|-?inf")
_VALUE = re.compile(r"[\[(\s]*[+−-]?[.,]?\d(?!/[^\W\d])")  # a number, a time or a list, but not 1/min


@dataclass(frozen=True)
class Dialect:
    encoding: str
    delimiter: str
    start: int  # lines before the first row
    names: list[str]
    has_header: bool
    units: dict[str, str]
    marks: dict[str, str | None]  # each column's decimal mark, if the file shows it


@contextmanager
def open_text(file: Location) -> Iterator[pa.NativeFile]:
    compression = COMPRESSIONS.get(PurePosixPath(file.name).suffix.lower())
    with file.open() as stream, blaming(file, compression or "text"):
        yield pa.CompressedInputStream(stream, compression) if compression else stream


def dialect_of(file: Location, choices: Choices) -> Dialect:
    with open_text(file) as stream:
        head = stream.read(_HEAD)
        # Text is told by its first letters that are not ASCII, which may come late.
        blocks = chain([head], iter(partial(stream.read, _HEAD), b""))
        encoding = encoding_of(next((block for block in blocks if not block.isascii()), head[:_SAMPLE]))
    try:
        lines = re.split(r"\r\n|\r|\n", codecs.getincrementaldecoder(encoding)().decode(head).removeprefix("\ufeff"))
        delimiter = _delimiter(lines)
        rows = [_cells(line, delimiter) for line in lines[:1000]]
    except UnicodeError, csv.Error, clevercsv.Error:
        raise UserError(f"{file} is not a table in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.") from None
    # A title has fewer cells than the header. If no line names the actions, the widest is shown in the message.
    widest = sorted(range(len(rows[:_TITLE_LINES])), key=lambda k: (sum(map(bool, rows[k])) < 2, -len(rows[k])))
    header = next((k for k in widest if _names_roles(rows[k], choices)), widest[0])
    names, filled = rows[header], [row for row in rows[header:] if any(row)]
    has_header = _names_roles(names, choices) or not _is_row(names, alone=len(filled) == 1)
    notes = list(takewhile(lambda row: _is_note(row, names), rows[header + 1 : header + 4])) if has_header else []
    start = header + has_header + len(notes)
    if not has_header:
        names = [str(k) for k in range(len(names))]
        if not any(row[-1] for row in filled):
            names[-1] = ""
    ignored = named_as("ignore", names, choices)
    table = [row for row in rows[start:] if len(row) == len(names)]
    marks = decimal_marks({name: [row[k] for row in table] * (name not in ignored) for k, name in enumerate(names)})
    units = {name: unit.strip("[]()") for name, unit in zip(names, notes[0], strict=True) if unit} if notes else {}
    return Dialect(encoding, delimiter, start, names, has_header, units, marks)


def _delimiter(lines: Sequence[str]) -> str:
    longest = max(map(len, lines[:_TITLE_LINES]))
    count = min(2 * _TITLE_LINES, _SAMPLE // (longest + 1))
    sample = "\n".join(lines[: max(count, 2)])
    found = clevercsv.Detector().detect(sample, delimiters=list(",;\t| "))
    return (found and found.delimiter) or ","


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _names_roles(cells: Sequence[str], choices: Choices) -> bool:
    """Numbers do not count: `--column action=4` means the fifth column, not a cell that holds 4."""
    return is_header([cell for cell in cells if not _NUMBER.fullmatch(cell)], choices)


def _is_row(cells: list[str], alone: bool) -> bool:
    """Whether a first line holds values and not names. pandas names columns by counting them."""
    places = [str(k) for k in range(len(cells))]
    if len(cells) > 2 and cells in (places, ["", *places[:-1]]):
        return alone
    numbers = [cell for cell in cells if _NUMBER.fullmatch(cell)]
    return 2 * len(numbers) > sum(map(bool, cells)) or not all(map(str.isalnum, numbers))


def _is_note(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a line below the header holds units or descriptions."""
    words = [cell for cell in cells if cell.lower() not in WORDS and not _NUMBER.fullmatch(cell)]
    return len(cells) == len(names) and bool(words) and not any(map(_VALUE.match, cells))
