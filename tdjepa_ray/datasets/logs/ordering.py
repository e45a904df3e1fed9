"""A first look at all of a log: the kinds of its further columns, and whether its rows must be sorted."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation

import numpy as np

from tdjepa_ray.datasets.logs.cells import KINDS, kinds_of
from tdjepa_ray.datasets.logs.log import PIECE_BYTES, Log
from tdjepa_ray.datasets.logs.reading import KEYS, Layout, Reader, row_bytes
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.source import natural_order
from tdjepa_ray.errors import UserError

logger = logging.getLogger(__name__)

SORT_LIMIT = 4 * 2**30


@dataclass(frozen=True)
class Survey:
    layout: Layout
    to_sort: int  # rows; none if they are in order


def survey(log: Log, layout: Layout) -> Survey:
    """Reads only the episodes, the steps and the further columns."""
    reader, roles = Reader(log, layout), layout.roles
    kinds = {name: list(KINDS) for name in layout.further}
    may_sort = "episode" in roles and not log.episodic
    names = [*kinds, *(name for key in KEYS if may_sort for name in roles.get(key, ()))]
    count, in_order, before = 0, True, None
    for columns, rows in reader.pieces(names) if names else ():
        count += len(rows["row"])
        for name, possible in kinds.items():
            kinds[name] = kinds_of(columns[name], possible, reader.is_text)
        if may_sort:
            rows |= reader.keys(columns, rows)
            rows = rows if before is None else joined([before, rows])
            in_order &= _in_order(rows, reader)
            before = taken(rows, slice(-1, None))
    if "step" in roles and may_sort:
        in_order &= bool((np.diff(_ranks(reader)) > 0).all())
    unfit = [name for name, possible in kinds.items() if not possible]
    if unfit:
        logger.warning("These columns hold no numbers, times or text, and are left out: %s.", ", ".join(unfit))
    further = {name: possible[0] for name, possible in kinds.items() if possible and possible[0] != "empty"}
    left_out = [*layout.left_out, *(name for name in kinds if name not in further)]
    return Survey(replace(layout, further=further, left_out=left_out), 0 if in_order else count)


def _in_order(rows: Rows, reader: Reader) -> bool:
    moved = np.diff(rows["episode"])
    if "step" in rows:
        return not ((moved < 0) | ((moved == 0) & (np.diff(rows["step"]) < 0))).any()
    # Next states would show it if two episodes with the same id were joined. Nothing else would.
    if (moved < 0).any() and not any(role.startswith("next_") for role in reader.layout.roles):
        index = int((moved < 0).argmax()) + 1
        raise UserError(
            f"In {reader.place(rows, index)}, episode {list(reader.episodes)[rows['episode'][index]]} comes back "
            "after another. Name the column that orders its rows with --column step=NAME, or give each its own id."
        )
    return not (moved < 0).any()


def _ranks(reader: Reader) -> np.ndarray:
    """Each episode's place in the order of the ids, which no order of the rows changes."""

    def key(name: str) -> tuple[object, ...]:
        try:
            number = Decimal(name)
        except InvalidOperation:
            number = Decimal("inf")
        return Decimal("inf") if number.is_nan() else number, natural_order(name), name

    return np.argsort([reader.episodes[name] for name in sorted(reader.episodes, key=key)])


def ordered(reader: Reader, to_sort: int) -> Iterator[Rows]:
    """The log's chunks, episode after episode."""
    if not to_sort:
        yield from reader.chunks()
        return
    rows: Rows = {}
    filled = 0
    for chunk in reader.chunks():
        if not rows:
            if (size := to_sort * row_bytes(chunk)) > SORT_LIMIT:
                raise UserError(
                    f"The rows of {reader.log.where} are out of order, and take {size / 2**30:.1f} GiB, over the "
                    f"limit of {SORT_LIMIT / 2**30:g} for sorting. Sort them by episode and step first."
                )
            rows = {name: np.empty((to_sort, *values.shape[1:]), values.dtype) for name, values in chunk.items()}
        for name, values in chunk.items():
            rows[name][filled : filled + len(values)] = values
        filled += len(chunk["row"])
    order = np.lexsort((rows["step"], _ranks(reader)[rows["episode"]]) if "step" in rows else (rows["episode"],))
    at_once = PIECE_BYTES // row_bytes(rows) + 1
    for start in range(0, filled, at_once):
        yield taken(rows, order[start : start + at_once])


def joined(chunks: list[Rows]) -> Rows:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def taken(rows: Rows, index: slice | np.ndarray) -> Rows:
    return {name: values[index] for name, values in rows.items()}
