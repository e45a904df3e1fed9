"""`tdjepa data import`."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.api.data.inspecting import drift
from tdjepa_ray.api.data.writing import write_dataset
from tdjepa_ray.datasets.actions import Bounds
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.writer import Recipe, WriteJob
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.importing.formats.exorl import exorl_source, is_exorl
from tdjepa_ray.importing.formats.ogbench import is_ogbench, ogbench_source
from tdjepa_ray.importing.source import ImportSource
from tdjepa_ray.storage import Location, Where

logger = logging.getLogger(__name__)

Columns = Mapping[str, str | Sequence[str]]
Entries = str | Sequence[str | int]  # names or numbers
Valid = Mapping[str, tuple[float | None, float | None]]


def import_(
    path: Where | Mapping[str, Any] | Sequence[Any] | Any,
    out: Where,
    *,
    domain: str | None = None,
    columns: Columns | None = None,
    on_arrival: bool = False,
    unsquash: bool = False,
    valid: Valid | None = None,
    as_logged: bool = False,
    discrete: Entries = (),
    continuous: Entries = (),
    address: str | None = None,
) -> dict[str, Any]:
    """Convert files, arrays, a table or a list of episodes, and return the dataset's summary and `drift`.

    `columns` names the columns of a role, as in `{"observation": ["temperature", "pressure"]}`. With `on_arrival`, a
    row's reward and flags are for arriving in it, not for its action. `unsquash` maps [-1, 1] to the domain's actions.
    `valid` gives the range of a column's real values, as in `{"valve": (0, 100)}`. With `as_logged`, no other finite
    value is taken for a bad reading, and no jump for a reset. `discrete` and `continuous` name entries of the action
    whose values are misleading: one with a few values is otherwise discrete.
    """
    named = None if domain is None else domains.domain(domain)
    if unsquash and named is None:
        raise UserError("--unsquash maps actions to a domain's bounds. Name it with --domain.")
    if named and (discrete or continuous):
        raise UserError(f"{named.name} settles which actions are discrete. Leave out --discrete and --continuous.")
    folder = Location.of(out)
    place = Location.of(path) if isinstance(path, str | os.PathLike | Location) else None
    source = source_of(path if place is None else place, folder, columns or {}, on_arrival, valid, as_logged)
    origin = Origin(
        kind=source.kind,
        self_collected=False,
        domain=_domain_of(source, place, named),
        details={"episodes": source.episodes, "fingerprint": source.fingerprint}
        | ({"unsquashed": unsquash} if source.suite is None or unsquash else {}),
        original_names=source.original_names,
        **source.findings,
    )
    size = source.sizes["action"]
    told = {
        kind: _numbers(entries, origin.names("action", size))
        for kind, entries in [("discrete", discrete), ("continuous", continuous)]
        if entries
    }
    if len(told) > 1 and set(told["discrete"]) & set(told["continuous"]):
        raise UserError("--discrete and --continuous name the same entry. Keep one.")
    origin = origin.model_copy(update={"details": origin.details | told})
    kinds = dict(enumerate(source.discrete)) if len(source.discrete) == size and not named else {}
    kinds |= {k: kind == "discrete" for kind, numbers in told.items() for k in numbers}
    bounds, jobs = None if origin.domain is None else domains.domain(origin.domain).action_bounds, source.jobs
    if unsquash and bounds:
        jobs = [replace(job, produce=partial(_unsquashed, job, bounds)) for job in jobs]
    elif source.kind == "rllib":
        logger.warning(
            "With normalize_actions, its default, RLlib records actions before it scales them for the environment. "
            "They are kept as recorded. To get the environment's, say --domain ID --unsquash."
        )
    recipe = Recipe(origin, source.episodes, jobs, bounds, place, named.action_levels if named else [], kinds)
    # Arrays are in this process already, and a task would need a copy of them.
    info = write_dataset(recipe, folder, "Importing", address, here=place is None)
    return info | {"drift": drift(Dataset.open(folder))}


def source_of(
    data: Any,
    out: Location,
    columns: Columns,
    on_arrival: bool = False,
    valid: Valid | None = None,
    as_logged: bool = False,
) -> ImportSource:
    """What a `Location` or data in memory holds. This starts no Ray."""
    if isinstance(data, Location):
        if not data.exists():
            raise UserError(f"{data} does not exist. Name the file or folder to import.")
        if not (columns or on_arrival or valid):
            if is_ogbench(data):
                return ogbench_source(data)
            if is_exorl(data):
                return exorl_source(data)
        if f"{out}/".startswith(f"{data}/"):
            raise UserError(f"--out {out} lies in {data}, and would be read as input. Name a folder outside it.")

    from tdjepa_ray.importing.converting import log_source
    from tdjepa_ray.importing.formats.detection import file_log, memory_log

    log = file_log(data, columns) if isinstance(data, Location) else memory_log(data)
    return log_source(replace(log, on_arrival=log.on_arrival or on_arrival), columns, valid or {}, as_logged)


def _numbers(entries: Entries, names: list[str]) -> list[int]:
    """Of those entries of the action, whose `names` are given."""
    known = {str(k): k for k in range(len(names))} | {name.casefold(): k for k, name in enumerate(names)}
    asked = [
        word.strip() for each in ([entries] if isinstance(entries, str) else entries) for word in str(each).split(",")
    ]
    for word in asked:
        if word.casefold() not in known:
            raise unknown("entry of the action", word, names)
    return sorted({known[word.casefold()] for word in asked})


def _unsquashed(job: WriteJob, bounds: Bounds) -> Iterator[Rows]:
    """As RLlib's `unsquash_action` does it."""
    low, high = np.array(bounds, np.float32)
    for rows in job.produce():
        yield rows | {"action": np.clip(low + (rows["action"] + 1) * (high - low) / 2, low, high)}


def _domain_of(source: ImportSource, place: Location | None, named: domains.Domain | None) -> str | None:
    """The named domain if the data fits it. Otherwise the one that fits, told from its twins by the file's name."""

    def misfits(domain: domains.Domain) -> dict[str, int]:
        sizes = {"observation": domain.observation_size, "action": domain.action_size, "physics": domain.physics_size}
        if "observation" not in source.sizes:  # the data has frames in its place
            del sizes["observation"]
        return {column: size for column, size in sizes.items() if size and source.sizes.get(column) != size}

    if named is not None:
        for column, size in misfits(named).items():
            found = f"has {source.sizes[column]} entries" if column in source.sizes else "is missing"
            raise UserError(f"In {place or 'the data'}, {column} {found}, but {named.name} has {size}. Check --domain.")
        return named.name
    if source.suite is None or place is None:  # equal sizes say nothing about the user's own system
        return None
    fitting = [name for name, each in domains.DOMAINS.items() if each.suite == source.suite and not misfits(each)]
    if not fitting:
        logger.warning("The data fits no built-in domain. It will train, but has no named tasks to be evaluated on.")
        return None
    chosen = fitting if len(fitting) == 1 else [name for name in fitting if name in place.name.lower()]
    if len(chosen) != 1:
        raise UserError(f"{place} could be from {' or '.join(fitting)}. Say which with --domain.")
    logger.info("The data has the shapes of %s, and is taken to be from there.", chosen[0])
    return chosen[0]
