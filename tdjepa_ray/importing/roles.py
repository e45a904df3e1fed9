"""Which columns play which role."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.importing.source import natural_order

Roles = dict[str, list[str]]
Choices = Mapping[str, str | Sequence[str]]

STATES = ("observation", "pixels", "physics")
FLAGS = ("terminated", "truncated", "done")
# Without case or punctuation. Names after the bar often mean something else, and count only if no other is there.
_USUAL = {
    "episode": "episode episodes episodeid episodeids episodeindex episodeidx episodenumber epsid epid"
    " | ep trajectory trajectoryid traj trajid rollout rolloutid run runid trial trialid",
    "step": "step steps stepid stepindex stepidx stepnumber | timestep timesteps frameindex t",
    "first": "isfirst episodestart episodestarts",
    "observation": "observation observations obs | state states",
    "pixels": "pixels | image images frames rgb",
    "physics": "physics",
    "action": "action actions | act acts",
    "reward": "reward rewards | rew rews",
    "terminated": "terminated terminateds termination terminations terminal terminals isterminal",
    "truncated": "truncated truncateds truncation truncations timeout timeouts timelimittruncated",
    "done": "episodeterminals episodeends islast | done dones",
}
ROLES = (*_USUAL, "time", *(f"next_{state}" for state in STATES), "outcome", "ignore")
_TIMES = (
    r"(datetime|timestamp|zeitstempel)(utc|local|s|ms|us|ns)?",
    r"(elapsed)?time(utc|local|s|sec|seconds|ms|us|ns|min|h)?|elapsed(s|ms)?|seconds|(uhr)?zeit",
)
_EARNINGS = "reward|profit|cost|revenue|penalty|bonus|payoff|success"
OUTCOME_NAMES = rf"(?i)^(is.)?({_EARNINGS})s?($|[\W_])(?!to.go)|[\W_]({_EARNINGS})s?$|^next\."
_SINGLE = ("step", "first", "pixels", "next_pixels", *FLAGS)


def assign(names: Sequence[str], choices: Choices, where: str) -> Roles:
    """The columns of each role that has any: those chosen, and otherwise those with a usual name."""
    chosen = {_role(role): choice for role, choice in choices.items()}
    roles = {role: _chosen(role, choice, names, where) for role, choice in chosen.items() if role != "ignore"}
    taken = {*named_as("ignore", names, choices), *(name for columns in roles.values() for name in columns)}
    taken -= set(roles.pop("outcome", ()))  # those stay further columns
    free = [name for name in names if name not in taken]
    for role in _USUAL:
        if role not in roles:
            roles[role] = usual(role, free, where)
    roles.setdefault("time", usual_time(free))
    for state in STATES:
        if roles[state] and f"next_{state}" not in roles:
            roles[f"next_{state}"] = following(state, roles[state], free, where)
    roles = {role: columns for role, columns in roles.items() if columns}
    _check(roles, names, where)
    _check_flags(roles, names, set(chosen), where)
    return roles


def usual(role: str, names: Sequence[str], where: str) -> list[str]:
    """Those of `names` that the role usually has."""
    return _usual(role, [tier.split() for tier in _USUAL[role].split("|")], names, where)


def usual_time(names: Sequence[str]) -> list[str]:
    """The column that tells the time, or the two that tell the date and the time of day."""
    stamps, times = ([name for name in names if re.fullmatch(form, _plain(name))][:1] for form in _TIMES)
    return stamps or [name for name in names if _plain(name) in ("date", "datum")][:1] + times


def is_header(names: Sequence[str], choices: Choices) -> bool:
    """Whether these words name the actions or the observations."""
    roles = "action", "observation"
    return any(named_as(role, names, each) for role in roles for each in (choices, {role: _any_usual(role)}))


def named_as(role: str, names: Sequence[str], choices: Choices) -> list[str]:
    """Those of `names` that were chosen for the role."""
    words = [word for key, choice in choices.items() if _role(key) == role for word in _words(choice, names)]
    return [name for word in words for name in _meant(word, names)]


def is_chosen(role: str, choices: Choices) -> bool:
    return any(_role(key) == role for key in choices)


def _any_usual(role: str) -> list[str]:
    return _USUAL[role].replace("|", "").split()


def _meant(word: str, names: Sequence[str]) -> list[str]:
    if word in names:
        return [word]
    return [name for name in names if _plain(name) == _plain(word)] or _family(word, names)


def _role(word: str) -> str:
    for role in ROLES:
        if _plain(role) == _plain(word):
            return role
    raise unknown("--column role", word, ROLES)


@lru_cache(2**14)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _family(word: str, names: Sequence[str]) -> list[str]:
    """The column of that name, or those numbered after it (`obs_0`), or those in its group (`obs/speed`)."""
    stem = _plain(word)
    numbered = re.compile(rf"{re.escape(stem)}\d*")
    found = [name for name in names if numbered.fullmatch(_plain(name)) or _plain(name.split("/")[0]) == stem]
    return sorted(found, key=lambda name: natural_order(_plain(name)))


def _words(choice: str | Sequence[str], names: Sequence[str]) -> list[str]:
    texts = [choice] if isinstance(choice, str) else [str(each) for each in choice]
    return [word.strip() for text in texts for word in ([text] if text in names else text.split(",")) if word.strip()]


def _chosen(role: str, choice: str | Sequence[str], names: Sequence[str], where: str) -> list[str]:
    columns = []
    for word in _words(choice, names):
        found = _meant(word, names)
        if not found:
            raise UserError(f"--column {role}={word} names no column of {where}, which has: {listed(names)}.")
        columns += _one_vector(role, found, where)
    return columns


def _usual(role: str, tiers: list[list[str]], names: Sequence[str], where: str) -> list[str]:
    if role.removeprefix("next_") not in ("observation", "physics", "action", "reward"):
        names = [name for name in names if not name[-1:].isdigit()]  # `t_1` is no step
    for words in tiers:
        families = [family for word in words if (family := _family(word, names))]
        if len(families) > 1:
            raise _either(role, families[0][0], families[1][0], where)
        if families:
            return _one_vector(role, families[0], where)
    return []


def _one_vector(role: str, family: list[str], where: str) -> list[str]:
    for before, after in pairwise(name for name in family if "/" not in name):
        first, second = (re.search(r"\d+$", _plain(name)) for name in (before, after))
        if not first or not second or int(first[0]) == int(second[0]):
            raise _either(role, before, after, where)
        if int(second[0]) != int(first[0]) + 1:
            raise UserError(
                f"In {where}, a column is missing between {before} and {after}. "
                f"Add it, or list the columns with --column {role}=NAME,NAME."
            )
    return family


def _either(role: str, first: str, second: str, where: str) -> UserError:
    return UserError(f"In {where}, {first} or {second} could be the {role}. Say which with --column {role}=NAME.")


def following(state: str, columns: list[str], names: Sequence[str], where: str) -> list[str]:
    """The columns that hold a state one step later: `next_speed` for `speed`, or those with a usual name."""
    by_plain = {_plain(name): name for name in names}
    twins = [by_plain.get(f"next{_plain(name)}") or by_plain.get(f"{_plain(name)}next") for name in columns]
    if all(twins):
        return [twin for twin in twins if twin]
    forms = [form for word in _any_usual(state) for form in (f"next{word}", f"new{word}", f"{word}next")]
    found = _usual(f"next_{state}", [forms], names, where)
    if any(twins) and not found:
        raise UserError(
            f"In {where}, {columns[twins.index(None)]} has no next value, as others of the {state} have. "
            f"Name them all with --column next_{state}=NAME,NAME, or none with --column next_{state}=."
        )
    return found


def _check(roles: Roles, names: Sequence[str], where: str) -> None:
    for needed in (("observation", "pixels"), ("action",)):
        if not any(role in roles for role in needed):
            raise UserError(
                f"{where} has no column known as the {needed[0]}, only: {listed(names)}. "
                f"Name one or several with --column {needed[0]}=NAME,NAME."
            )
    for role in _SINGLE:
        if len(roles.get(role, ())) > 1:
            raise UserError(f"In {where}, the {role} would be {listed(roles[role])}. Name one: --column {role}=NAME.")
    if any(f"next_{state}" in roles for state in STATES):
        for state in STATES:
            if (state in roles) != (f"next_{state}" in roles):
                lacking = f"next_{state}" if state in roles else state
                raise UserError(
                    f"{where} has next states, but no {lacking}. "
                    f"Name it with --column {lacking}=NAME, or leave its twin out with --column ignore=NAME."
                )


def final_rows(roles: Roles) -> list[str]:
    """The flags that RLDS sets in a row that holds only the final state."""
    flags = [role for role in FLAGS if role in roles]
    named = {_plain(roles[role][0]): role for role in ("first", *flags) if role in roles}
    if "islast" in named:
        return [named["islast"]]
    return [named["isterminal"]] if {"isfirst", "isterminal"} <= set(named) else []


def _check_flags(roles: Roles, names: Sequence[str], chosen: set[str], where: str) -> None:
    flags = [role for role in FLAGS if role in roles]
    if len(flags) != 1:
        return
    (name,) = roles[flags[0]]
    if flags == ["done"] and _plain(name) in _USUAL["done"].split("|")[0].split():  # these say only that it ends
        return
    # D4RL's `terminals` are terminations, and come with rewards. OGBench's are time limits.
    like_ogbench = "reward" not in roles or not {"qpos", "masks", "valids"}.isdisjoint(names)
    if flags == ["done"] or (name == "terminals" and like_ogbench and flags[0] not in chosen):
        raise UserError(
            f"In {where}, {name} could mark terminal states or time limits. Say --column terminated={name} if "
            f"nothing could follow such a step, or --column truncated={name} if the episode was only cut short."
        )


def listed(names: Sequence[str]) -> str:
    return ", ".join([repr(name[:40])[1:-1] for name in names[:30]] + ["…"] * (len(names) > 30)) or "none"
