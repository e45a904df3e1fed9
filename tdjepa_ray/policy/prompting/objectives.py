"""From a prompt's parts to its reward on any state, imagined or simulated."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.errors import UserError
from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.planning.dynamics.trajectories import spaced
from tdjepa_ray.planning.feedback import Actuators
from tdjepa_ray.planning.objective import FittedScore, Objective, Score
from tdjepa_ray.policy.prompting.prompts import Answer
from tdjepa_ray.policy.prompting.rewards import Reward

_MOST_SHOWN = 128


class Rewarding:
    """A weighted sum. A function of the observation and the action is called as it is, and other rewards are fitted."""

    def __init__(
        self,
        answers: Sequence[Answer],
        sample: Rows,
        states: Tensor,
        encode: Callable[[np.ndarray], Tensor],
        support: Support,
        actuators: Actuators,
        callable_on_states: bool,
        seed: int,
    ) -> None:
        self._answers, self._sample, self._states, self._encode = answers, sample, states, encode
        self._support, self._actuators, self._callable, self._seed = support, actuators, callable_on_states, seed
        self._actions = actuators.unit(torch.tensor(sample["action"]))
        self._parts = [self._part(answer) for answer in answers]
        alone = self._parts[0] if [answer.fit.weight for answer in answers] == [1] else None
        self.objective = Objective(alone or self._sum, states, self._actions, torch.tensor(sample["terminated"]), seed)

    def simulated(self, arrivals: Rows) -> Tensor:
        """For a simulator's rows, whose physics gives a task's true reward."""
        state, action = torch.tensor(arrivals["observation"]), self._actuators.unit(torch.tensor(arrivals["action"]))
        total = torch.zeros(len(state))
        for answer, part in zip(self._answers, self._parts, strict=True):
            reward = part(state, action) if answer.function is None else None
            if reward is None:
                try:
                    reward = torch.tensor(answer.function(arrivals)).float()  # type: ignore[misc]
                except UserError:  # it reads a column of the log that the simulator lacks
                    reward = part(state, action)
            total += answer.fit.weight * reward
        return total

    def _sum(self, state: Tensor, action: Tensor) -> Tensor:
        parts = zip(self._answers, self._parts, strict=True)
        return torch.stack([answer.fit.weight * part(state, action) for answer, part in parts]).sum(0)

    def _part(self, answer: Answer) -> Score:
        if answer.shown is not None:
            shown = self._encode(answer.shown if answer.labels is not None else spaced(answer.shown, _MOST_SHOWN))
            if answer.labels is None:
                return self._nearness(shown)
            return FittedScore(shown, None, torch.tensor(answer.labels), self._seed)
        assert answer.reward is not None
        known = torch.tensor(answer.reward).float()
        if isinstance(answer.function, Reward) and self._callable:
            exact, part = self._called(answer.function, float(known.min())), slice(len(known) // 3)
            with suppress(UserError):  # on a part, so that a function of the whole batch is found out too
                tolerance = 1e-4 * float(known.abs().max())
                if torch.allclose(exact(self._states[part], self._actions[part]), known[part], atol=tolerance):
                    return exact
        return FittedScore(self._states, self._actions, known, self._seed)

    def _called(self, function: Reward, worst: float) -> Score:
        def score(state: Tensor, action: Tensor) -> Tensor:
            rows = {"observation": state.detach(), "action": self._actuators.raw(action.detach())}
            with np.errstate(all="ignore"):  # an imagined state may lie where the function is not defined
                values = function.unchecked({name: each.flatten(0, -2).numpy() for name, each in rows.items()})
            return torch.tensor(np.asarray(values, np.float32)).view(state.shape[:-1]).nan_to_num(worst, worst, worst)

        return score

    def _nearness(self, shown: Tensor) -> Score:
        """Minus the distance to the nearest, which pulls from everywhere. The data's average state is worth −1."""
        standardise = self._support.standardise

        def distance(state: Tensor) -> Tensor:
            return torch.cdist(standardise(state).flatten(0, -2), standardise(shown)).amin(-1).view(state.shape[:-1])

        usual = distance(self._states).mean().clamp_min(1e-9)
        return lambda state, action: -distance(state) / usual
