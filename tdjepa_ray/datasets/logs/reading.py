"""A log's rows as arrays named by role, in the order of the file."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tdjepa_ray.datasets.logs import cells
from tdjepa_ray.datasets.logs.cells import KINDS, ROW_LIMIT, BadCell, refuse
from tdjepa_ray.datasets.logs.log import Log, Part
from tdjepa_ray.datasets.logs.roles import FLAGS, STATES, Choices, Roles, assign, named_as
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.errors import UserError

logger = logging.getLogger(__name__)

FURTHER = "+"  # before the name of a further column, which may be that of a role
KEYS = ("episode", "step")
ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # pandas' row numbers


@dataclass(frozen=True)
class Layout:
    roles: Roles
    further: dict[str, str]  # each column's kind
    left_out: list[str]
    choices: Choices


def layout_of(log: Log, choices: Choices) -> Layout:
    """What the first part's names tell. Further columns have no kind yet."""
    with closing(log.parts()) as parts:
        part = next(parts, None)
    if part is None:
        raise UserError(f"{log.where} holds no episodes. Record some first.")
    roles = assign(part.names, {**log.columns, **choices}, part.where)
    taken = {*named_as("ignore", part.names, choices), *(name for columns in roles.values() for name in columns)}
    others = [name for name in part.names if name not in taken and not ROW_NUMBERS.fullmatch(name)]
    unfit = _of_other_length(part, roles, others)
    if unfit:
        logger.warning("These arrays do not have a row for each step, and are left out: %s.", ", ".join(unfit))
    return Layout(roles, dict.fromkeys((name for name in others if name not in unfit), ""), unfit, choices)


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
class Reader:
    """One pass through a log. It remembers what is needed to name a row in a message."""

    log: Log
    layout: Layout
    places: list[str] = field(default_factory=list)  # of each part
    episodes: dict[str, int] = field(default_factory=dict)  # the log's ids, numbered as they appear
    is_text: bool = False
    _shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def place(self, rows: Rows, index: int) -> str:
        return f"{self.places[rows['part'][index]]}, {'line' if self.is_text else 'row'} {rows['row'][index]}"

    def pieces(self, names: Sequence[str]) -> Iterator[tuple[dict[str, pa.Array], Rows]]:
        """Those columns, and the `part` and `row` that each row came from."""
        for number, part in enumerate(self.log.parts()):
            self._check_columns(part)
            self.places.append(part.where)
            self.is_text = part.is_text
            for columns, numbers in part.read(list(dict.fromkeys(names))):
                if len(numbers):
                    yield columns, {"part": np.full(len(numbers), number), "row": numbers}

    def chunks(self) -> Iterator[Rows]:
        roles, further = self.layout.roles, self.layout.further
        for columns, rows in self.pieces([*(name for names in roles.values() for name in names), *further]):
            rows |= self.keys(columns, rows)
            for role in (role for role in roles if role not in KEYS):
                self._add(role, columns, rows)
            for name, kind in further.items():
                rows[FURTHER + name] = self._converted(name, KINDS[kind], columns, rows)
            if row_bytes(rows) > ROW_LIMIT:
                raise UserError(f"In {self.place(rows, 0)}, one row is over the limit of 1 MiB. Make it smaller.")
            yield rows

    def keys(self, columns: dict[str, pa.Array], rows: Rows) -> Rows:
        keys, roles = {}, self.layout.roles
        if "episode" in roles:
            ids = []
            for name in roles["episode"]:
                with self._blaming(name, rows):
                    ids.append(cells.texts(columns[name]))
                    refuse(pc.equal(ids[-1], "").to_numpy(zero_copy_only=False), lambda _: "is empty. Fill it in")
            coded = pc.binary_join_element_wise(*ids, " / ").dictionary_encode()
            codes = [self.episodes.setdefault(each, len(self.episodes)) for each in coded.dictionary.to_pylist()]
            keys["episode"] = np.array(codes)[coded.indices.to_numpy()]
        if "step" in roles:
            keys["step"] = self._converted(roles["step"][0], _steps, columns, rows)
        return keys

    def _add(self, role: str, columns: dict[str, pa.Array], rows: Rows) -> None:
        names = self.layout.roles[role]
        if role in FLAGS:
            rows[role] = self._converted(names[0], cells.flags, columns, rows)
            return
        vectors = []
        for name in names:
            values = self._converted(name, cells.numbers, columns, rows)
            with self._blaming(name, rows):
                if role.endswith("pixels") or (role.endswith("observation") and values.ndim > 2):
                    target = role.replace("observation", "pixels")
                    if target in rows:
                        raise BadCell(0, f"is a second camera. Keep one, with --column ignore={name}")
                    rows[target] = _frames(values)
                else:
                    vectors.append(_vector(role, values))
        if vectors:
            rows[role] = np.concatenate(vectors, axis=1) if len(vectors) > 1 else vectors[0]

    def _converted(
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


def _steps(array: pa.Array) -> np.ndarray:
    fix = "It must count steps. If it does not, say --column step= with no name"
    if pa.types.is_temporal(array.type):
        raise BadCell(0, f"is a time. {fix}")
    values = cells.scalars(array)
    refuse(~np.isfinite(values) | (values != np.round(values)), lambda k: f"is {values[k]:g}. {fix}")
    return values.astype(np.int64)


def _frames(values: np.ndarray) -> np.ndarray:
    if values.ndim != 4 or values.shape[3] != 3 or values.dtype.kind not in "iu":
        found = f"{values.dtype}{list(values.shape[1:])}"
        raise BadCell(0, f"is {found} in each row. A frame must be uint8[height, width, 3], and a state a flat vector")
    if values.dtype != np.uint8:
        refuse((values < 0) | (values > 255), lambda _: "has values outside 0 to 255. Store frames as uint8")
    return values.astype(np.uint8, copy=False)


def _vector(role: str, values: np.ndarray) -> np.ndarray:
    """[n, size]. Whether an empty action or reward is a fault depends on its row's place in the episode."""
    if values.ndim > 2:
        raise BadCell(0, f"has the shape {list(values.shape[1:])} in each row. It must be a flat vector")
    with np.errstate(over="ignore"):
        vector = values.reshape(len(values), -1).astype(np.float64 if role.endswith("physics") else np.float32)
    bad = ~np.isfinite(vector)
    if bad.any() and role.removeprefix("next_") not in STATES:
        bad &= ~np.isnan(vector).all(1, keepdims=True)

    def problem(row: int) -> str:
        entry = bad[row].argmax()
        value = "empty or NaN" if np.isnan(vector[row, entry]) else "infinite as float32"
        return f"is {value}{f' in entry {entry}' if vector.shape[1] > 1 else ''}. Mend it, or remove that episode"

    refuse(bad, problem)
    return vector
