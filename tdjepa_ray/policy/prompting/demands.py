"""`--hold`, `--limit` and `--rate`: from what the user typed to entries and numbers."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.planning.limits import Limit, Limits
from tdjepa_ray.runs.config import DataFacts, RunConfig

Name = str | int  # a column as it was imported, or an entry's number
Holds = Mapping[Name, float | None] | Iterable[Name] | Name  # a name may end in =VALUE
Bounds = Mapping[Name, tuple[float | None, float | None]] | Iterable[str] | str  # (low, high), or as NAME<=VALUE
Rates = Mapping[Name, float] | Iterable[str] | str
_SIGNS = {"<=": 1.0, "<": 1.0, "≤": 1.0, ">=": -1.0, ">": -1.0, "≥": -1.0}


@dataclass(frozen=True)
class Demands:
    held: list[int] = field(default_factory=list)
    target: list[float] | None = None  # if every held entry was given a value
    limits: Limits = field(default_factory=Limits)
    rates: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, config: RunConfig, hold: Holds | None, limits: Bounds | None, rates: Rates | None) -> Self:
        data = config.data
        if config.pixels and (hold is not None or limits):
            raise UserError("This agent sees frames, which have no entry to --hold or --limit. Train one from states.")
        held = _assignments("--hold", hold, data, "observation")
        if hold is not None and not held:
            raise UserError("--hold names nothing. Name an entry of the observation.")
        values = [value for value in held.values() if value is not None]
        if 0 < len(values) < len(held):
            raise UserError("Give a value with every --hold or with none, since the file's `target` is one vector.")
        most = _assignments("--rate", rates, data, "action")
        for entry, rate in most.items():
            if rate is None or rate <= 0:
                raise UserError(f"--rate needs a value above zero, such as --rate {data.names('action')[entry]}=5.")
        demands = cls(list(held), values or None, Limits(_limits(limits, data)), most)  # type: ignore[arg-type]
        demands._check_agreement(data.names("observation"))
        return demands

    def _check_agreement(self, names: list[str]) -> None:
        wanted = [(entry, value, "set-point") for entry, value in zip(self.held, self.target or (), strict=False)]
        wanted += [(limit.entry, limit.bound, "other limit") for limit in self.limits.each if limit.sign < 0]
        for entry, sign, bound in self.limits.each:
            for other, value, what in wanted:
                if other == entry and sign * (value - bound) > 0 and (sign > 0 or what == "set-point"):
                    raise UserError(
                        f"The limit {bound:g} on {names[entry]} rules out its {what}, {value:g}. Change one."
                    )


def _assignments(option: str, given: Any, data: DataFacts, column: str) -> dict[int, float | None]:
    pairs = (
        given.items() if isinstance(given, Mapping) else [_split(word, data.names(column)) for word in _listed(given)]
    )
    found: dict[int, float | None] = {}
    for name, value in pairs:
        if (entry := _entry(name, data, column)) in found:
            raise UserError(f"{option} names {data.names(column)[entry]} twice. Keep one.")
        found[entry] = None if value is None else _number(option, name, value)
    return found


def _split(word: Name, names: list[str]) -> tuple[Name, str | None]:
    if not isinstance(word, str) or word in names or "=" not in word:
        return word, None
    name, _, value = word.rpartition("=")
    return name, value


def _limits(given: Any, data: DataFacts) -> list[Limit]:
    parts: list[tuple[Name, float, Any]] = []
    if isinstance(given, Mapping):
        for name, ends in given.items():
            if not isinstance(ends, tuple | list) or len(ends) != 2:
                raise UserError(f"The limit of {name} is {ends!r}. Give (low, high), with None for an open end.")
            parts += [(name, sign, end) for sign, end in zip((-1.0, 1.0), ends, strict=True) if end is not None]
    for word in () if isinstance(given, Mapping) else _listed(given):
        if not (found := re.fullmatch(r"(.+?)(<=|>=|[<>≤≥])([^<>=]+)", str(word))):
            raise UserError(f"--limit {word} is not understood. Write it in quotes, as 'NAME<=50' or 'NAME>=0'.")
        parts.append((found[1], _SIGNS[found[2]], found[3]))
    return [Limit(_entry(name, data, "observation"), sign, _number("--limit", name, end)) for name, sign, end in parts]


def _listed(given: Any) -> list[Name]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _entry(name: Name, data: DataFacts, column: str) -> int:
    names, text = data.names(column), str(name).strip()
    if isinstance(name, str) and text in names:
        return names.index(text)
    if text.isdecimal() and int(text) < len(names):
        return int(text)
    if column == "observation" and text in (data.source.entry_names("action", data.action_size) or ()):
        raise UserError(f"{text} is an action. --hold and --limit take observations: {', '.join(names)}.")
    raise unknown(f"entry of the {column}", text, names)


def _number(option: str, name: Name, value: Any) -> float:
    try:
        if abs(number := float(value.replace("−", "-") if isinstance(value, str) else value)) < 1e30:
            return number
    except TypeError, ValueError:
        pass
    raise UserError(f"In {option} {name}, the value {value!r} is no finite number. Write it as 45.5, with no unit.")
