"""Tuning a regulator in the model, by the cross-entropy method. With so few settings it cannot exploit the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tdjepa_ray import progress
from tdjepa_ray.planning import measures
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.planning.feedback import Actuators, Feedback
from tdjepa_ray.planning.imagination import TRAINERS, Episodes, Scenarios, starts_within
from tdjepa_ray.planning.limits import Limits
from tdjepa_ray.planning.lqr import Linear, design
from tdjepa_ray.planning.regulator import Regulator, Tuning

_CANDIDATES, _ELITE, _SCENARIOS = 32, 6, 6
_TUNING_STEPS, _FEWEST_ROUNDS = 3000, 4  # imagined steps in a row, over all rounds
_SHORTEST, _LONGEST, _TIME_SCALES = 300, 2000, 5
_GAIN_ERROR, _LOAD = 0.15, 0.05  # how the real actuators may differ from the model's
_FINEST = 3e-4  # an error, in deviations, that is as good as none
_CHATTER_ALLOWED = 1.8  # times the logged


@dataclass(frozen=True)
class Setting:
    """What a policy is improved within."""

    model: WorldModel
    actuators: Actuators
    limits: Limits
    support: Support
    seed: int

    def breaches(self, episodes: Episodes) -> Tensor:
        """A cost for each episode's passing a limit and leaving the data. 1 is a lot."""
        cost = 10 * (~self.support(episodes.states[::5])).float().mean(0).sqrt()
        if not self.limits:
            return cost
        worst = measures.excess(episodes, self.limits).amax(0) / self.model.standardise.deviation[self.limits.entries]
        return cost + (5 * (worst > 0) + 30 * worst.sqrt()).sum(-1)


def settling_steps(model: WorldModel, entries: Tensor) -> int:
    """A run long enough for those entries to cross their range at the log's pace, and to settle."""
    moved = model.errors[-1, -1, entries].min().clamp_min(1e-3) / model.errors.shape[1]
    return min(max(_SHORTEST, 100 * round(_TIME_SCALES / float(moved) / 100)), _LONGEST)


def hold(setting: Setting, held: Tensor, named: Sequence[float] | None = None) -> Regulator:
    """One regulator for every set-point of the `held` entries that lies within their logged range, or is `named`."""
    model, random = setting.model, torch.Generator().manual_seed(setting.seed)
    steps, logged = settling_steps(model, held), model.raw(model.layout.state(model.histories))[:, held]
    deviation, floor = model.standardise.deviation[held], model.noise[held].norm().clamp_min(_FINEST)
    allowed = _CHATTER_ALLOWED * float(model.chatter.mean()) / 2 or 1.0

    def aimed(scenarios: Scenarios) -> Scenarios:
        return scenarios.aiming(logged[torch.randint(len(logged), scenarios.history.shape[:-1], generator=random)])

    def cost(episodes: Episodes, scenarios: Scenarios) -> Tensor:
        """Logarithms, so that halving any of these is worth the same on every system."""
        errors = measures.errors(episodes, held, scenarios.target) / deviation
        distance, moves = errors.norm(dim=-1), measures.chatter(episodes).mean((0, 2, 3)) + 1e-4
        own = (measures.steady(distance).mean(0) + _FINEST).log() + 0.7 * (distance.mean(0) + _FINEST).log()
        overshoot = (measures.overshoot(errors).amax(-1).mean((0, 2)) + 2 * floor).log()
        wear = 0.15 * (moves + 1e-3).log() + 2 * (moves / allowed).log().relu()
        return (own + setting.breaches(episodes)).mean((0, 2)) + 0.3 * overshoot + wear

    regulator = tune(setting, held, steps, cost, aimed)
    ends = [setting.support.low[held], setting.support.high[held], *([torch.tensor(named)] if named else [])]
    regulator.lowest, regulator.highest = torch.stack(ends).aminmax(dim=0)
    return regulator


@torch.no_grad()
def tune(
    setting: Setting,
    held: Tensor,
    steps: int,
    cost: Callable[[Episodes, Scenarios], Tensor],
    aimed: Callable[[Scenarios], Scenarios] = lambda scenarios: scenarios,
    target: Tensor | None = None,
    static: bool = False,
) -> Regulator:
    """The regulator of least `cost`, which is given episodes [T, members, candidates, scenarios]."""
    model, limits, random = setting.model, setting.limits, torch.Generator().manual_seed(setting.seed)
    gains = design(Linear.of(model), held, limits, model.typical_step, steps)
    starts, rounds = starts_within(model, limits, anywhere=True), max(_FEWEST_ROUNDS, _TUNING_STEPS // steps)
    mean, spread = Tuning.prior(len(held), target is not None)
    elite = mean[None]
    with progress.track("Tuning", "rounds", rounds) as show:
        for number in range(rounds):
            seed = int(torch.randint(2**62, (), generator=random))
            scenarios = aimed(Scenarios.draw(model, TRAINERS, starts, _SCENARIOS, steps, seed))
            off = 2 * torch.rand(2, *scenarios.history.shape[:-1], model.layout.action_size, generator=random) - 1
            if target is None:
                scenarios = replace(scenarios, gain=1 + _GAIN_ERROR * off[0], load=_LOAD * off[1])
            drawn = mean + spread * torch.randn(_CANDIDATES, len(mean), generator=random)
            candidates = torch.cat([mean[None], elite[:2], drawn])[:_CANDIDATES]
            law = Regulator(model, held, limits, gains, candidates, steps, target, static)
            scenarios = scenarios.repeated(_CANDIDATES)
            costs = cost(scenarios.play(Feedback(law, setting.actuators)), scenarios).nan_to_num(torch.inf)
            elite = candidates[costs.argsort(stable=True)[:_ELITE]]
            # The spread is measured from the old mean, so that it stays wide while the mean is still moving.
            spread = torch.lerp(spread, (elite - mean).square().mean(0).sqrt(), 0.6)
            mean = elite.mean(0)
            show(number + 1, "")
    return Regulator(model, held, limits, gains, elite[0], steps, target, static)
