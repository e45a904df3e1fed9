"""An agent loaded from a run. It needs neither Ray nor the dataset."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import ArrayLike

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.sample import observations
from tdjepa_ray.domains import Domain
from tdjepa_ray.errors import Refused, UserError, check_count
from tdjepa_ray.methods import Method
from tdjepa_ray.methods.zero_shot import ZeroShotAgent
from tdjepa_ray.planning import holding, refining
from tdjepa_ray.planning.dynamics.stored import NoModel
from tdjepa_ray.planning.feedback import Actuators, Feedback, Law
from tdjepa_ray.planning.planner import Planner
from tdjepa_ray.planning.prior import Prior
from tdjepa_ray.policy import shown
from tdjepa_ray.policy.controller import acting_agent, task_size
from tdjepa_ray.policy.forecasting import Purpose
from tdjepa_ray.policy.inspection import Inspection
from tdjepa_ray.policy.modelling import Modelling
from tdjepa_ray.policy.policy import Policy, checked_array
from tdjepa_ray.policy.prompting.demands import Bounds, Demands, Holds, Rates
from tdjepa_ray.policy.prompting.fit import Fit, held_out_r_squared
from tdjepa_ray.policy.prompting.inference import on_sphere, per_step, reward_features, scaled_z, visiting_z
from tdjepa_ray.policy.prompting.nearness import Nearness
from tdjepa_ray.policy.prompting.prompts import SAY_WHAT, Answer, Mix, Prompt, prompts_of, summed
from tdjepa_ray.policy.prompting.rewards import Asked, Reward, not_all_zero
from tdjepa_ray.policy.tasks import Tasks, simulator_of
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.run import Run
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Location, Where

logger = logging.getLogger(__name__)
_CHECKED = 256  # sampled observations on which an export must act as torch does
_NO_TASK = np.zeros(0, np.float32)


class TrainedAgent(Inspection):
    def __init__(
        self, config: RunConfig, step: int, weights: bytes, sample: Rows, predictors: Run | bytes | None = None
    ) -> None:
        self.config, self.step, self.sample = config, step, sample
        self.network = acting_agent(config)
        self.modelling = Modelling(config, step, self.network, sample, predictors)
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
        hold: Holds | None = None,
        limits: Bounds | None = None,
        rates: Rates | None = None,
        refine: bool | None = None,
        plan: bool = False,
        env: str | None = None,
        seed: int | None = None,
    ) -> Policy:
        """The policy for one prompt. An agent that is not zero-shot needs none, and does what it learned.

        `task` is one of the domain's, or of the Gymnasium environment `env`.
        `reward` is a column's name, FILE.py:NAME or a function. That is called once, on a mapping from column names to
        arrays of states arrived in; `action` is the action that led there.
        `labels` is (observations, rewards), `goal` one observation and `demo` several. Each may be a file or a table.
        `mix` is a weighted sum of these, such as `[{"task": "run"}, {"goal": state, "weight": 0.5}]`.
        `hold` keeps entries of the observation at set-points, such as `{"T1": 45}`, or `["T1"]` to give them later.
        `limits`, such as `["T2<=60"]`, and `rates`, such as `{"heater": 5}`, go with any prompt.
        `refine` improves the policy in the model, by default if the data has no simulator. `plan` plans at each step.
        `seed`, by default the run's, decides the states that z is inferred from and the actor's noise.
        """
        asked = {"task": task, "reward": reward, "labels": labels, "goal": goal, "demo": demo, "mix": mix, "z": z}
        prompts, demands = prompts_of(asked), Demands.of(self.config, hold, limits, rates)
        if demands.held and (prompts or plan):
            raise UserError("--hold makes a controller of its own. Give it no other prompt, and no --plan.")
        if self.zero_shot and not (prompts or demands.held):
            raise UserError(SAY_WHAT)
        if plan and refine:
            raise UserError("--plan and --refine are two ways to use the model. Choose one.")
        seed = self.settings.seed if seed is None else check_count("--seed", seed, 0)
        vector, answers = (_NO_TASK, []) if demands.held else self._inferred(prompts, env, seed)
        policy = self.policy_from(
            vector, answers, demands, seed, env=env, refine=refine if z is None else bool(refine), plan=plan
        )
        policy.fits = [answer.fit for answer in answers] * (self.zero_shot and z is None)
        return policy

    def policy_from(
        self,
        z: np.ndarray,
        answers: Sequence[Answer],
        demands: Demands,
        seed: int,
        env: str | Domain | None = None,
        refine: bool | None = False,
        plan: bool = False,
    ) -> Policy:
        config, untrained = self.config, self.step == 0 and self.config.start is None
        purpose = Purpose(self.modelling, demands, answers, simulator_of(config, env)[0], untrained, seed)
        actuators = self.modelling.actuators(demands)
        law: Law = Prior(self.network, torch.from_numpy(z))
        with one_thread():
            if demands.held:
                law = holding.hold(self.modelling.setting(demands, seed), torch.tensor(demands.held), demands.target)
            elif refine or plan:
                law = self._improved(law, purpose, plan)
            elif (
                refine is None and self.zero_shot and not (untrained or env or config.env or config.data.source.domain)
            ):
                try:
                    law = self._improved(law, purpose, plan=False)
                except NoModel as error:
                    logger.warning("The policy is not refined. %s", error)
        return Policy(self.network, Feedback(law, actuators), z, derive_seed(seed, "actor noise"), purpose)

    def with_z(self, policy: Policy, z: np.ndarray) -> Policy:
        """A zero-shot policy's prompt, with another task vector."""
        feedback = Feedback(Prior(self.network, torch.tensor(z)), policy.feedback.actuators)
        other = Policy(self.network, feedback, z, policy.seed, policy.purpose)
        other.fits = policy.fits
        return other

    def policy_for(self, z: np.ndarray, seed: int) -> Policy:
        """π_z and no more, for evaluations."""
        data = self.config.data
        feedback = Feedback(Prior(self.network, torch.tensor(z)), Actuators(data.action_bounds, data.action_levels))
        return Policy(self.network, feedback, z, derive_seed(seed, "actor noise"))

    def infer(self, name: str, reward: np.ndarray, seed: int) -> np.ndarray:
        """z for a `reward` on the sample, from a draw of `inference_samples` states that is fresh for each task."""
        return self._scaled_z(name, reward, seed)[0] if self.zero_shot else _NO_TASK

    def export(self, policy: Policy, file: Where, force: bool = False) -> float:
        """Write one of this agent's policies as ONNX, with its forecast's picture beside it.

        A policy with `warnings` takes `force`. Returns how far the file's actions are from torch's, by their range.
        """
        from tdjepa_ray.policy.export import check_replaceable, export

        if policy.kind == "planner":
            raise UserError("A planner runs in Python only. Export a policy that is made with refine=True instead.")
        check_replaceable(file := Location.of(file))
        if policy.warnings and not force:
            raise Refused(f"{' '.join(policy.warnings)} {file} was not written; --force writes it all the same.")
        count, config = len(self.sample["action"]), self.config
        checked = observations(self.sample, np.linspace(0, count - 1, min(count, _CHECKED), dtype=int), config.pixels)
        notes = {
            "method": config.method,
            "step": self.step,
            "columns": config.data.source.original_names,
            "action_bounds": config.data.action_bounds,
            "prompts": [asdict(fit) for fit in policy.fits],
            "z": policy.z.tolist(),
            "policy": policy.kind,
            "held": [config.data.names("observation")[k] for k in policy.held],
            "forecast": policy.forecast and policy.forecast.summary(),
            "warnings": policy.warnings,
        }
        return export(policy, self.modelling.support, file, checked, {"tdjepa": json.dumps(notes)})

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

    def _inferred(self, prompts: list[Prompt], env: str | None, seed: int) -> tuple[np.ndarray, list[Answer]]:
        """z, and the parts of the reward that it stands for."""
        if not self.zero_shot:
            self._check_learned(prompts, env)
            try:
                tasks = Tasks.stored(self.config, env)
            except UserError:  # it learned a function, and a run stores no code
                return _NO_TASK, []
            return _NO_TASK, [self.task_answer(tasks, *each) for each in tasks.raw_rewards(self.sample).items()]
        if prompts[0].kind == "z":
            z = on_sphere(checked_array(prompts[0].value, task_size(self.network), "task vector z"))
            return z, [Answer(Fit("z", 1.0, 1.0, 0, 0), self.features @ z)]
        answers = [self._answer(prompt, env, seed) for prompt in prompts]
        return summed(answers, partial(self._scaled_z, seed=seed)), answers

    def _improved(self, prior: Law, purpose: Purpose, plan: bool) -> Law:
        assert isinstance(prior, Prior)
        setting = self.modelling.setting(purpose.demands, purpose.seed)
        if purpose.rewarding is None:
            raise UserError(f"This {self.config.method} run does not store its reward, so it cannot refine or plan.")
        objective = purpose.rewarding.objective
        if not plan:
            return refining.refine(setting, objective, prior, regulate=not self.config.pixels)
        seen = self.features @ prior.z.numpy() if self.zero_shot else np.zeros(len(objective.logged))
        slope = np.cov(seen, objective.logged.numpy())[0, 1] / (seen.var() or 1)
        return Planner(setting, objective, prior, max(float(slope), 0))

    def task_answer(self, tasks: Tasks, name: str, reward: np.ndarray, weight: float = 1.0) -> Answer:
        """One of `tasks`, with its `reward` on the sample."""
        fit = Fit.of(f"task {name}", weight, self.features, reward) if self.zero_shot else Fit(name, weight, 0, 0, 0)
        if name in tasks.own:
            return Answer(fit, reward, function=tasks.own[name])
        return Answer(fit, reward, name, function=lambda rows: tasks.simulated.label(rows)[name] + tasks.shift(name))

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
            return Answer(fit, vector=abs(weight) * scale * z.astype(np.float64), shown=states, labels=reward)
        if kind == "reward":
            own = Reward.of(value).on(self.config.data)
            reward = not_all_zero(own(self.sample), own.name)
            return Answer(Fit.of(f"reward {own.name}", weight, self.features, reward), reward, function=own)
        if not isinstance(value, str):
            raise UserError(f"A task is a name, not a {type(value).__name__}. Give a function as reward=.")
        tasks = Tasks.of(self.config, value, env=env)
        [(name, reward)] = tasks.rewards(self.sample).items()
        return self.task_answer(tasks, name, reward, weight)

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
        return Answer(fit, vector=weight / gain * z.astype(np.float64), shown=states)

    def _features_of(self, states: np.ndarray) -> np.ndarray:
        return reward_features(self._zero_shot_network, {self._column: states}, np.arange(len(states)))

    def _scaled_z(self, name: str, reward: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
        if self._zero_shot_network.learns_constant:
            reward = per_step(reward, self.features, self.sample, self.settings.discount)
        random = np.random.default_rng(derive_seed(seed, "inference", self.step, name))
        rows = random.integers(len(reward), size=self.settings.inference_samples)
        if not reward[rows].any():  # a reward so rare that the draw missed it is inferred from the whole sample
            rows = np.arange(len(reward))
        return self._fitted(self.features[rows], reward[rows])

    def _fitted(self, features: np.ndarray, reward: np.ndarray) -> tuple[np.ndarray, float]:
        return scaled_z(self._zero_shot_network, features, reward, endless=not self.sample["terminated"].any())


def load(
    run: Where, checkpoint: int | None = None, inference: str | None = None, method: Method | None = None
) -> TrainedAgent:
    """The agent of a run's latest checkpoint, or of the one at step `checkpoint`. `inference` replaces that setting.

    A run of your own `method` needs that named again, as a class or as FILE.py:CLASS.
    """
    opened = Run.open(run, method)
    agent = TrainedAgent(opened.config.inferring(inference), *opened.weights(checkpoint), opened.sample(), opened)
    if agent.zero_shot:
        agent.features  # noqa: B018 (the slow part of every prompt, done once)
    return agent
