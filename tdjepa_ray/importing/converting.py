"""A log as a `ImportSource`. It is converted once to check it and to plan the shards, and again to write them."""

import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import zip_longest
from typing import Any

from tdjepa_ray.datasets.rows import Rows, digest, joined, segment_starts, taken
from tdjepa_ray.datasets.writer import SHARD_BYTES, WriteJob
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.log import Log
from tdjepa_ray.importing.parsing.account import BY_CLOCK, CLASH, JUMP
from tdjepa_ray.importing.parsing.reading import LogReader, layout_of, row_bytes
from tdjepa_ray.importing.repairs.episodes import Aligner, kept_name
from tdjepa_ray.importing.repairs.ordering import ordered
from tdjepa_ray.importing.repairs.repairing import Repairs, Valid
from tdjepa_ray.importing.repairs.survey import Survey, survey
from tdjepa_ray.importing.roles import Choices, Roles
from tdjepa_ray.importing.source import ImportSource, fingerprint

logger = logging.getLogger(__name__)

_UNIT_IN_NAME = re.compile(r"\S\s*[\[(]([^\d\s\[\]()][^\[\]()]*|1/\w+)[\])]$")  # as Level [cm], but not obs[3]


def log_source(log: Log, choices: Choices, valid: Valid, as_logged: bool) -> ImportSource:
    layout = layout_of(log, choices)
    if layout.has_next and log.on_arrival:
        raise UserError(f"{log.where} has next states, so its rewards and flags are its actions'. Drop --on-arrival.")
    logger.info("Checking %s, with %s.", log.where, _told(layout.roles))
    plan = survey(log, layout)
    roles = plan.layout.roles
    if plan.layout.outcomes and not log.on_arrival:
        logger.info(
            "These columns are moved to the row arrived in, as a reward is: %s.", ", ".join(plan.layout.outcomes)
        )
    repairs = Repairs(valid, as_logged or log.exact or "physics" in roles)
    aligner, shards = _shards(log, plan, repairs, SHARD_BYTES)
    digests, rows = [], {}
    for rows in shards:
        digests.append(digest(rows))
    _refuse_if_misread(aligner, has_transitions=bool(digests))
    episodes = int(rows["episode"][-1]) + 1
    aligner.reader.account.report()
    _warn_of_doubts(aligner, episodes)
    # The time is kept under its own name.
    names = {role: ", ".join(columns) for role, columns in roles.items() if role != "time"}
    if "observation" not in rows:  # it held frames
        names = {role.replace("observation", "pixels"): columns for role, columns in names.items()}
    entries: Roles = {role: aligner.reader.entry_names(role) for role in ("observation", "action") if role in rows}
    names |= {role: ", ".join(each) for role, each in entries.items() if set(roles[role]) <= set(log.entries)}
    return ImportSource(
        kind=log.kind,
        suite=None,
        fingerprint=fingerprint(digests),
        original_names=names | {kept_name(name): name for name in plan.layout.further if kept_name(name) != name},
        sizes={name: rows[name].shape[1] for name in ("observation", "action", "physics") if name in rows},
        episodes=episodes,
        # A row's number depends on all the rows before it, so one task streams through the log.
        jobs=[WriteJob(range(len(digests)), partial(_checked_shards, log, plan, repairs, SHARD_BYTES, digests))],
        findings=_findings(aligner, entries),
        discrete=log.discrete if roles["action"] == log.columns.get("action") else (),
    )


def _findings(aligner: Aligner, entries: dict[str, list[str]]) -> dict[str, Any]:
    reader, paces = aligner.reader, aligner.repairs.paces
    names = [name for each in entries.values() for name in each]
    units = {name: found[1] for name in names if (found := _UNIT_IN_NAME.search(name))}
    pace = paces.get("time") or paces.get("step")
    counts_steps = pace and not paces.get("time") and pace.period == 1 and reader.layout.clocks["step"].kind == "number"
    # The entries of a lone vector have only their numbers.
    named = {
        role: each for role, each in entries.items() if each[-1] != f"{reader.layout.roles[role][0]}[{len(each) - 1}]"
    }
    return {
        "entries": named,
        "units": units | {name: unit for name, unit in reader.units.items() if name in names},
        "period": pace.period if pace and not counts_steps else None,
        "rows": reader.account.counts(),
    }


def _refuse_if_misread(aligner: Aligner, has_transitions: bool) -> None:
    """A few faults cost their own transitions. A fault in every episode means that the log was misunderstood."""
    reader, signs = aligner.reader, aligner.signs
    log, layout, account = reader.log, reader.layout, reader.account
    action = layout.roles["action"][0]
    if signs.rewarded_end and signs.empty_ends == signs.ends and not log.on_arrival:
        raise UserError(
            f"In {signs.rewarded_end}, {layout.roles['reward'][0]} has a value but {action} is empty or NaN. If "
            "rewards and flags are for arriving in their row, say --on-arrival. Otherwise mend the row."
        )
    if has_transitions and signs.empty_starts == signs.ends > 1:
        raise UserError(
            f"In {log.where}, {action} is empty in the first row of every episode, as if each action led into its "
            "row. Move the actions one row up, to the state that they were taken in."
        )
    if 2 * sum(account.splits[reason] for reason in BY_CLOCK) > signs.links:
        reason = max(BY_CLOCK, key=account.splits.__getitem__)
        several = "If it holds several systems, name their ids with --column episode=NAME. " * (reason == CLASH)
        raise UserError(
            f"By {', '.join(layout.roles[layout.clock])}, most rows of {log.where} do not follow each other ({reason}, "
            f"first in {account.firsts[True, reason]}). {several}If the rows are in order and evenly spaced, say "
            f"--column {layout.clock}= with no name."
        )
    if not has_transitions:
        for _ in LogReader(log, layout, strict=True).chunks():  # names the first cell that cannot be read
            pass
        causes = " ".join(account.lines()) or "Check its episode ids."
        raise UserError(f"{log.where} has no transition: an episode needs two rows at least. {causes}")


def _warn_of_doubts(aligner: Aligner, episodes: int) -> None:
    reader, signs = aligner.reader, aligner.signs
    log, layout = reader.log, reader.layout
    if (pace := aligner.repairs.paces.get(layout.clock)) and not pace.regular and not layout.has_next:
        logger.warning(
            "%s is unevenly spaced, but every row counts as one step. Resample the log to one period if that matters.",
            ", ".join(layout.roles[layout.clock]),
        )
    if 2 * reader.account.splits[JUMP] > signs.links:
        logger.warning(
            "Few next states are the state of another row, so episodes cannot be rebuilt. Methods that learn from "
            "single transitions will train, and those that need sequences will not."
        )
    if layout.has_next:  # which confirm how the rows were read
        return
    if not (log.episodic or layout.marks_episodes or "step" in layout.roles):
        logger.warning(
            "No column marks resets, and only those that make the state leap can be found. "
            "If one does, say --column episode=NAME or --column truncated=NAME."
        )
    if signs.idle_outcomes and signs.idle_rows == signs.idle_ends == episodes and not log.on_arrival:
        logger.warning(
            "Only the last row of each episode has a zero action, and it has a reward or is terminal. "
            "If rewards and flags are for arriving in their row, import again with --on-arrival."
        )


def _told(roles: Roles) -> str:
    spans = {role: ",".join(names) if len(names) < 5 else f"{names[0]},…,{names[-1]}" for role, names in roles.items()}
    return " ".join(f"{role}={span}" for role, span in spans.items())


def _shards(log: Log, plan: Survey, repairs: Repairs, size: int) -> tuple[Aligner, Iterator[Rows]]:
    aligner = Aligner(LogReader(log, plan.layout), repairs)
    return aligner, _cut(aligner.aligned(ordered(aligner.reader, plan.to_sort)), size)


def _checked_shards(log: Log, plan: Survey, repairs: Repairs, size: int, digests: list[str]) -> Iterator[Rows]:
    for rows, expected in zip_longest(_shards(log, plan, repairs, size)[1], digests):
        if rows is None or digest(rows) != expected:
            raise UserError(f"{log.where} changed while it was imported. Import a copy that nothing writes to.")
        yield rows


def _cut(chunks: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Shards that end at the first segment's end past `size` bytes."""
    held: list[Rows] = []
    count = 0
    for rows in chunks:
        while len(rows["step"]):
            capacity = max(size // row_bytes(rows), 1) - count
            borders = segment_starts(rows)
            stop = next(iter(borders[borders >= capacity]), None)
            held.append(taken(rows, slice(stop)))
            count += len(held[-1]["step"])
            if stop is None:
                break
            shard, held, count, rows = joined(held), [], 0, taken(rows, slice(stop, None))
            yield shard
    if held:
        yield joined(held)
