"""A policy's forecast, from a simulator or else from the model, and the reasons to refuse the policy."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.domains import Domain, Simulator
from tdjepa_ray.planning.dynamics.stored import NoModel
from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.planning.feedback import Feedback, Resting
from tdjepa_ray.planning.forecast import Forecast, Question, forecast
from tdjepa_ray.planning.holding import settling_steps
from tdjepa_ray.planning.imagination import JUDGES, Episodes, Scenarios, starts_within
from tdjepa_ray.planning.planner import Planner
from tdjepa_ray.policy.modelling import Modelling
from tdjepa_ray.policy.prompting.demands import Demands
from tdjepa_ray.policy.prompting.objectives import Rewarding
from tdjepa_ray.policy.prompting.prompts import Answer
from tdjepa_ray.seeding import derive_seed

_IMAGINED, _PLANNED, _SIMULATED = 50, 3, 10  # episodes: for each judge, likewise, and in all
_LONGEST_RETURN, _SHORTEST_RETURN = 1000, 10
_LEAST_EXCITATION = 0.04


@dataclass
class Purpose:
    """What a policy was asked for, and so what it is judged by."""

    modelling: Modelling
    demands: Demands
    answers: Sequence[Answer]
    domain: Domain | None
    untrained: bool
    seed: int

    @cached_property
    def rewarding(self) -> Rewarding | None:
        return self.modelling.rewarding(self.answers, self.seed) if self.answers else None

    @property
    def simulates(self) -> bool:
        """Drawing frames would take minutes, so from pixels the model answers."""
        return self.domain is not None and not self.modelling.config.pixels

    @torch.no_grad()
    def judge(self, feedback: Feedback) -> tuple[Forecast | None, list[str]]:
        """The forecast, if one can be made, and every reason not to deploy the policy."""
        reasons = [
            "The agent is untrained: its checkpoint is of step 0. Run its `tdjepa train` command."
        ] * self.untrained
        with one_thread():
            reasons += self._outside_the_data()
            try:
                made = self._simulated(feedback) if self.simulates else self._imagined(feedback)
            except NoModel as error:
                return None, [*reasons, f"Nothing can be forecast. {error}"]
        return made, reasons + ([] if self.simulates else self._unidentified()) + made.harms

    def _outside_the_data(self) -> list[str]:
        modelling, demands, found = self.modelling, self.demands, []
        names, support = modelling.config.data.names("observation"), modelling.support

        def beyond(entry: int, value: float) -> str:
            low, high = support.low[entry], support.high[entry]
            return f"{names[entry]} = {value:.4g}, and it was logged from {low:.4g} to {high:.4g}"

        wanted = list(zip(demands.held, demands.target or (), strict=False))
        found += [f"it is {beyond(k, x)}" for k, x in wanted if not support.low[k] <= x <= support.high[k]]
        if wanted and not found and not Support(modelling.states[:, demands.held])(torch.tensor(demands.target)):
            found.append("these set-points never occur together")
        for answer in self.answers:
            visited = answer.shown if answer.labels is None and answer.fit.weight > 0 else None
            if visited is not None and not support(modelling.encode(visited)).any():
                found.append(f"the {answer.fit.prompt} is unlike any logged state, so check its units and its order")
        from_states = not (modelling.config.pixels or self.simulates)
        if from_states and self.rewarding and (peak := self.rewarding.objective.peak_outside()):
            found.append(f"the reward is highest at {beyond(*peak)}")
        return [f"The target lies outside the data: {each}. Ask for less, or log the system there." for each in found]

    def _unidentified(self) -> list[str]:
        data, shares = self.modelling.config.data, self.modelling.model.excitation.tolist()
        varied = [low < high for low, high in zip(*data.action_bounds, strict=True)]
        names = [
            name
            for name, share, free in zip(data.names("action"), shares, varied, strict=True)
            if free and share < _LEAST_EXCITATION
        ]
        if any(varied) and not names:
            return []
        cause = "it only ever follows the observations or the other actions, as under a controller at one set-point"
        return [
            f"The log cannot tell what the action {', '.join(names) or 'does'}{' does' * bool(names)}: "
            f"{cause if names else 'it never changes'}. Log set-point changes, or add some noise to each action."
        ]

    def _imagined(self, feedback: Feedback) -> Forecast:
        model, demands = self.modelling.model, self.demands
        steps = min(max(int(model.episode_length), _SHORTEST_RETURN), _LONGEST_RETURN)
        if demands.held:
            steps = settling_steps(model, torch.tensor(demands.held))
        elif self.modelling.config.pixels:  # a latent state drifts, and no feedback brings it back
            steps = min(steps, max(model.believed_steps, _SHORTEST_RETURN))
        count = _PLANNED if isinstance(feedback.law, Planner) else _IMAGINED
        starts, seed = starts_within(model, demands.limits), derive_seed(self.seed, "forecast")
        scenarios = Scenarios.draw(model, JUDGES, starts, count, steps, seed)
        target = self._targets(scenarios.history.shape[:-1].numel())
        scenarios = scenarios.aiming(target.unflatten(0, scenarios.history.shape[:-1]))
        played = [scenarios.play(each) for each in (feedback, _idle(feedback))]
        policy, nothing = (Episodes(each.states.flatten(1, 2), each.actions.flatten(1, 2)) for each in played)
        noise = model.noise * model.standardise.deviation
        return forecast(self._question(target, noise, 50 * float(model.chatter.mean())), policy, nothing, "model")

    def _simulated(self, feedback: Feedback) -> Forecast:
        target = self._targets(_SIMULATED)
        policy, nothing = (self._in_simulator(each, target) for each in (feedback, _idle(feedback)))
        noise = torch.zeros(self.modelling.states.shape[1])
        return forecast(self._question(target, noise, None), policy, nothing, "simulator")

    def _in_simulator(self, feedback: Feedback, target: Tensor) -> Episodes:
        assert self.domain
        seeds = [derive_seed(self.seed, "forecast", k) for k in range(_SIMULATED)]
        tasks = [answer.name for answer in self.answers if answer.name][:1] * _SIMULATED or None
        random, memory = torch.Generator().manual_seed(seeds[0]), torch.zeros(_SIMULATED, feedback.memory_size)
        with closing(self.domain.simulator(seeds, tasks)) as simulator:
            states, actions, alive, rows = [torch.tensor(simulator.observation())], [], [np.ones(_SIMULATED, bool)], []
            for step in range(1, self.domain.time_limit + 1):
                noise = torch.randn(_SIMULATED, feedback.actuators.size, generator=random)
                action, memory = feedback(states[-1], target, noise, memory)
                applied = feedback.actuators.raw(action).numpy()
                alive.append(~simulator.step(applied).done)
                rows.append(simulated_arrivals(simulator, applied, step))
                states.append(torch.tensor(rows[-1]["observation"]))
                actions.append(action)
                if not alive[-1].any():
                    break
        arrivals = {name: np.concatenate([each[name] for each in rows]) for name in rows[0]}
        rewards = self.rewarding.simulated(arrivals).view(len(rows), -1) if self.rewarding else None
        return Episodes(
            torch.stack(states), torch.stack(actions), alive=torch.tensor(np.array(alive[:-1])), rewards=rewards
        )

    def _targets(self, count: int) -> Tensor:
        """The given set-points, or else some that the log has visited."""
        if self.demands.target is not None:
            return torch.tensor(self.demands.target).expand(count, -1)
        states = self.modelling.states
        allowed = (self.demands.limits.excess(states) < 0).all(-1)
        states = states[allowed] if allowed.any() else states
        return states[torch.linspace(0, len(states) - 1, count).long()][:, self.demands.held]

    def _question(self, target: Tensor, noise: Tensor, chatter: float | None) -> Question:
        modelling, data = self.modelling, self.modelling.config.data
        return Question(
            names=[] if modelling.config.pixels else data.names("observation"),
            units=data.source.units,
            states=modelling.states,
            support=modelling.support,
            limits=self.demands.limits,
            held=torch.tensor(self.demands.held, dtype=torch.long),
            target=target,
            objective=self.rewarding.objective if self.rewarding else None,
            noise=noise,
            logged_chatter=chatter,
            within_data=self.domain is None,
        )


def simulated_arrivals(simulator: Simulator, action: np.ndarray, step: int) -> dict[str, np.ndarray]:
    """The present states of a simulator's episodes, as a reward function is given them."""
    count = len(action)
    numbering = {"episode": np.arange(count), "step": np.full(count, step)}
    return numbering | {"action": action, "terminated": np.zeros(count, bool)} | simulator.columns()


def _idle(feedback: Feedback) -> Feedback:
    return Feedback(Resting(feedback.actuators), feedback.actuators)
