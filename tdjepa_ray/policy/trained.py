"""An agent loaded from a run. It needs neither Ray nor the dataset."""

import numpy as np
import safetensors
import safetensors.torch
from numpy.typing import ArrayLike

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.policy.controller import acting_agent
from tdjepa_ray.policy.inference import infer_z, on_sphere, reward_features
from tdjepa_ray.policy.policy import Policy, checked_array
from tdjepa_ray.policy.rewards import Asked, Reward, not_all_zero
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.run import Run
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Where


class TrainedAgent:
    def __init__(self, config: RunConfig, step: int, weights: bytes, sample: Rows) -> None:
        self.config, self.step, self.sample = config, step, sample
        self.network = acting_agent(config)
        self.settings = self.network.settings
        try:
            self.network.load_state_dict(safetensors.torch.load(weights))
        except (RuntimeError, safetensors.SafetensorError) as error:
            cause = str(error).splitlines()[-1].strip()
            raise UserError(f"The weights of step {step} do not fit config.json's settings: {cause}") from None

    def policy(
        self,
        task: str | None = None,
        *,
        reward: Asked | None = None,
        z: ArrayLike | None = None,
        seed: int | None = None,
    ) -> Policy:
        """The policy for one of: a task of the domain, a reward, or a task vector.

        `reward` is a column's name, FILE.py:NAME or a function. That is called once, on a mapping from column names to
        arrays of states arrived in; `action` is the action that led there.
        `seed`, by default the run's, decides the states that z is inferred from and the actor's noise.
        """
        if sum(prompt is not None for prompt in (task, reward, z)) != 1:
            raise UserError("Give exactly one of task=, reward= and z=.")
        seed = self.settings.seed if seed is None else seed
        if task in self.config.rewards and not isinstance(self.network, ZeroShotAgent):
            vector = np.zeros(0, np.float32)
        elif task is not None:
            [(name, values)] = Tasks.of(self.config, task).rewards(self.sample).items()
            vector = self.infer(name, values, seed)
        elif not isinstance(self.network, ZeroShotAgent):
            raise UserError(f"{self.config.method} is not zero-shot. Ask for the task= that it was trained on.")
        elif reward is not None:
            own = Reward.of(reward)
            vector = self.infer("", not_all_zero(own(self.sample), own.name), seed)
        else:
            assert z is not None
            vector = on_sphere(checked_array(z, len(self.network.mean), "task vector z"))
        return self.policy_for(vector, seed)

    def policy_for(self, z: np.ndarray, seed: int) -> Policy:
        return Policy(self.network, self.config.data.action_bounds, z, derive_seed(seed, "actor noise"))

    def infer(self, name: str, reward: np.ndarray, seed: int) -> np.ndarray:
        """z for a `reward` on the sample, from a draw of `inference_samples` states that is fresh for each task."""
        if not isinstance(self.network, ZeroShotAgent):
            return np.zeros(0, np.float32)
        random = np.random.default_rng(derive_seed(seed, "inference", self.step, name))
        rows = random.integers(len(reward), size=self.settings.inference_samples)
        if not reward[rows].any():  # a reward so rare that the draw missed it is inferred from the whole sample
            rows = np.arange(len(reward))
        return infer_z(self.network, reward_features(self.network, self.sample, rows), reward[rows])


def load(run: Where, checkpoint: int | None = None) -> TrainedAgent:
    """The agent of a run's latest checkpoint, or of the one at step `checkpoint`."""
    opened = Run.open(run)
    return TrainedAgent(opened.config, *opened.weights(checkpoint), opened.sample())
