"""A log's rows as arrays named by role, in the order of the file."""

import logging
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tdjepa_ray.datasets.rows import Rows, taken
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.log import Log, Part
from tdjepa_ray.importing.parsing import cells
from tdjepa_ray.importing.parsing.account import EMPTY, Account
from tdjepa_ray.importing.parsing.cells import KINDS, ROW_LIMIT, BadCell, refuse
from tdjepa_ray.importing.parsing.clocks import Clock
from tdjepa_ray.importing.roles import FLAGS, STATES, Choices, Roles, assign, final_rows, is_chosen, named_as

logger = logging.getLogger(__name__)

FURTHER = "+"  # before the name of a further column, which may be that of a role
KEYS = ("episode", "step")
CLOCKS = ("step", "time")
ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # pandas' row numbers


@dataclass(frozen=True)
class LogLayout:
    roles: Roles
    further: dict[str, str]  # each column's kind
    left_out: list[str]
    choices: Choices
    outcomes: list[str] = field(default_factory=list)  # the further columns that move as a reward does
    clocks: dict[str, Clock] = field(default_factory=dict)

    @property
    def clock(self) -> str:
        """The role that orders the rows. Empty if none does."""
        return next((role for role in CLOCKS if role in self.roles), "")

    @property
    def has_next(self) -> bool:
        return any(role.startswith("next_") for role in self.roles)

    @property
    def marks_episodes(self) -> bool:
        return self.has_next or any(role in self.roles for role in ("episode", "first", "truncated", "done"))

    def chose(self, role: str) -> bool:
        return is_chosen(role, self.choices)


def layout_of(log: Log, choices: Choices) -> LogLayout:
    """What the first part's names tell. Further columns have no kind yet."""
    with closing(log.parts()) as parts:
        part = next(parts, None)
    if part is None:
        raise UserError(f"{log.where} holds no episodes. Record some first.")
    # What the user names overrides the format, also where the format gives that column another role.
    named = {name for role in choices for name in named_as(role, part.names, choices)}
    settled = {role: [name for name in names if name not in named] for role, names in log.columns.items()}
    roles = assign(part.names, {**settled, **choices}, part.where)
    used = {name for role, columns in roles.items() if role != "time" for name in columns}
    used |= set(named_as("ignore", part.names, choices))
    others = [name for name in part.names if name not in used and not ROW_NUMBERS.fullmatch(name)]
    unfit = _of_other_length(part, roles, others)
    if unfit:
        logger.warning("These arrays do not have a row for each step, and are left out: %s.", ", ".join(unfit))
    if not set(roles.get("time", ())).isdisjoint(unfit):
        del roles["time"]
    further = dict.fromkeys((name for name in others if name not in unfit), "")
    return LogLayout(roles, further, unfit, choices, named_as("outcome", part.names, choices))


def _of_other_length(part: Part, roles: Roles, names: Sequence[str]) -> list[str]:
    """States may have one row more than actions: the last one arrived in."""
    if not part.lengths:
        return []
    states = part.lengths[_first_state(roles)[0]]
    actions = part.lengths[roles["action"][0]] if "action" in roles else states
    return [name for name in names if part.lengths[name] not in (states, actions if actions == states - 1 else states)]


def _first_state(roles: Roles) -> list[str]:
    return roles.get("observation") or roles["pixels"]


@dataclass
class LogReader:
    """One pass through a log. It remembers what is needed to name a row in a message.

    A missing reading is NaN, and a row that cannot be placed is left out. If `strict`, both are refused.
    """

    log: Log
    layout: LogLayout
    strict: bool = False
    account: Account = field(default_factory=Account)
    places: list[str] = field(default_factory=list)  # of each part
    episodes: dict[tuple[int, str], int] = field(default_factory=dict)  # the log's ids, numbered as they appear
    units: dict[str, str] = field(default_factory=dict)
    is_text: bool = False
    _shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    _lost: bool = False  # the last row was left out

    def place(self, rows: Rows, index: int) -> str:
        return f"{self.places[rows['part'][index]]}, {'line' if self.is_text else 'row'} {rows['row'][index]}"

    def leave_out(self, reason: str, rows: Rows, index: np.ndarray) -> None:
        self.account.add(reason, len(index), lambda: self.place(rows, index[0]))

    def entry_names(self, role: str) -> list[str]:
        """The name of each entry of a role's vector, once a row has been read."""
        names: list[str] = []
        for name in self.layout.roles[role]:
            if len(shape := self._shapes[name]) < 2:
                size, given = (*shape, 1)[0], self.log.entries.get(name, ())
                names += given if len(given) == size else [name] if size == 1 else [f"{name}[{k}]" for k in range(size)]
        return names

    def pieces(self, names: Sequence[str]) -> Iterator[tuple[dict[str, pa.Array], Rows]]:
        """Those columns, and the `part` and `row` that each row came from."""
        for number, part in enumerate(self.log.parts()):
            self._check_columns(part)
            self.places.append(part.where)
            self.is_text = part.is_text
            self._check_units(part)
            for columns, numbers in part.read(list(dict.fromkeys(names))):
                if len(numbers):
                    self.account.read += len(numbers)
                    yield columns, {"part": np.full(len(numbers), number), "row": numbers}

    def chunks(self) -> Generator[Rows]:
        roles, further = self.layout.roles, self.layout.further
        finals = [] if self.layout.has_next or self.log.on_arrival or "action" not in roles else final_rows(roles)
        for columns, rows in self.pieces([*(name for names in roles.values() for name in names), *further]):
            for role in (role for role in roles if role not in ("episode", *CLOCKS)):
                self._add(role, columns, rows)
            for name, kind in further.items():
                rows[FURTHER + name] = self.converted(name, KINDS[kind], columns, rows)
            if row_bytes(rows) > ROW_LIMIT:
                raise UserError(f"In {self.place(rows, 0)}, one row is over the limit of 1 MiB. Make it smaller.")
            self._check_shapes(rows)
            for flag in finals:
                rows |= {
                    role: np.where(rows[flag][:, None], np.nan, rows[role])
                    for role in ("action", "reward")
                    if role in rows
                }
            if len((rows := self.keyed(columns, rows, roles))["row"]):
                yield rows

    def keyed(self, columns: dict[str, pa.Array], rows: Rows, wanted: Iterable[str]) -> Rows:
        """With the `wanted` of episode, step and time, and without the rows that lack their episode or clock."""
        layout = self.layout
        roles = [role for role in ("episode", *CLOCKS) if role in wanted and role in layout.roles]
        lost = np.zeros(len(rows["row"]), bool)
        for role in roles:
            with self._blaming(layout.roles[role][0], rows):
                if role == "episode":
                    rows[role] = self._episodes(columns, rows["part"][0])
                    lacking = rows[role] < 0
                else:
                    rows[role] = layout.clocks.get(role, Clock()).read(self.clock_cells(role, columns))
                    lacking = ~np.isfinite(rows[role]) & (role == layout.clock)
                refuse(lacking & self.strict, lambda _: "is empty or cannot be read. Fill it in")
            lost |= lacking
        if not layout.clock and "episode" in roles:  # a clock would show the hole
            rows["after_loss"], self._lost = np.append(self._lost, lost[:-1]), bool(lost[-1])
        self.leave_out(EMPTY, rows, np.flatnonzero(lost))
        return taken(rows, ~lost) if lost.any() else rows

    def clock_cells(self, role: str, columns: dict[str, pa.Array]) -> pa.Array:
        parts = [columns[name] for name in self.layout.roles[role]]
        return (
            parts[0]
            if len(parts) == 1
            else pc.utf8_trim_whitespace(pc.binary_join_element_wise(*map(cells.texts, parts), " "))
        )

    def _episodes(self, columns: dict[str, pa.Array], part: int) -> np.ndarray:
        """Negative where an id is empty. Only a clock or next states can show that an id goes on in another file."""
        scope = 0 if self.strict or self.layout.clock or self.layout.has_next else part
        coded = [cells.distinct_texts(columns[name]) for name in self.layout.roles["episode"]]
        if len(coded) > 1:
            ids = [pc.if_else(pc.equal(names, ""), None, names).take(index) for names, index in coded]
            coded = [cells.distinct_texts(pc.binary_join_element_wise(*ids, " / "))]
        names, index = coded[0]
        codes = [
            self.episodes.setdefault((scope, each), len(self.episodes)) if each else -1 for each in names.to_pylist()
        ]
        return np.array(codes)[index]

    def _add(self, role: str, columns: dict[str, pa.Array], rows: Rows) -> None:
        names = self.layout.roles[role]
        if role in ("first", *FLAGS):
            rows[role] = self.converted(names[0], cells.flags, columns, rows)
            return
        vectors = []
        for name in names:
            values = self.converted(name, cells.numbers if self.strict else cells.readings, columns, rows)
            with self._blaming(name, rows):
                if role.endswith("pixels") or (role.endswith("observation") and values.ndim > 2):
                    target = role.replace("observation", "pixels")
                    if target in rows:
                        raise BadCell(0, f"is a second camera. Keep one, with --column ignore={name}")
                    rows[target] = _frames(values)
                else:
                    vectors.append(_vector(role, values, self.strict))
        if vectors:
            rows[role] = np.concatenate(vectors, axis=1) if len(vectors) > 1 else vectors[0]

    def converted(
        self, name: str, convert: Callable[[pa.Array], np.ndarray], columns: dict[str, pa.Array], rows: Rows
    ) -> np.ndarray:
        with self._blaming(name, rows):
            values = convert(columns[name])
            found = values.shape[1:]
            shape = self._shapes.setdefault(name, found)
            if found == shape or {found, shape} == {(), (1,)}:
                return values
            if values.dtype.kind == "f" and np.isnan(values).all():  # empty cells have no shape of their own
                return np.full((len(values), *shape), np.nan)
            raise BadCell(0, f"has the shape {list(found)}, but earlier rows have {list(shape)}. Mend it")

    @contextmanager
    def _blaming(self, name: str, rows: Rows) -> Iterator[None]:
        try:
            yield
        except BadCell as error:
            raise UserError(f"In {self.place(rows, error.index)}, {name} {error.problem}.") from None
        except pa.ArrowException as error:
            raise UserError(f"In {self.place(rows, 0)}, {name} cannot be read ({error}). Store it plainly.") from None

    def _check_shapes(self, rows: Rows) -> None:
        for state in (state for state in STATES if f"next_{state}" in rows):
            if (found := rows[f"next_{state}"].shape[1:]) != (own := rows.get(state, rows["row"]).shape[1:]):
                raise UserError(
                    f"In {self.place(rows, 0)}, the next {state} has the shape {list(found)}, but the {state} has "
                    f"{list(own)}. Name the right columns with --column next_{state}=NAME."
                )

    def _check_units(self, part: Part) -> None:
        for name, unit in part.units.items():
            is_used = any(name in columns for columns in self.layout.roles.values())
            if is_used and self.units.setdefault(name, unit) != unit:
                raise UserError(
                    f"{part.where} has {name} in {unit}, but an earlier file in {self.units[name]}. Convert one."
                )

    def _check_columns(self, part: Part) -> None:
        roles = self.layout.roles
        needed = [*(name for names in roles.values() for name in names), *self.layout.further]
        unwanted = [*self.layout.left_out, *named_as("ignore", part.names, self.layout.choices)]
        for name in sorted(set(needed) ^ set(part.names).difference(set(unwanted) - set(needed))):
            if not ROW_NUMBERS.fullmatch(name):
                raise UserError(
                    f"{part.where} {'lacks' if name in needed else 'has'} the column {name}, unlike "
                    f"{self.places[0]}. Give all the same columns, or say --column ignore={name}."
                )
        for name in _of_other_length(part, roles, needed):
            state = _first_state(roles)[0]
            raise UserError(
                f"In {part.where}, {name} has {part.lengths[name]} rows, but {state} has {part.lengths[state]}. "
                "Give each array a row for each step."
            )


def row_bytes(rows: Rows) -> int:
    return sum(values[:1].nbytes for values in rows.values())


def _frames(values: np.ndarray) -> np.ndarray:
    if values.ndim != 4 or values.shape[3] != 3 or values.dtype.kind not in "iu":
        found = f"{values.dtype}{list(values.shape[1:])}"
        raise BadCell(0, f"is {found} in each row. A frame must be uint8[height, width, 3], and a state a flat vector")
    if values.dtype != np.uint8:
        refuse((values < 0) | (values > 255), lambda _: "has values outside 0 to 255. Store frames as uint8")
    return values.astype(np.uint8, copy=False)


def _vector(role: str, values: np.ndarray, strict: bool) -> np.ndarray:
    """[n, size]. Whether an empty action or reward is a fault depends on its row's place in the episode."""
    if values.ndim > 2:
        raise BadCell(0, f"has the shape {list(values.shape[1:])} in each row. It must be a flat vector")
    with np.errstate(over="ignore"):
        vector = values.reshape(len(values), -1).astype(np.float64 if role.endswith("physics") else np.float32)
    if not strict:
        return vector
    bad = ~np.isfinite(vector)
    if bad.any() and role.removeprefix("next_") not in STATES:
        bad &= ~np.isnan(vector).all(1, keepdims=True)

    def problem(row: int) -> str:
        entry = bad[row].argmax()
        value = "empty or NaN" if np.isnan(vector[row, entry]) else "infinite as float32"
        return f"is {value}{f' in entry {entry}' if vector.shape[1] > 1 else ''}. Mend it, or remove that episode"

    refuse(bad, problem)
    return vector
