"""Logs that are CSV or TSV files. Cells are read as text, and typed later by their column's role."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.dialects import Dialect, dialect_of, open_text
from tdjepa_ray.importing.formats.tables import check_distinct
from tdjepa_ray.importing.log import Part, Parts, Piece
from tdjepa_ray.importing.parsing.numerals import holds, with_points
from tdjepa_ray.importing.roles import Choices
from tdjepa_ray.storage import Location

_BLOCK = 2**20  # bytes parsed at once, and so the longest line
_MOST_BROKEN = 0.25  # of the lines. More are a fault of the table, not of some lines.


def csv_parts(files: Sequence[Location], choices: Choices, dialects: dict[str, Dialect]) -> Parts:
    """`dialects` keeps what was found out about each file, for the next pass."""
    for file in files:
        if str(file) not in dialects:
            dialects[str(file)] = dialect_of(file, choices)
        dialect = dialects[str(file)]
        check_distinct(dialect.names, file)
        yield Part(str(file), dialect.names, partial(_pieces, file, dialect), is_text=True, units=dialect.units)


@dataclass
class _Skipped:
    """The lines that do not have the header's number of cells."""

    dialect: Dialect
    before: list[int] = field(default_factory=list)  # for each, the number that the next row would get
    broken: list[int] = field(default_factory=list)  # those that are not blank
    first: str = ""  # what is wrong with the first of them
    open_quote: int | None = None

    def __call__(self, row: pa.csv.InvalidRow) -> str:
        self.before.append(row.number - len(self.before))
        if _swallows_rows(row.text, self.dialect):
            self.open_quote = row.number
            return "error"
        if row.text.strip(f" \t{self.dialect.delimiter}"):
            self.broken.append(row.number)
            self.first = self.first or f"line {row.number} has {row.actual_columns} cells"
        return "error" if len(self.broken) > 1000 + _MOST_BROKEN * row.number else "skip"


def _pieces(file: Location, dialect: Dialect, names: Sequence[str]) -> Iterator[Piece]:
    """A line that cannot be read is an empty row, so that its neighbours are not taken to follow each other."""
    skipped, given, last = _Skipped(dialect), 0, 0
    for batch, numbers in _batches(file, skipped):
        columns = dict(zip(dialect.names, batch.columns, strict=True))
        index, last = np.arange(len(numbers)), numbers[-1]
        broken = np.array([line for line in skipped.broken[given:] if line < last], int)
        given += len(broken)
        # Files that were joined repeat their header.
        headers = np.zeros(len(index), bool)
        if dialect.has_header:
            headers = _mask(pc.equal(columns[names[0]], names[0]))
        if len(broken) or headers.any():
            places = np.searchsorted(numbers, broken)
            rows = pa.array(np.insert(index, places, 0), mask=np.insert(headers, places, True))
            columns, numbers = {name: columns[name].take(rows) for name in names}, np.insert(numbers, places, broken)
        yield {name: with_points(columns[name], dialect.marks[name]) for name in names}, numbers
    if rest := skipped.broken[given:]:
        if len(skipped.broken) > _MOST_BROKEN * (rest[-1] - dialect.start):
            raise _no_table(file, dialect, skipped.first)
        yield {name: pa.nulls(len(rest), pa.string()) for name in names}, np.array(rest)
    elif len(skipped.broken) > _MOST_BROKEN * (last - dialect.start) > 0:
        raise _no_table(file, dialect, skipped.first)


def _batches(file: Location, skipped: _Skipped) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
    """The rows that are not blank, and the line of each."""
    dialect = skipped.dialect
    keys, line = [str(k) for k in range(len(dialect.names))], dialect.start + 1
    reading = pa.csv.ReadOptions(
        use_threads=False, block_size=_BLOCK, skip_rows=dialect.start, column_names=keys, encoding=dialect.encoding
    )
    # Empty lines are kept at first, so that the others keep their numbers.
    parsing = pa.csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=skipped
    )
    as_text = pa.csv.ConvertOptions(
        column_types=dict.fromkeys(keys, pa.string()), null_values=[""], strings_can_be_null=True
    )
    with open_text(file) as stream:
        try:
            for batch in pa.csv.open_csv(stream, reading, parsing, as_text):
                numbers = np.arange(line, line := line + len(batch))
                numbers += np.searchsorted(skipped.before, numbers, "right")
                if all(column.null_count for column in batch.columns):
                    filled = reduce(pc.or_, (column.is_valid() for column in batch.columns))
                    batch, numbers = batch.filter(filled), numbers[_mask(filled)]
                _check_quotes(batch, numbers, file, dialect)
                if len(numbers):
                    yield batch, numbers
        except (pa.ArrowInvalid, UnicodeError) as error:
            cause = str(error).splitlines()[0].removeprefix("CSV parse error: ")[:160]
            if skipped.open_quote or "straddl" in cause:
                raise _open_quote(file, skipped.open_quote or line + len(skipped.before)) from None
            if "Empty CSV" not in cause:
                raise _no_table(file, dialect, skipped.first if "Expected" in cause else cause) from None


def _check_quotes(batch: pa.RecordBatch, numbers: np.ndarray, file: Location, dialect: Dialect) -> None:
    for column in batch.columns:
        if holds(column, "\r\n"):
            for index in np.flatnonzero(_mask(pc.match_substring_regex(column, r"[\r\n]"))):
                if _swallows_rows(column[index].as_py(), dialect):
                    raise _open_quote(file, numbers[index])


def _swallows_rows(text: str, dialect: Dialect) -> bool:
    """Whether the further lines of a quoted cell are rows of the table, and not the rest of a note or a list."""
    lines = [line for line in text.splitlines()[1:] if not line.startswith(" ")]
    whole = (line for line in lines if line.count(dialect.delimiter) >= len(dialect.names) - 1)
    return any(char.isdigit() for line in whole for char in line)


def _mask(values: pa.Array) -> np.ndarray:
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def _open_quote(file: Location, line: int) -> UserError:
    return UserError(f"In {file}, line {line}, a quote is not closed, and swallows the next rows. Close or remove it.")


def _no_table(file: Location, dialect: Dialect, cause: str) -> UserError:
    return UserError(
        f"{file} cannot be read as a table ({cause}). Give each line the header's {len(dialect.names)} cells, "
        "in one encoding, with quotes around a cell that holds the separator."
    )
