"""A run's policy as an RLlib module."""

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from tdjepa_ray.policy.controller import Controller, acting_agent, task_size
from tdjepa_ray.runs.config import RunConfig


class PolicyModule(TorchRLModule):
    """Maps raw states, or uint8 stacks of frames [B, H, W, 3·stack], to actions in the user's units.

    An env runner therefore needs `normalize_actions=False`, which is not RLlib's default. The module's state is `z`,
    and `Agent.weights()` under `agent.`. Noise comes from torch's global generator, which an env runner seeds.
    """

    z: Tensor

    @classmethod
    def spec(cls, config: RunConfig, **options: Any) -> RLModuleSpec:
        return RLModuleSpec(cls, model_config={"run": config.model_dump(mode="json")}, **options)

    def setup(self) -> None:
        config = RunConfig.model_validate(self.model_config["run"])  # type: ignore[index]
        self.agent = acting_agent(config)
        self.register_buffer("z", torch.zeros(task_size(self.agent)))
        # A method, so that the agent is stored under one name only.
        self._control = Controller(self.agent, config.data.action_bounds).forward

    def _forward_inference(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return self._act(batch[Columns.OBS], explore=False)

    def _forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return self._act(batch[Columns.OBS], explore=True)

    @torch.no_grad()
    def _act(self, observation: Tensor, explore: bool) -> dict[str, Tensor]:
        if self.agent.frame_shape is None:
            observation = observation.float().flatten(1)
        noise = torch.randn(len(observation), self.agent.action_size, device=observation.device)
        return {Columns.ACTIONS: self._control(observation, self.z, noise, explore)}
