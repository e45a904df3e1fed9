"""What a policy will do in closed loop, beside the log and beside doing nothing, and whether that would do harm."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tdjepa_ray.planning import measures
from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.planning.imagination import Episodes
from tdjepa_ray.planning.limits import Limits
from tdjepa_ray.planning.objective import Objective

# An interval allows for the model's own error, which is largest in a fast approach that the log seldom shows.
_WIDER, _RESOLUTION = 1.25, 1e-3  # a factor, and deviations of the data
_TRANSIENT, _OVERSHOOT = 0.15, 0.01  # shares of the return that the approach costs, and of its distance
_AT_MOST = 0.05  # of the episodes may break a limit, or of the time lie outside the data
_MORE_DATA = "Log the system near what you ask for, with actions that vary"


@dataclass(frozen=True)
class Measure:
    unit: str
    mean: float
    low: float  # one episode lies between these two nine times in ten
    high: float
    logged: float | None  # of the data's own behaviour, where that means something
    nothing: float  # with every action as near to zero as its bounds allow


class Trace(NamedTuple):
    """One quantity over time, for the picture."""

    title: str
    policy: Tensor  # [T, episodes]
    nothing: Tensor
    lines: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Forecast:
    source: str  # "model", or "simulator" where there is one to ask
    steps: int
    episodes: int
    measures: dict[str, Measure]
    harms: list[str]
    traces: list[Trace] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        shown = {name: asdict(measure) for name, measure in self.measures.items()}
        return {"source": self.source, "steps": self.steps, "episodes": self.episodes, "measures": shown}


@dataclass(frozen=True)
class Question:
    """What the episodes are to be measured by."""

    names: Sequence[str]  # of the state's entries
    units: Mapping[str, str]
    states: Tensor  # the run's sample
    support: Support
    limits: Limits
    held: Tensor
    target: Tensor  # [..., held], for each episode
    objective: Objective | None
    noise: Tensor  # [state]: an excess this small is the sensor's
    logged_chatter: float | None
    within_data: bool  # a policy that leaves the data cannot be vouched for


def forecast(question: Question, policy: Episodes, nothing: Episodes, source: str) -> Forecast:
    """Episodes have one axis beside time, and are paired."""
    support, within = question.support, nothing
    if source == "model":  # doing nothing often leaves the data, where the model would run on without end
        within = nothing._replace(states=nothing.states.clamp(support.low, support.high))
    parts = _Parts(question, policy, within)
    if len(question.held):
        parts.add_errors()
    if question.objective:
        parts.add_return(question.objective)
    parts.add_chatter()
    if question.limits:
        parts.add_limits()
    parts.add_support(nothing)
    return Forecast(source, len(policy.actions), policy.actions.shape[1], parts.measures, parts.harms, parts.traces)


class _Parts:
    def __init__(self, question: Question, policy: Episodes, nothing: Episodes) -> None:
        self.question, self.both = question, (policy, nothing)
        self.deviation = question.support.standardise.deviation
        self.measures: dict[str, Measure] = {}
        self.harms: list[str] = []
        self.traces: list[Trace] = []
        self.traced: set[int] = set()

    def add_errors(self) -> None:
        q = self.question
        errors = [measures.errors(each, q.held, q.target) for each in self.both]
        logged = q.states[:, q.held] - q.target[torch.arange(len(q.states)) % len(q.target)]
        names, scale = [q.names[k] for k in q.held], self.deviation[q.held]
        units = [q.units.get(name, "") for name in names]
        columns = {f"steady error of {name}": [k] for k, name in enumerate(names) if len(names) > 1}
        for label, kept in ({"steady error": list(range(len(names)))} | columns).items():
            unit = units[kept[0]] * (len({units[k] for k in kept}) == 1)
            values = [measures.steady(each[..., kept]).norm(dim=-1).mean(0) for each in errors]
            self._add(
                label, unit, values, float(logged[:, kept].norm(dim=-1).mean()), _RESOLUTION * float(scale[kept].norm())
            )
        values = [measures.overshoot(each).amax(-1) for each in errors]
        slack = _RESOLUTION * float(scale.norm()) + _OVERSHOOT * float(errors[0][0].norm(dim=-1).mean())
        self._add("overshoot", self.measures["steady error"].unit, values, None, slack)
        own, idle = (float(measures.steady(each / scale).norm(dim=-1).mean()) for each in errors)
        if own > 1.05 * idle + 2 * float((q.noise / self.deviation)[q.held].norm()) + _RESOLUTION:
            self._worse("steady error")
        same = bool((q.target == q.target[0]).all())
        for k, entry in enumerate(q.held.tolist()):
            if same:
                self._trace(entry, {"set-point": [float(q.target[0, k])]})
            else:
                self.traces.append(Trace(f"{names[k]} − its set-point", errors[0][..., k], errors[1][..., k], {}))

    def add_return(self, objective: Objective) -> None:
        rewards = [objective.rewards(each) for each in self.both]
        steps, returns = len(rewards[0]), [each.sum(0) for each in rewards]
        margin, logged = 0.01 * objective.spread, float(objective.logged.mean())
        transient = float((returns[0] - steps * measures.steady(rewards[0]).mean(0)).mean().abs())
        slack = _RESOLUTION * steps * objective.spread + _TRANSIENT * transient
        self._add("return", "", returns, steps * logged, slack, least=None)
        own, idle = (float(measures.steady(each).mean()) for each in rewards)
        if (returns[0] - returns[1]).mean() < -steps * margin:
            self._worse("return")
        # Far from its peak a reward is flat, so a policy may run away and still tie with doing nothing.
        elif objective.endless and own < idle + margin and max(own, float(rewards[0].mean())) < logged - margin:
            self.harms.append(
                f"It is forecast to miss what was asked: its reward settles at {own:.3g}, against {idle:.3g} for doing "
                f"nothing and {logged:.3g} in the log. Try --refine. {_MORE_DATA}."
            )
        self.traces.append(Trace("reward", rewards[0], rewards[1], {"logged mean": [logged]}))
        for entry in objective.entries.tolist() if self.question.names else ():
            self._trace(entry, {})

    def add_chatter(self) -> None:
        values = [100 * measures.chatter(each).mean(-1) for each in self.both]
        self._add("chatter", "%", values, self.question.logged_chatter, 0.01)

    def add_limits(self) -> None:
        q = self.question
        excess = [measures.excess(each, q.limits) * _alive(each)[..., None] for each in self.both]
        outside = [(q.limits.excess(each.states[1:]) > 0).any(-1) for each in self.both]
        self._add_time("time outside limits", outside, (q.limits.excess(q.states) > 0).any(-1))
        stuck = measures.steady(q.limits.excess(self.both[0].states)).amin(0).relu()
        worst = torch.maximum(excess[0].amax(0), stuck * _alive(self.both[0])[-1, :, None])
        for k, (entry, sign, bound) in enumerate(q.limits.each):
            if (share := float((worst[:, k] > 2 * q.noise[entry]).float().mean())) > _AT_MOST:
                self.harms.append(
                    f"It is forecast to break the limit {q.names[entry]}{'<=' if sign > 0 else '>='}{bound:g} in "
                    f"{share:.0%} of its episodes, by up to {float(worst[:, k].max()):.3g}. Loosen a limit or a rate, "
                    "or log the system near that limit."
                )
            self._trace(entry, {})

    def add_support(self, nothing: Episodes) -> None:
        q = self.question
        outside = [~q.support(each.states[1:]) for each in (self.both[0], nothing)]
        self._add_time("time outside the data", outside, torch.zeros(1))
        if q.within_data and (share := self.measures["time outside the data"].mean) > 100 * _AT_MOST:
            self.harms.append(
                f"It is forecast to spend {share:.0f}% of its time in states unlike any in the data, where nothing is "
                f"known. {_MORE_DATA}, or keep it near the data with --limit."
            )

    def _add_time(self, name: str, marked: Sequence[Tensor], logged: Tensor) -> None:
        shares = [
            100 * (each & _alive(of)).sum(0) / _alive(of).sum(0) for each, of in zip(marked, self.both, strict=True)
        ]
        self._add(name, "%", shares, 100 * float(logged.float().mean()), 0)

    def _add(
        self,
        name: str,
        unit: str,
        values: Sequence[Tensor],
        logged: float | None,
        slack: float,
        least: float | None = 0,
    ) -> None:
        own, mean = values[0].double(), float(values[0].mean())
        low, high = (mean + _WIDER * (float(own.quantile(share)) - mean) for share in (0.05, 0.95))
        low, high = min(low, mean) - slack, max(high, mean) + slack
        low, high = low if least is None else max(low, least), min(high, 100) if unit == "%" else high
        self.measures[name] = Measure(unit, mean, low, high, logged, float(values[1].mean()))

    def _worse(self, name: str) -> None:
        measure = self.measures[name]
        self.harms.append(
            f"It is forecast to be worse than doing nothing: its {name} is {measure.mean:.4g}, against "
            f"{measure.nothing:.4g}. {_MORE_DATA}."
        )

    def _trace(self, entry: int, lines: dict[str, Sequence[float]]) -> None:
        q = self.question
        if entry not in self.traced:
            self.traced.add(entry)
            lines |= {"limit": [limit.bound for limit in q.limits.each if limit.entry == entry]}
            lines |= {"logged range": [float(q.support.low[entry]), float(q.support.high[entry])]}
            policy, nothing = (each.states[..., entry] for each in self.both)
            self.traces.append(Trace(q.names[entry], policy, nothing, lines))


def _alive(episodes: Episodes) -> Tensor:
    return torch.ones(episodes.actions.shape[:-1], dtype=torch.bool) if episodes.alive is None else episodes.alive
