"""Numbers in text that have a decimal comma, or separators between thousands."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

_OTHER = {".": ",", ",": "."}
_EITHER = re.compile(r"[+−-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 could be a thousand or a fraction
_SPACES = " '’\u00a0\u202f"  # between thousands


def _grouped(mark: str) -> str:
    return rf"^\s*[+−-]?[1-9]\d{{0,2}}([{_OTHER[mark]}{_SPACES}]\d{{3}})+([{mark}]\d*)?\s*$"


def _fraction(mark: str) -> str:
    return rf"^\s*[+−-]?\d*[{mark}]\d+([eE][+-]?\d+)?\s*$"


_SHOWS = {mark: re.compile(f"{_fraction(mark)}|(?=.*[.,])({_grouped(mark)})") for mark in _OTHER}


def decimal_marks(columns: Mapping[str, Sequence[str]]) -> dict[str, str | None]:
    """The mark that most of a column's cells show. Where none shows it, that of most of the file."""
    if not any("," in "".join(cells) for cells in columns.values()):
        return dict.fromkeys(columns, "." if any(_votes(cells[:50]) for cells in columns.values()) else None)
    votes = {name: _votes(cells) for name, cells in columns.items()}
    overall = sum(votes.values(), Counter[str]())
    return {name: max(each or overall, key=(each or overall).__getitem__, default=None) for name, each in votes.items()}


def _votes(cells: Sequence[str]) -> Counter[str]:
    clear = [cell for cell in cells if not _EITHER.fullmatch(cell)]
    return Counter(mark for cell in clear for mark, pattern in _SHOWS.items() if pattern.match(cell))


def with_points(column: pa.Array, mark: str | None) -> pa.Array:
    """Numbers with a decimal point and no separators. Other cells stay as they are."""
    if mark is None or not holds(column, ".," if mark == "," else ","):
        return column
    if holds(column, _OTHER[mark] + _SPACES):
        grouped = pc.match_substring_regex(column, _grouped(mark))
        column = pc.if_else(grouped, pc.replace_substring_regex(column, f"[{_OTHER[mark]}{_SPACES}]", ""), column)
    if mark == ".":
        return column
    return pc.if_else(pc.match_substring_regex(column, _fraction(mark)), pc.replace_substring(column, ",", "."), column)


def without_typography(column: pa.Array) -> pa.Array:
    """Without spaces or apostrophes between thousands, and with a plain minus."""
    spaced = pc.match_substring_regex(column, rf"^[+−-]?[1-9]\d{{0,2}}([{_SPACES}]\d{{3}})+(\.\d*)?$")
    column = pc.if_else(spaced, pc.replace_substring_regex(column, f"[{_SPACES}]", ""), column)
    return pc.replace_substring(column, "−", "-")


def holds(column: pa.Array, letters: str) -> bool:
    """Whether any cell may hold one of these letters. Far faster than asking each cell."""
    content = bytes(column.buffers()[2] or b"")
    return any(letter.encode() in content for letter in letters)
