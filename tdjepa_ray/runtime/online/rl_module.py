"""A run's policy as an RLlib module."""

from typing import Any, cast

import safetensors.torch
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, normalize_action
from ray.rllib.utils.torch_utils import convert_to_torch_tensor
from torch import Tensor

from tdjepa_ray.domains.spaces import in_space
from tdjepa_ray.methods import own
from tdjepa_ray.policy.controller import Controller, acting_agent, task_size
from tdjepa_ray.runs.config import RunConfig


class PolicyModule(TorchRLModule):
    """Maps raw states, or uint8 stacks of frames [B, H, W, 3·stack], to actions in the user's units.

    The module's state is `z`, and `Agent.weights()` under `agent.`. Noise comes from torch's global generator, which
    an env runner seeds.
    """

    z: Tensor

    @classmethod
    def spec(cls, config: RunConfig, **options: Any) -> RLModuleSpec:
        """For our own runners, which load weights themselves and do not normalise actions."""
        return RLModuleSpec(cls, model_config={"run": config.model_dump(mode="json")}, **options)

    @classmethod
    def exported(cls, config: RunConfig, state: dict[str, Any]) -> PolicyModule:
        """One that acts alike under RLlib's defaults. A spec carries only the `model_config`, so the state is in it."""
        packed = safetensors.torch.save(
            {name: torch.as_tensor(value).clone().contiguous() for name, value in state.items()}
        )
        options = {"run": config.model_dump(mode="json"), "state": packed, "normalise": True}
        return cls(model_config=options | {"own_method": own.KNOWN.get(config.method)})

    def setup(self) -> None:
        options = cast(dict[str, Any], self.model_config)
        config = RunConfig.model_validate(options["run"])
        self.agent = acting_agent(config)
        self.register_buffer("z", torch.zeros(task_size(self.agent)))
        # A method, so that the agent is stored under one name only.
        self._control = Controller(self.agent, config.data).forward
        self._env_actions = self.action_space if options.get("normalise") else None
        if "state" in options:
            self.set_state(safetensors.torch.load(options["state"]))

    def _forward_inference(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return self._act(batch[Columns.OBS], explore=False)

    def _forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return self._act(batch[Columns.OBS], explore=True)

    @torch.no_grad()
    def _act(self, observation: Tensor, explore: bool) -> dict[str, Tensor]:
        if self.agent.frame_shape is None:
            observation = observation.float().flatten(1)
        noise = torch.randn(len(observation), self.agent.choices.entries, device=observation.device)
        action = self._control(observation, self.z, noise, explore)
        if self._env_actions is None:
            return {Columns.ACTIONS: action}
        # By default a runner scales `actions` from [-1, 1] into `actions_for_env`. Otherwise it sends those.
        members = in_space(self._env_actions, action.cpu().numpy())
        unit = normalize_action(members, get_base_struct_from_space(self._env_actions))
        return convert_to_torch_tensor(
            {Columns.ACTIONS: unit, Columns.ACTIONS_FOR_ENV: members}, device=str(action.device)
        )
