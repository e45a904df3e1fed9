"""What every format is read as: named columns, a piece at a time."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

PIECE_BYTES = 4 * 2**20  # what readers aim at

Piece = tuple[dict[str, pa.Array], np.ndarray]  # some columns, and the number of each of their rows


@dataclass(frozen=True)
class Part:
    """One file or one episode. It can be read until the next part is asked for."""

    where: str
    names: Sequence[str]
    read: Callable[[Sequence[str]], Iterator[Piece]]
    lengths: Mapping[str, int] = field(default_factory=dict)  # of arrays, which unlike a table's columns may differ
    is_text: bool = False  # its cells have no types, and its rows are lines
    units: Mapping[str, str] = field(default_factory=dict)


Parts = Generator[Part]


@dataclass(frozen=True)
class Log:
    kind: str
    where: str
    parts: Callable[[], Parts]
    episodic: bool = False  # each part is an episode
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the roles that the format itself settles
    on_arrival: bool = False  # a row's reward and flags are for arriving in it, and not for its action
    exact: bool = False  # a program recorded it, so it holds no sensor's faults
    entries: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the names of a column's entries
    discrete: Sequence[bool] = ()  # for each entry of the format's own action, if it tells
