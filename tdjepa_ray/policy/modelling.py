"""What an agent does with its world model: holding, refining and planning."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from tdjepa_ray import progress
from tdjepa_ray.datasets.actions import Levels, are_levels, distinct_values
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.planning.dynamics import stored
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.planning.feedback import Actuators
from tdjepa_ray.planning.holding import Setting
from tdjepa_ray.policy.prompting.demands import Demands
from tdjepa_ray.policy.prompting.objectives import Rewarding
from tdjepa_ray.policy.prompting.prompts import Answer
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.run import Run

logger = logging.getLogger(__name__)
_ENCODED_AT_ONCE = 256


class Modelling:
    """Each part is made when it is first needed."""

    def __init__(self, config: RunConfig, step: int, network: Agent, sample: Rows, source: Run | bytes | None) -> None:
        """The predictors come from a run's folder, or are given."""
        self.config, self.network, self.sample, self._source = config, network, sample, source
        self._step = step

    @cached_property
    def model(self) -> WorldModel:
        if self._source is None:
            raise stored.NoModel("This agent was not loaded from a run, so it has no predictors.")
        if isinstance(self._source, bytes):
            return WorldModel.from_bytes(self._source)
        file = stored.model_file(self._source, self._step)
        if file.exists():
            return stored.read_model(file)
        dataset, updates = stored.own_dataset(self.config), self.network.settings.predictor_updates
        with progress.track("Predictors", "updates", updates) as show:
            model = stored.learn_model(self.config, dataset, self.network, lambda done: show(done + 1, ""))
        with suppress(TdjepaError):  # a run that cannot be written to makes them again each time
            file.write(model.to_bytes())
        return model

    @cached_property
    def states(self) -> Tensor:
        """The run's sample, as the predictors see it."""
        return self.encode(observations(self.sample, np.arange(len(self.sample["action"])), self.config.pixels))

    @cached_property
    def support(self) -> Support:
        return Support(self.states)

    @cached_property
    def levels(self) -> Levels:
        """The dataset's. If it names none, those that an import would find in the sample."""
        data, actions = self.config.data, self.sample["action"]
        if data.action_levels or data.source.details.get("continuous"):
            return data.action_levels
        return [values if are_levels(values, len(actions)) else [] for values in distinct_values(actions)]

    @torch.no_grad()
    def encode(self, seen: np.ndarray) -> Tensor:
        if not self.config.pixels:
            return torch.tensor(seen)
        return torch.cat([self.network.latent(part) for part in torch.tensor(seen).split(_ENCODED_AT_ONCE)])

    def actuators(self, demands: Demands) -> Actuators:
        actuators = Actuators(self.config.data.action_bounds, self.levels, demands.rates)
        for entry, rate in demands.rates.items():
            gap = float(actuators.levels[entry].diff().max() * actuators.radius[entry])
            if actuators.stepped[entry] and rate < gap * (1 - 1e-6):
                name = self.config.data.names("action")[entry]
                raise UserError(f"{name} was only logged in steps of {gap:g}, so --rate {rate:g} would never move it.")
        return actuators

    def setting(self, demands: Demands, seed: int) -> Setting:
        return Setting(self.model, self.actuators(demands), demands.limits, self.support, seed % 2**62)

    def rewarding(self, answers: Sequence[Answer], seed: int) -> Rewarding:
        actuators, from_states = self.actuators(Demands()), not self.config.pixels
        return Rewarding(answers, self.sample, self.states, self.encode, self.support, actuators, from_states, seed)
