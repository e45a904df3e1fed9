"""Text in columns."""

from collections.abc import Iterable, Sequence


def plain(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns that are never wrapped or cut, for logs and for long lists."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
