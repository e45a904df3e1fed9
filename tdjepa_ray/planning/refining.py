"""Improving π_z inside the model."""

from dataclasses import replace

import torch
from torch import Tensor

from tdjepa_ray import progress
from tdjepa_ray.planning import measures
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.networks import Ensemble, minimise
from tdjepa_ray.planning.feedback import Feedback, Inputs, Law
from tdjepa_ray.planning.holding import Setting, settling_steps, tune
from tdjepa_ray.planning.imagination import JUDGES, TRAINERS, Episodes, Scenarios, doubt, starts_within
from tdjepa_ray.planning.objective import Objective
from tdjepa_ray.planning.prior import Prior

_JUDGED, _JUDGED_STEPS = 24, 300
_CLEARLY, _STANDARD_ERRORS = 0.01, 2.0  # a gain in deviations of the reward, and how sure it must be
_AS_GOOD_AS_ANY = 0.9  # of the way from the sample's mean reward to its best
_UPDATES, _HORIZON, _EPISODES, _WIDTH, _RATE = 120, 24, 32, 64, 5e-3
_MOST_REGULATED = 16  # entries of the state, beyond which a system is no plant with set-points


class Corrected(Law):
    """π_z, with a small network's correction before the tanh."""

    kind = "corrected"

    def __init__(self, prior: Prior, model: WorldModel, random: torch.Generator) -> None:
        super().__init__()
        self.prior, self.layout, self.standardise = prior, model.layout, model.standardise
        self.memory_size = self.layout.size if self.layout.rows else 0
        self.scale = 0.3 / self.layout.changes(model.histories).std(0).clamp_min(1e-3) if self.layout.rows else 1.0
        inputs = self.layout.state_size + self.layout.changes(model.histories).shape[1]
        self.network = Ensemble(1, inputs, _WIDTH, self.layout.action_size, random)

    def forward(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        layout, x, memory = self.layout, self.standardise(inputs.state), inputs.memory
        if self.memory_size:
            memory = inputs.history(layout, memory, x)
            x = torch.cat([x, layout.changes(memory) * self.scale], -1)
        correction = self.network(x.flatten(0, -2)[None]).view_as(inputs.noise)
        own = 0.98 * self.prior.act(inputs.state, inputs.noise)
        return 1.02 * (own.atanh() + 3 * correction).tanh(), memory


@torch.no_grad()
def refine(setting: Setting, objective: Objective, prior: Prior, regulate: bool) -> Law:
    """The best of π_z, a regulator at the most rewarding set-point, and π_z corrected by gradients.

    Members that trained neither are the judges, and a candidate replaces the best so far only if it is clearly better.
    """
    model = setting.model
    starts = starts_within(model, setting.limits, anywhere=True)
    steps = min(_JUDGED_STEPS, max(int(model.episode_length), 3))  # the model drifts where no logged episode has been
    scenarios = Scenarios.draw(model, JUDGES, starts, _JUDGED, steps, setting.seed + 1)

    def judged(law: Law) -> Tensor:
        return _worth(setting, objective, scenarios.play(Feedback(law, setting.actuators), compare=True))

    best: Law = prior
    worth = judged(prior)

    def consider(law: Law) -> Tensor:
        nonlocal best, worth
        own = judged(law)
        gain = (own - worth).mean(0)
        if (gain.mean(1) - _STANDARD_ERRORS * gain.std(1) / _JUDGED**0.5).min() > _CLEARLY:
            best, worth = law, own
        return own

    if regulate and len(objective.entries) and model.layout.state_size <= _MOST_REGULATED:
        settled = measures.steady(consider(_regulator(setting, objective))).mean() * objective.spread
        if settled > torch.lerp(objective.logged.mean(), objective.logged.max(), _AS_GOOD_AS_ANY):
            return best
    consider(_corrected(setting, objective, prior))
    return best


def _worth(setting: Setting, objective: Objective, episodes: Episodes) -> Tensor:
    """[T, ...]: the reward in its deviations, less what the members doubt and what is breached."""
    worth = objective.rewards(episodes) / objective.spread - setting.breaches(episodes)
    return (worth if episodes.disagreement is None else worth - doubt(episodes.disagreement)).nan_to_num(-1e6)


def _regulator(setting: Setting, objective: Objective) -> Law:
    model, held = setting.model, objective.entries
    target = model.standardise(objective.best_states(10)).median(0).values[held]

    def cost(episodes: Episodes, _: Scenarios) -> Tensor:
        worth = _worth(setting, objective, episodes)
        wear = 0.1 * measures.chatter(episodes).mean((0, 2, 3))
        # The steady part counts most, since a deployed policy runs for much longer than these episodes.
        return wear - measures.steady(worth).mean((0, 1, 3)) - 0.1 * worth.mean((0, 1, 3))

    static = not (model.layout.rows or setting.actuators.has_rates)
    return tune(setting, held, settling_steps(model, held), cost, target=target, static=static)


def _corrected(setting: Setting, objective: Objective, prior: Prior) -> Law:
    """Short rollouts carry the gradient. Most go on from where the last ended, so that late states are learned too."""
    model, limits, random = setting.model, setting.limits, torch.Generator().manual_seed(setting.seed)
    law, starts = Corrected(prior, model, random), starts_within(model, limits, anywhere=True)
    feedback, reward = Feedback(law, setting.actuators), objective.smooth
    deviation, support, reached = model.standardise.deviation, setting.support, None

    with progress.track("Refining", "updates", _UPDATES) as show:

        def loss(number: int) -> Tensor:
            nonlocal reached
            show(number + 1, "")
            scenarios = Scenarios.draw(model, TRAINERS, starts, _EPISODES, _HORIZON, setting.seed + 2 + number)
            if reached is not None:
                going = support(model.raw(model.layout.state(reached)))
                going &= torch.rand(going.shape, generator=random) > 0.25
                scenarios = replace(scenarios, history=reached.where(going[..., None], scenarios.history))
            episodes = scenarios.play(feedback, compare=True)
            assert episodes.disagreement is not None
            assert episodes.history is not None
            reached, arrived = episodes.history.detach(), episodes.states[1:]
            outside = ((arrived - arrived.clamp(support.low, support.high)).abs() / deviation).sum(-1)
            outside = outside + (limits.excess(arrived) / deviation[limits.entries] + 0.05).relu().sum(-1)
            rewards = reward(arrived, episodes.actions) * objective.alive(arrived, episodes.actions)
            return (5 * outside + doubt(episodes.disagreement) - rewards / objective.spread).mean()

        minimise(loss, law.network.parameters(), _UPDATES, _RATE)
    return law.requires_grad_(False)
