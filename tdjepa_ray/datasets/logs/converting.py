"""A log as a `Source`. It is converted once to check it and to plan the shards, and again to write them."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest

import numpy as np

from tdjepa_ray.datasets.logs.episodes import Aligner, kept_name
from tdjepa_ray.datasets.logs.log import Log
from tdjepa_ray.datasets.logs.ordering import Survey, joined, ordered, survey, taken
from tdjepa_ray.datasets.logs.reading import KEYS, Reader, layout_of, row_bytes
from tdjepa_ray.datasets.logs.roles import Choices, Roles
from tdjepa_ray.datasets.rows import SEGMENT, Rows, digest
from tdjepa_ray.datasets.source import Source, fingerprint
from tdjepa_ray.datasets.writer import SHARD_BYTES, Job
from tdjepa_ray.errors import UserError

logger = logging.getLogger(__name__)


def log_source(log: Log, choices: Choices) -> Source:
    layout = layout_of(log, choices)
    roles = layout.roles
    has_next = any(role.startswith("next_") for role in roles)
    if has_next and log.on_arrival:
        raise UserError(f"{log.where} has next states, so its rewards and flags are its actions'. Drop --on-arrival.")
    logger.info("Checking %s, with %s.", log.where, _told(roles))
    plan = survey(log, layout)
    aligner, shards = _shards(log, plan, SHARD_BYTES)
    digests, rows = [], {}
    for rows in shards:
        digests.append(digest(rows))
    if not digests:
        raise UserError(f"{log.where} has no transition: an episode needs two rows at least. Check its episode ids.")
    episodes = int(rows["episode"][-1]) + 1
    if aligner.lone_rows:
        logger.warning("Episodes of one row hold no transition. Left out: %d.", aligner.lone_rows)
    if not has_next:
        _warn_of_doubts(log, roles, aligner, episodes)
    names = {role: ", ".join(columns) for role, columns in roles.items()}
    if "observation" not in rows:  # it held frames
        names = {role.replace("observation", "pixels"): columns for role, columns in names.items()}
    return Source(
        kind=log.kind,
        suite=None,
        fingerprint=fingerprint(digests),
        original_names=names | {kept_name(name): name for name in plan.layout.further if kept_name(name) != name},
        sizes={name: rows[name].shape[1] for name in ("observation", "action", "physics") if name in rows},
        episodes=episodes,
        # A row's number depends on all the rows before it, so one task streams through the log.
        jobs=[Job(range(len(digests)), partial(_checked_shards, log, plan, SHARD_BYTES, digests))],
    )


def _warn_of_doubts(log: Log, roles: Roles, aligner: Aligner, episodes: int) -> None:
    """Without next states, nothing in the rows can confirm how they were read."""
    if not (log.episodic or any(role in roles for role in (*KEYS, "truncated", "done"))):
        logger.warning(
            "No column marks resets, so an episode runs to a terminal state or to its file's end. "
            "If one does, say --column episode=NAME or --column truncated=NAME."
        )
    if aligner.idle_outcomes and aligner.idle_rows == aligner.idle_ends == episodes and not log.on_arrival:
        logger.warning(
            "Only the last row of each episode has a zero action, and it has a reward or is terminal. "
            "If rewards and flags are for arriving in their row, import again with --on-arrival."
        )


def _told(roles: Roles) -> str:
    spans = {role: ",".join(names) if len(names) < 5 else f"{names[0]},…,{names[-1]}" for role, names in roles.items()}
    return " ".join(f"{role}={span}" for role, span in spans.items())


def _shards(log: Log, plan: Survey, size: int) -> tuple[Aligner, Iterator[Rows]]:
    aligner = Aligner(Reader(log, plan.layout))
    return aligner, _cut(aligner.aligned(ordered(aligner.reader, plan.to_sort)), size)


def _checked_shards(log: Log, plan: Survey, size: int, digests: list[str]) -> Iterator[Rows]:
    for rows, expected in zip_longest(_shards(log, plan, size)[1], digests):
        if rows is None or digest(rows) != expected:
            raise UserError(f"{log.where} changed while it was imported. Import a copy that nothing writes to.")
        yield rows


def _cut(chunks: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Shards that end at the first segment's end past `size` bytes."""
    held: list[Rows] = []
    count = 0
    for rows in chunks:
        while len(rows["step"]):
            room = max(size // row_bytes(rows), 1) - count
            borders = np.flatnonzero(rows["step"] % SEGMENT == 0)
            stop = next(iter(borders[borders >= room]), None)
            held.append(taken(rows, slice(stop)))
            count += len(held[-1]["step"])
            if stop is None:
                break
            shard, held, count, rows = joined(held), [], 0, taken(rows, slice(stop, None))
            yield shard
    if held:
        yield joined(held)
