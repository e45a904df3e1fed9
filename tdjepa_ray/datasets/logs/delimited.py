"""Logs that are CSV or TSV files. Cells are read as text, and typed later by their column's role."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tdjepa_ray.datasets.logs.log import Part, Parts, Piece
from tdjepa_ray.datasets.logs.roles import Choices, is_header
from tdjepa_ray.datasets.logs.tables import check_distinct
from tdjepa_ray.errors import UserError
from tdjepa_ray.storage import Location

_BLOCK = 2**20  # bytes parsed at once, and so the longest line
_TITLE_LINES = 50
_DELIMITERS = ",;\t|"
_WITH_COMMA = r"^\s*([+-]?\d*),(\d+(?:[eE][+-]?\d+)?)\s*$"
_THOUSANDS = r"^\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_NUMBER = r"(?:[+-]?(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:[eE][+-]?\d+)?|nan|NaN|-?inf)"


@dataclass(frozen=True)
class _Form:
    start: int  # lines before the first row
    delimiter: str
    names: list[str]
    decimal_comma: bool


def csv_parts(files: Sequence[Location], choices: Choices) -> Parts:
    for file in files:
        form = _form(file, choices)
        check_distinct(form.names, file)
        yield Part(str(file), form.names, partial(_pieces, file, form), is_text=True)


def _form(file: Location, choices: Choices) -> _Form:
    with file.open() as stream:
        head = stream.read(_BLOCK // 4)
    try:
        lines = re.split(r"\r\n|\r|\n", codecs.getincrementaldecoder("utf-8-sig")().decode(head))
        splits = [_split(line) for line in lines[:_TITLE_LINES]]
    except UnicodeError, csv.Error:
        raise UserError(f"{file} is not a table in UTF-8 text. Save it as CSV UTF-8.") from None
    # A title has fewer cells than the header. If no line names the actions, the widest is shown in the message.
    widest = sorted(range(len(splits)), key=lambda k: (sum(map(bool, splits[k][1])) < 2, -len(splits[k][1])))
    header = next((k for k in widest if is_header(splits[k][1], choices)), widest[0])
    delimiter, names = splits[header]
    start, rows = header + 1, [line.strip(" ") for line in lines[header : header + _TITLE_LINES] if line.strip()]
    if not is_header(names, choices) and _is_row(names, alone=len(rows) == 1):
        start, names = header, [str(k) for k in range(len(names))]
        if all(row.endswith(delimiter) for row in rows):
            names[-1] = ""
    cells = (cell for line in lines[start : header + 1000] for cell in line.replace('"', "").split(delimiter))
    # 1,234 alone could be a thousand.
    commas = (re.match(_WITH_COMMA, cell) and not re.match(_THOUSANDS, cell) for cell in cells if "," in cell)
    return _Form(start, delimiter, names, any(commas))


def _split(line: str) -> tuple[str, list[str]]:
    # Among numbers alone, a comma may be a decimal mark, and NumPy separates by spaces.
    plain = (each for each in ";\t| " if each in line.strip() and _only_numbers(line.split(each)))
    delimiter = next(plain, None) or max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)
    return delimiter, [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _is_row(cells: list[str], alone: bool) -> bool:
    """Whether a first line holds values and not names. pandas names columns by counting them."""
    places = [str(k) for k in range(len(cells))]
    if len(cells) > 2 and cells in (places, ["", *places[:-1]]):
        return alone
    return _only_numbers(cells) or any(_only_numbers([cell]) and not cell.isalnum() for cell in cells)


def _only_numbers(cells: Sequence[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return bool(filled) and all(re.fullmatch(_NUMBER, cell) for cell in filled)


def _pieces(file: Location, form: _Form, names: Sequence[str]) -> Iterator[Piece]:
    keys, line = [str(k) for k in range(len(form.names))], form.start + 1
    reading = pa.csv.ReadOptions(use_threads=False, block_size=_BLOCK, skip_rows=form.start, column_names=keys)
    skipped: list[int] = []  # for each line of spaces, the number that the next row would get

    def skip_spaces(row: pa.csv.InvalidRow) -> str:
        skipped.append(row.number - len(skipped))
        return "error" if row.text.strip(f" \t{form.delimiter}") else "skip"

    # Empty lines are kept at first, so that the others keep their numbers.
    parsing = pa.csv.ParseOptions(
        delimiter=form.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skip_spaces
    )
    as_text = pa.csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
    )
    with file.open() as stream:
        try:
            for batch in pa.csv.open_csv(stream, reading, parsing, as_text):
                filled = reduce(pc.or_, (column.is_valid() for column in batch.columns))
                numbers = line + np.flatnonzero(filled.to_numpy(zero_copy_only=False))
                numbers += np.searchsorted(skipped, numbers, "right")
                line += len(batch)
                columns = dict(zip(form.names, batch.filter(filled).columns, strict=True))
                if form.decimal_comma:
                    columns = {name: _with_points(columns[name], name, numbers, file) for name in names}
                yield columns, numbers
        except pa.ArrowInvalid as error:
            cause = str(error).splitlines()[0].removeprefix("CSV parse error: ").replace("Row #", "line ")[:160]
            if "Empty CSV" not in cause:
                raise UserError(
                    f"{file} cannot be read as a table ({cause}). Give each line the header's {len(keys)} cells, "
                    "in UTF-8, with quotes around a cell that holds the separator."
                ) from None


def _with_points(column: pa.Array, name: str, numbers: np.ndarray, file: Location) -> pa.Array:
    doubtful = pc.and_(pc.match_substring(column, "."), pc.match_substring_regex(column, _THOUSANDS))
    if (index := pc.index(doubtful, True).as_py()) >= 0:
        raise UserError(
            f"In {file}, line {numbers[index]}, {name} is {column[index]}, but other numbers have a decimal comma. "
            "Write numbers with one decimal mark and no thousands separator."
        )
    return pc.if_else(pc.match_substring_regex(column, _WITH_COMMA), pc.replace_substring(column, ",", "."), column)
