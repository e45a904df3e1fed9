"""An agent loaded from a run. It needs neither Ray nor the dataset."""

import json
import logging
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from numpy.typing import ArrayLike

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.errors import UserError, check_count
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.policy import shown
from tdjepa_ray.policy.controller import acting_agent, task_size
from tdjepa_ray.policy.fit import Fit, held_out_r_squared
from tdjepa_ray.policy.inference import on_sphere, reward_features, scaled_z, visiting_z
from tdjepa_ray.policy.nearness import Nearness
from tdjepa_ray.policy.policy import Policy, checked_array
from tdjepa_ray.policy.prompts import SAY_WHAT, Answer, Mix, Prompt, prompts_of, summed
from tdjepa_ray.policy.rewards import Asked, Reward, not_all_zero
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.run import Run
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Location, Where

logger = logging.getLogger(__name__)
_CHECKED = 256  # sampled observations on which an export must act as torch does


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

    @property
    def zero_shot(self) -> bool:
        return isinstance(self.network, ZeroShotAgent)

    def policy(
        self,
        task: str | None = None,
        *,
        reward: Asked | None = None,
        labels: Any = None,
        goal: Any = None,
        demo: Any = None,
        mix: Mix | None = None,
        z: ArrayLike | None = None,
        env: str | None = None,
        seed: int | None = None,
    ) -> Policy:
        """The policy for one prompt. An agent that is not zero-shot needs none, and does what it learned.

        `task` is one of the domain's, or of the Gymnasium environment `env`.
        `reward` is a column's name, FILE.py:NAME or a function. That is called once, on a mapping from column names to
        arrays of states arrived in; `action` is the action that led there.
        `labels` is (observations, rewards), `goal` one observation and `demo` several. Each may be a file or a table.
        `mix` is a weighted sum of these, such as `[{"task": "run"}, {"goal": state, "weight": 0.5}]`.
        `seed`, by default the run's, decides the states that z is inferred from and the actor's noise.
        """
        asked = {"task": task, "reward": reward, "labels": labels, "goal": goal, "demo": demo, "mix": mix, "z": z}
        prompts = prompts_of(asked)
        if self.zero_shot and not prompts:
            raise UserError(SAY_WHAT)
        seed = self.settings.seed if seed is None else check_count("--seed", seed, 0)
        if not self.zero_shot:
            self._check_learned(prompts, env)
            return self.policy_for(np.zeros(0, np.float32), seed)
        if z is not None:
            return self.policy_for(on_sphere(checked_array(z, task_size(self.network), "task vector z")), seed)
        answers = [self._answer(prompt, env, seed) for prompt in prompts]
        policy = self.policy_for(summed(answers, partial(self._scaled_z, seed=seed)), seed)
        policy.fits = [answer.fit for answer in answers]
        for warning in policy.warnings:
            logger.warning(warning)
        return policy

    def policy_for(self, z: np.ndarray, seed: int) -> Policy:
        return Policy(self.network, self.config.data.action_bounds, z, derive_seed(seed, "actor noise"))

    def infer(self, name: str, reward: np.ndarray, seed: int) -> np.ndarray:
        """z for a `reward` on the sample, from a draw of `inference_samples` states that is fresh for each task."""
        return self._scaled_z(name, reward, seed)[0] if self.zero_shot else np.zeros(0, np.float32)

    def export(self, policy: Policy, file: Where) -> float:
        """Write one of this agent's policies as ONNX. Returns how far its actions are from torch's, by their range."""
        from tdjepa_ray.policy.export import export

        count, config = len(self.sample["action"]), self.config
        checked = observations(self.sample, np.linspace(0, count - 1, min(count, _CHECKED), dtype=int), config.pixels)
        notes = {
            "method": config.method,
            "step": self.step,
            "columns": config.data.source.original_names,
            "action_bounds": config.data.action_bounds,
            "prompts": [asdict(fit) for fit in policy.fits],
            "z": policy.z.tolist(),
        }
        return export(policy, Location.of(file), checked, {"tdjepa": json.dumps(notes)})

    @cached_property
    def features(self) -> np.ndarray:
        """ψ of the run's sample, [n, d]."""
        return reward_features(self._zero_shot_network, self.sample, np.arange(len(self.sample["action"])))

    @cached_property
    def _nearness(self) -> Nearness:
        return Nearness(self.sample[self._column])

    @property
    def _column(self) -> str:
        return "pixels" if self.config.pixels else "observation"

    @property
    def _zero_shot_network(self) -> ZeroShotAgent:
        assert isinstance(self.network, ZeroShotAgent)
        return self.network

    def _check_learned(self, prompts: list[Prompt], env: str | None) -> None:
        for kind, value, weight in prompts:
            if kind != "task" or weight <= 0:
                raise UserError(f"{self.config.method} is not zero-shot. Give no prompt, for the task that it learned.")
            if value not in self.config.rewards:
                Tasks.of(self.config, value, env=env)

    def _answer(self, prompt: Prompt, env: str | None, seed: int) -> Answer:
        kind, value, weight = prompt
        if kind in ("goal", "demo"):
            return self._visit(prompt)
        if kind == "labels":
            states, reward = shown.labelled(value, self.config)
            features = self._features_of(states)
            z, scale = self._fitted(features, np.copysign(1, weight) * reward)
            fit = Fit.of(shown.described(kind, value), weight, features, reward)
            return Answer(fit, vector=abs(weight) * scale * z.astype(np.float64))
        if kind == "reward":
            own = Reward.of(value)
            reward = not_all_zero(own(self.sample), own.name)
            return Answer(Fit.of(f"reward {own.name}", weight, self.features, reward), reward)
        if not isinstance(value, str):
            raise UserError(f"A task is a name, not a {type(value).__name__}. Give a function as reward=.")
        [(name, reward)] = Tasks.of(self.config, value, env=env).rewards(self.sample).items()
        return Answer(Fit.of(f"task {name}", weight, self.features, reward), reward, name)

    def _visit(self, prompt: Prompt) -> Answer:
        """The shown states are worth 1 more than the data's, on average."""
        kind, value, weight = prompt
        states = (shown.goal if kind == "goal" else shown.demonstration)(value, self.config)
        features, near = self._features_of(states), self._nearness.reward(states)
        z = visiting_z(self._zero_shot_network, features)
        # States that the features do not tell from the data's must not drown the other parts of a sum.
        gain = max((features.mean(0) - self.features.mean(0)) @ z, (self.features @ z).std(), 1e-12)
        r_squared, rewarded = held_out_r_squared(self.features, near), int((near > 0.5).sum())
        fit = Fit(shown.described(kind, value), weight, r_squared, rewarded, len(near))
        return Answer(fit, vector=weight / gain * z.astype(np.float64))

    def _features_of(self, states: np.ndarray) -> np.ndarray:
        return reward_features(self._zero_shot_network, {self._column: states}, np.arange(len(states)))

    def _scaled_z(self, name: str, reward: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
        random = np.random.default_rng(derive_seed(seed, "inference", self.step, name))
        rows = random.integers(len(reward), size=self.settings.inference_samples)
        if not reward[rows].any():  # a reward so rare that the draw missed it is inferred from the whole sample
            rows = np.arange(len(reward))
        return self._fitted(self.features[rows], reward[rows])

    def _fitted(self, features: np.ndarray, reward: np.ndarray) -> tuple[np.ndarray, float]:
        return scaled_z(self._zero_shot_network, features, reward, endless=not self.sample["terminated"].any())


def load(run: Where, checkpoint: int | None = None, inference: str | None = None) -> TrainedAgent:
    """The agent of a run's latest checkpoint, or of the one at step `checkpoint`. `inference` replaces that setting."""
    opened = Run.open(run)
    agent = TrainedAgent(opened.config.inferring(inference), *opened.weights(checkpoint), opened.sample())
    if agent.zero_shot:
        agent.features  # noqa: B018 (the slow part of every prompt, done once)
    return agent
