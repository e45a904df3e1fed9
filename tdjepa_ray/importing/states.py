"""Observations that the user shows an agent, perhaps with a label for each: from a file, a folder or memory."""

import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from tdjepa_ray.datasets.dataset import MANIFEST, Dataset
from tdjepa_ray.datasets.rows import Rows, joined, taken
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.archives import ArrayReader, array_names, open_archive
from tdjepa_ray.importing.formats.detection import file_log, is_log, memory_log
from tdjepa_ray.importing.log import Log
from tdjepa_ray.importing.parsing import cells
from tdjepa_ray.importing.parsing.reading import KEYS, ROW_NUMBERS, LogLayout, LogReader
from tdjepa_ray.importing.roles import Roles, following, listed, named_as, usual, usual_time
from tdjepa_ray.importing.source import files_in
from tdjepa_ray.storage import Location

_IMAGES = (".png", ".jpg", ".jpeg")
_LABELS = "label, labels, score, scores"
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(uu|g)?(id|idx|index|key|no|nr|num|number)\.?|(sample|row|record|frame|line|item|seq)s?(id)?)|.*[a-z]I[dD]|#"
)


@dataclass(frozen=True)
class Wanted:
    column: str  # observation or pixels
    original: str  # the columns that the agent's data had in that role, joined by commas
    labelled: bool


@dataclass(frozen=True)
class States:
    values: Any  # as they were given: their shape is not checked yet
    labels: Any = None  # None: if there are any, they are the last column of `values`
    follows: np.ndarray | None = None  # whether each row is one step after the row before, if the source tells


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike | Location)


def read_states(source: Any, wanted: Wanted) -> States:
    if is_path(source):
        return _from_place(Location.of(source), wanted)
    return _from_memory(source, wanted, "the table")


def _from_memory(source: Any, wanted: Wanted, where: str) -> States:
    if isinstance(source, list) and source and all(isinstance(row, Mapping) for row in source):
        source = {name: [row.get(name) for row in source] for name in source[0]}
    elif isinstance(source, Mapping) and any(map(np.isscalar, source.values())):  # a single row
        source = {name: [value] for name, value in source.items()}
    if isinstance(source, Mapping) or (hasattr(source, "__arrow_c_stream__") and np.ndim(source) != 1):
        return _from_log(memory_log(source, where), wanted)
    return States(source)


def _from_place(place: Location, wanted: Wanted) -> States:
    if not place.exists():
        raise UserError(f"{place} does not exist. Name a file or a folder of observations.")
    if place.is_folder() and (place / MANIFEST).exists():
        return _from_dataset(Dataset.open(place), wanted)
    if is_log(place):
        if (array := _lone_array(place)) is not None:
            return States(array)
        return _from_log(file_log(place, {"observation": wanted.original}), wanted)
    if images := [file for file in files_in(place).values() if _suffix(file) in _IMAGES]:
        return States(_frames(images))
    try:
        if _suffix(place) == ".npy":
            return States(np.lib.format.read_array(io.BytesIO(place.read()), allow_pickle=False))
        if _suffix(place) == ".json":
            return _from_memory(json.loads(place.read()), wanted, str(place))
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{place} cannot be read ({error}). Save it again, as plain numbers.") from None
    raise UserError(f"{place} is of no known format. Name a CSV, Parquet, .npy, .npz, JSON or PNG file, or a dataset.")


def _suffix(file: Location) -> str:
    return PurePosixPath(file.name).suffix.lower()


def _lone_array(file: Location) -> np.ndarray | None:
    """The only array of an .npz file, whatever it is called."""
    if _suffix(file) != ".npz" or file.is_folder():
        return None
    with file.open() as stream, open_archive(stream, file) as archive:
        names = array_names(archive)
        return ArrayReader(archive, names[0], file).read() if len(names) == 1 else None


def _frames(files: Sequence[Location]) -> np.ndarray:
    try:
        return cells.numbers(pa.array([file.read() for file in files], pa.large_binary()))
    except cells.BadCell as error:
        raise UserError(f"{files[error.index]} {error.problem}.") from None


def _from_dataset(dataset: Dataset, wanted: Wanted) -> States:
    needed = [wanted.column, *["reward"] * wanted.labelled]
    for name in needed:
        if name not in dataset.manifest.columns:
            raise UserError(f"{dataset.folder} has no column {name}, only: {listed(list(dataset.manifest.columns))}.")
    shards = map(dataset.read, range(len(dataset.manifest.shards)))
    rows = joined([{name: shard[name] for name in (*KEYS, *needed)} for shard in shards])
    if wanted.labelled:  # nothing arrived in an episode's first row, so it has no reward
        rows = taken(rows, np.flatnonzero(rows["step"]))
    return _in_order(rows, wanted.column)


def _from_log(log: Log, wanted: Wanted) -> States:
    with closing(log.parts()) as parts:
        first = next(parts, None)
    if first is None:
        raise UserError(f"{log.where} holds no observations. Add some.")
    roles = _roles(first.names, log, wanted)
    used = {name for names in roles.values() for name in names}
    reader = LogReader(log, LogLayout(roles, {}, [name for name in first.names if name not in used], {}), strict=True)
    chunks = list(reader.chunks())
    if not chunks:
        raise UserError(f"{log.where} holds no observations. Add a row for each.")
    rows = joined(chunks)
    if "reward" in rows and np.isnan(rows["reward"]).any():
        place = reader.place(rows, int(np.isnan(rows["reward"]).any(1).argmax()))
        raise UserError(f"In {place}, {roles['reward'][0]} is empty or NaN. Label that row, or remove it.")
    if "reward" in rows and not _labels(roles["reward"], log.where) and _counts_rows(rows["reward"]):
        name = roles["reward"][0]
        raise UserError(f"In {log.where}, {name} only counts the rows. Add a column reward, or call {name} that.")
    return _in_order(rows, wanted.column if wanted.column in rows else ({"observation", "pixels"} & set(rows)).pop())


def _labels(names: Sequence[str], where: str) -> list[str]:
    return usual("reward", names, where) or named_as("reward", names, {"reward": _LABELS})


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > 2 and not (values % 1).any() and bool((np.diff(np.sort(values, axis=None)) == 1).all())


def _in_order(rows: Rows, column: str) -> States:
    borders = [rows[key] for key in ("episode", "part") if key in rows and len(np.unique(rows[key])) > 1]
    if "step" not in rows and not borders:
        return States(rows[column], rows.get("reward"))
    # Without episodes, a step that goes back begins a new one, so sorting by it would interleave them.
    order = np.lexsort([rows["step"], *borders] if set(KEYS) <= set(rows) else [np.arange(len(rows[column])), *borders])
    follows = [np.diff(border[order]) == 0 for border in borders]
    follows += [np.diff(rows["step"][order]) == 1] if "step" in rows else []
    rows = taken(rows, order)
    return States(rows[column], rows.get("reward"), np.append(False, np.all(follows, axis=0)))


def _roles(names: Sequence[str], log: Log, wanted: Wanted) -> Roles:
    """The observation has the names that it had in the agent's data, or a usual one, or is all that is left."""
    where, names = log.where, [name for name in names if not ROW_NUMBERS.fullmatch(name)]
    state = _original_columns(names, wanted.original, where) or list(log.columns.get("observation", ()))
    state = state or usual(wanted.column, names, where) or usual("observation", names, where)
    others = [name for name in names if name not in state]
    roles = {key: usual(key, others, where) for key in KEYS if wanted.column == "pixels"}  # for stacking frames
    label = _labels(others, where)
    known = {*label, *(name for role in (*KEYS, "action") for name in usual(role, others, where))}
    known |= {*usual_time(others), *filter(_IDENTIFIER.fullmatch, others)}
    rest = [name for name in others if name not in known]
    unnamed = all(name.isdecimal() for name in rest)
    if not rest + state or (not state and "," in wanted.original and not unnamed):
        expected = wanted.original or wanted.column
        raise UserError(f"{where} has the columns {listed(names)}, but not the observation's. Call them {expected}.")
    if wanted.labelled and (state or label or not unnamed):
        roles["reward"] = label or (rest if state else [])
        if len(roles["reward"]) != 1:
            raise UserError(f"{where} needs one column of labels, but has: {listed(names)}. Call it reward.")
        # As in an import, a transition's reward is for the state that it arrives in.
        state = state and (following("observation", state, others, where) or state)
    return {role: columns for role, columns in (roles | {"observation": state or rest}).items() if columns}


def _original_columns(names: Sequence[str], original: str, where: str) -> list[str]:
    """Those that the agent's data was imported from, in its order."""
    places = {name: f", {original}, ".find(f", {name}, ") for name in names}
    exact = sorted((name for name in names if places[name] >= 0), key=places.__getitem__)
    if ", ".join(exact) == original:  # even if the names hold commas themselves
        return exact
    found = {word: named_as("observation", names, {"observation": word}) for word in original.split(", ")}
    if missing := any(found.values()) and [word for word, columns in found.items() if not columns]:
        raise UserError(f"{where} lacks the column {missing[0]}. An observation is {original}.")
    return [name for columns in found.values() for name in columns]
