"""A column's cells as NumPy values. An empty cell becomes NaN, NaT or empty text."""

import io
import json
import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from tdjepa_ray.datasets.rows import TEXT
from tdjepa_ray.importing.parsing.numerals import without_typography

ROW_LIMIT = 2**20  # bytes of one row. A shard holds up to 1,024 rows of an episode, however large they are.
_TEXT_LIMIT = 2**10  # bytes of a list: a second camera's frames are not to become text
WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"} | dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none"])
_SWITCHES = {"on": "1", "off": "0"}
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
_MESSAGE = r"^[#\pL]|^[^\d\[(]*$"  # as Bad, I/O Timeout, #DIV/0! and ---


class BadCell(Exception):
    def __init__(self, index: int, problem: str) -> None:
        self.index, self.problem = int(index), problem


def refuse(bad: np.ndarray, problem: Callable[[int], str]) -> None:
    """Stop at the first row that has a `bad` entry."""
    if bad.any():
        index = int(bad.reshape(len(bad), -1).any(1).argmax())
        raise BadCell(index, problem(index))


def numbers(array: pa.Array, lenient: bool = False) -> np.ndarray:
    """[n], or [n, ...] for lists and for images. Types stay as they are where NumPy has them.

    If `lenient`, a logger's message in place of a number is NaN, and so are a few garbled cells.
    """
    if is_text(array):
        return _parsed(array, lenient)
    if hasattr(array.type, "value_type"):
        return _from_lists(array)
    if pa.types.is_binary(array.type) or pa.types.is_large_binary(array.type):
        return _images(array)
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array.to_numpy(zero_copy_only=False)
    if pa.types.is_decimal(array.type):
        return _parsed(array.cast(pa.string()))  # a direct cast is not correctly rounded
    if pa.types.is_boolean(array.type) or pa.types.is_null(array.type):
        return numbers(array.cast(pa.float64()))
    raise BadCell(0, f"holds {array.type} values. It must hold numbers")


def readings(array: pa.Array) -> np.ndarray:
    return numbers(array, lenient=True)


def flags(array: pa.Array) -> np.ndarray:
    if pa.types.is_boolean(array.type):
        return array.fill_null(False).to_numpy(zero_copy_only=False)
    values = np.nan_to_num(scalars(array))
    refuse((values != 0) & (values != 1), lambda k: f"is {values[k]:g}. It must be true or false, or 1 or 0")
    return values == 1


def scalars(array: pa.Array, lenient: bool = False) -> np.ndarray:
    values = numbers(array, lenient)
    if values.size != len(array):
        raise BadCell(0, f"has the shape {list(values.shape[1:])}. It must be one number a row")
    return values.reshape(-1)


def texts(array: pa.Array) -> pa.Array:
    if hasattr(array.type, "value_type"):
        if array[:1].nbytes > _TEXT_LIMIT:
            raise BadCell(0, "is too long to be kept as text")
        return pa.array(["" if row is None else json.dumps(row, default=str) for row in array.to_pylist()])
    return pc.utf8_trim_whitespace(array.cast(pa.string())).fill_null("")


def distinct_texts(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct cells as text, and which of them each cell is."""
    coded = (texts(array) if hasattr(array.type, "value_type") else array).dictionary_encode("encode")
    return texts(coded.dictionary), coded.indices.to_numpy()


def kinds_of(array: pa.Array, possible: list[str], untyped: bool) -> list[str]:
    """Those of the `possible` kinds that these cells could be kept as."""
    if array.null_count == len(array):
        return [kind for kind in possible if kind != "whole"]
    fitting: list[str] = []
    for kind in possible:
        with suppress(BadCell, pa.ArrowException):
            if kind != "text" and is_text(array) and not untyped:
                continue
            if kind != "text" or not fitting:  # what fits another kind can be text as well
                KINDS[kind](array[:1])  # Arrow is slow to fail on many cells
                KINDS[kind](array)
            fitting.append(kind)
    return fitting


def _empty(array: pa.Array) -> np.ndarray:
    raise BadCell(0, "is not empty")


def _booleans(array: pa.Array) -> np.ndarray:
    """As numbers, so that an empty cell can be told from false."""
    worded = is_text(array) and pc.all(pc.match_substring_regex(array, r"(?i)^\s*(true|false|)\s*$")).as_py()
    if not (worded or pa.types.is_boolean(array.type) or array.null_count == len(array)):
        raise BadCell(0, "is not true or false")
    return numbers(array)


def _reals(array: pa.Array) -> np.ndarray:
    values = numbers(array)
    if values.ndim > 3:
        raise BadCell(0, "holds frames")
    if (np.abs(values, dtype=np.float64) >= 2**53).any() and _is_whole(array):
        raise BadCell(0, "would lose digits")
    values = np.where(np.isnan(values), np.nan, values.astype(np.float64)).reshape(len(array), -1)  # one kind of NaN
    return values[:, 0] if values.shape[1] == 1 else values


def _is_whole(array: pa.Array) -> bool:
    digits = is_text(array) and pc.all(pc.match_substring_regex(array, r"^\s*-?\d+\s*$")).as_py()
    return digits or pa.types.is_integer(array.type)


def _wholes(array: pa.Array) -> np.ndarray:
    if array.null_count or not _is_whole(array):
        raise BadCell(0, "is not a whole number")
    return (texts(array) if is_text(array) else array).cast(pa.int64()).to_numpy()


def _times(array: pa.Array) -> np.ndarray:
    """In UTC, if they name a zone."""
    if array.null_count == len(array):
        return np.full(len(array), "NaT", "datetime64[ns]")
    if not (is_text(array) or pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)):
        raise BadCell(0, "is not a time")
    if is_text(array) and re.fullmatch(r"[\d-]+[ T][\d:.]+", array[0].as_py() or ""):
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.timestamp("ns")).to_numpy(zero_copy_only=False)
    if is_text(array):
        array = pc.if_else(pc.equal(trimmed := texts(array), ""), None, trimmed)
    zoned = is_text(array) and re.search(r":.*(Z|[+-][\d:]+)$", "".join(array.drop_null()[:1].to_pylist()))
    return array.cast(pa.timestamp("ns", "UTC" if zoned else None)).to_numpy(zero_copy_only=False)


# How a further column is kept: as the first of these that fits all of it, so that the file's form does not matter.
KINDS: dict[str, Callable[[pa.Array], np.ndarray]] = {
    "empty": _empty,
    "boolean": _booleans,
    "real": _reals,
    "whole": _wholes,
    "time": _times,
    "text": lambda array: np.array(texts(array).to_pylist(), TEXT),
}


def is_text(array: pa.Array) -> bool:
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def _parsed(array: pa.Array, lenient: bool = False) -> np.ndarray:
    if _casts(array[:8]) is not None and (values := _casts(array)) is not None:
        return values
    array = pc.utf8_trim_whitespace(array)
    words = WORDS | _SWITCHES if lenient else WORDS
    word = pc.index_in(pc.utf8_lower(array), pa.array(list(words), array.type))
    array = pc.if_else(word.is_valid(), pa.array(list(words.values()), array.type).take(word), array)
    if lenient:
        array = pc.if_else(pc.match_substring_regex(array, _MESSAGE), None, array)
    if pc.match_substring_regex(array.drop_null()[:1], r"^\[|^\(.*,").true_count:  # accountants write -5 as (5)
        open_ended = pc.invert(pc.match_substring_regex(array, r"(?s)^[\[(].*[\])]$")).fill_null(False)
        refuse(open_ended.to_numpy(zero_copy_only=False), lambda k: f"is {_shown(array, k)}. Write it as [1, 2]")
        inside = pc.utf8_trim(array, "[](), \r\n")
        has_commas = pc.match_substring(inside, ",").true_count  # NumPy prints none
        return _from_lists(pc.split_pattern(inside, ",") if has_commas else pc.utf8_split_whitespace(inside))
    if (values := _casts(array)) is not None or (values := _casts(array := without_typography(array))) is not None:
        return values
    # Many such cells are a notation that is not understood, and leaving them out would bias the data.
    if lenient and (fine := pc.match_substring_regex(array, _NUMBER)).false_count <= len(array) / 100:
        return _parsed(pc.if_else(fine, array, None))
    good, bad = 0, len(array)
    while bad - good > 1:  # Arrow does not say which cell failed
        middle = (good + bad) // 2
        good, bad = (good, middle) if _casts(array[good:middle]) is None else (middle, bad)
    fix = "Write it with a decimal point and no commas" if "," in array[good].as_py() else "Mend it"
    raise BadCell(good, f"holds {_shown(array, good)}, which is not a number. {fix}")


def _casts(array: pa.Array) -> np.ndarray | None:
    try:
        return array.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _shown(array: pa.Array, index: int) -> str:
    return repr(array[index].as_py()[:40])


def _from_lists(array: pa.Array) -> np.ndarray:
    sizes = pc.list_value_length(array).fill_null(0).to_numpy()
    filled = np.flatnonzero(sizes)
    if not len(filled):
        return np.full(len(array), np.nan)
    size = int(np.bincount(sizes[filled]).argmax())
    refuse((sizes != size) & (sizes != 0), lambda k: f"has {sizes[k]} entries, but other rows have {size}. Mend it")
    try:
        entries = numbers(array.flatten())
    except BadCell as error:
        raise BadCell(int(filled[error.index // size]), error.problem) from None
    entries = entries.reshape(len(filled), size, *entries.shape[1:])
    if len(filled) == len(array):
        return entries
    values = np.full((len(array), *entries.shape[1:]), np.nan)
    values[filled] = entries
    return values


def _images(array: pa.Array) -> np.ndarray:
    frames: list[np.ndarray] = []
    for index, content in enumerate(array.to_pylist()):
        try:
            with Image.open(io.BytesIO(content or b""), formats=["PNG", "JPEG"]) as image:
                if 3 * image.width * image.height > ROW_LIMIT:
                    raise BadCell(index, f"is {image.width} × {image.height}, over the limit of 1 MiB. Shrink it")
                if image.mode.startswith(("I", "F")):
                    raise BadCell(index, "has more than 8 bits a channel. Convert it to RGB")
                frames.append(np.asarray(image.convert("RGB")))
        except OSError, SyntaxError, Image.DecompressionBombError:
            raise BadCell(index, "holds bytes that are no PNG or JPEG. Nothing is unpickled: store numbers") from None
        if frames[-1].shape != frames[0].shape:
            raise BadCell(
                index, f"is {list(frames[-1].shape)}, but earlier frames are {list(frames[0].shape)}. Mend it"
            )
    return np.stack(frames)
