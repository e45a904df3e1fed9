"""RLlib's env runner, acting with our policy."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import safetensors.torch
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains import Domain
from tdjepa_ray.domains.rollout_env import RolloutEnv
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.online.rl_module import PolicyModule


class _RunnerConfig(AlgorithmConfig):
    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(PolicyModule)  # without this the runner silently has no module


class Runner(SingleAgentEnvRunner):
    def __init__(self, run: RunConfig, domain: Domain, task: str | None, seed: int) -> None:
        torch.manual_seed(seed)
        self._resources = ExitStack()
        settings, (shape, _) = run.finetune_settings(), run.network_sizes
        frames = None if isinstance(shape, int) else (*shape, 3 * settings.frame_stack)
        view = self._resources.enter_context(domain.view((frames[0], frames[1]), True)) if frames else None

        def new_env(_: object) -> RolloutEnv:
            env = RolloutEnv(domain, task, run.data.action_bounds, frames)
            env.view = view
            return env

        config = _RunnerConfig().environment(new_env, normalize_actions=False, disable_env_checking=True)
        config.env_runners(num_envs_per_env_runner=settings.envs_per_worker, episodes_to_numpy=False)
        config.rl_module(rl_module_spec=PolicyModule.spec(run))
        super().__init__(config=config.debugging(seed=seed % 2**31))
        self.weights_step = -1

    def collect(self, weights: tuple[int, bytes], steps: int) -> list[tuple[str, Rows, bool]]:
        """Fragments of episodes: each with its episode's name, and whether that has ended."""
        if weights[0] != self.weights_step:
            module: Any = self.module
            module.agent.load_state_dict(safetensors.torch.load(weights[1]), strict=False)
            self.weights_step = weights[0]
        episodes = self.sample(num_timesteps=steps, explore=True)
        self.get_metrics()  # until then, the runner keeps every episode
        return [(each.id_, _rows(each), each.is_done) for each in episodes if len(each)]


def _rows(episode: SingleAgentEpisode) -> Rows:
    infos, actions = episode.get_infos(), np.stack(episode.get_actions())
    rows = {name: np.stack([info[name] for info in infos]) for name in infos[0]}
    return rows | {"action": np.concatenate([actions, np.zeros_like(actions[:1])])}
