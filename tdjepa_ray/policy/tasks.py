"""What an agent is asked to do, and where: a domain's named tasks and the user's own rewards."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tdjepa_ray import domains
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains import Domain
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class
from tdjepa_ray.policy.prompting.rewards import Reward, Rewards, ZeroReward, checked_reward, not_all_zero, own_rewards
from tdjepa_ray.runs.config import RunConfig

logger = logging.getLogger(__name__)
Names = Sequence[str] | str | None


@dataclass(frozen=True)
class Tasks:
    domain: Domain | None
    named: list[str]  # in the domain's own spelling
    own: dict[str, Reward]
    chosen: bool  # by the user. Otherwise they are all of the domain's.
    absence: str = ""  # why there is no domain

    @classmethod
    def of(
        cls, config: RunConfig, names: Names = None, rewards: Rewards | None = None, env: str | Domain | None = None
    ) -> Tasks:
        """No code runs that this call does not name: a run's files never choose a module or a function."""
        domain, absence = simulator_of(config, env)
        names = [names] if isinstance(names, str) else list(names or ())
        listed = [reward.on(config.data) for reward in own_rewards(rewards)]
        learned = config.tasks if method_class(config.method).needs_reward else None
        if learned and not (names or listed):
            return cls.stored(config, env)
        if names and domain is None:
            raise UserError(absence)
        named = list(dict.fromkeys(domain.task(name) for name in names)) if domain else []
        asked = [*named, *(reward.name for reward in listed)]
        if len(set(asked)) < len(asked):
            raise UserError(f"Two of the tasks {', '.join(asked)} have the same name. Rename one, or pass a mapping.")
        if learned and learned != asked:
            raise UserError(
                f"This {config.method} run learned only the task {learned[0]}. Train another for {asked[-1]}."
            )
        if named and listed and domain and domain.score_name != "return":
            raise UserError(f"The tasks of {domain.name} score successes, and rewards returns. Ask for one kind.")
        named = named if asked or domain is None else list(domain.tasks)
        return cls(domain, named, {reward.name: reward for reward in listed}, bool(asked), absence)

    @classmethod
    def stored(cls, config: RunConfig, env: str | Domain | None = None) -> Tasks:
        """Those that the run was last trained with."""
        for name, source in config.rewards.items():
            if source != name:  # not a column
                raise UserError(f"The run's reward {name} is {source}. A run stores no code: name it with --reward.")
        names = [name for name in config.tasks or () if name not in config.rewards]
        return cls.of(config, names, list(config.rewards), env)

    @property
    def names(self) -> list[str]:
        return [*self.named, *self.own]

    @property
    def simulated(self) -> Domain:
        if self.domain is None:
            raise UserError(self.absence)
        return self.domain

    @property
    def score_name(self) -> str:
        return self.domain.score_name if self.domain and self.named else "return"

    def raw_rewards(self, arrivals: Rows) -> dict[str, np.ndarray]:
        """For states arrived in, each with the action that led there."""
        labels, count = self.simulated.label(arrivals) if self.named else {}, len(arrivals["action"])
        named = {name: checked_reward(labels[name], count, f"of {name}") for name in self.named}
        return named | {name: reward(arrivals) for name, reward in self.own.items()}

    def shift(self, name: str) -> float:
        return 0.0 if name in self.own else self.simulated.reward_shift

    def rewards(self, sample: Rows) -> dict[str, np.ndarray]:
        """Those that z is inferred from, shifted as the suite prescribes.

        A task that no sampled state rewards is an error if it was chosen. Otherwise it is left out, with a warning.
        """
        rewards, unrewarded = {}, []
        for name, raw in self.raw_rewards(sample).items():
            try:
                rewards[name] = not_all_zero(raw + self.shift(name), f"of {name}")
            except ZeroReward:
                unrewarded.append(name)
                if self.chosen or len(unrewarded) == len(self.names):
                    raise
        if unrewarded:
            logger.warning("Leaving out %s: the reward is zero on every sampled state.", ", ".join(unrewarded))
        return rewards

    def data_scores(self, sample: Rows, episode_length: float) -> dict[str, float]:
        """What the data itself earns: its mean reward over an episode, or the share of its states that succeed."""
        raw = self.raw_rewards(sample)
        if self.score_name == "success":
            return {name: float((values == 0).mean()) for name, values in raw.items()}
        # In a built-in domain no episode ends early, however the data was cut.
        steps = self.simulated.time_limit if self.simulated.physics_size else episode_length
        return {name: float(values.mean() * min(steps, self.simulated.time_limit)) for name, values in raw.items()}


def simulator_of(config: RunConfig, env: str | Domain | None) -> tuple[Domain | None, str]:
    """The domain that a run acts in, or else why there is none."""
    name = env or config.env or config.data.source.domain
    if name is None:
        return None, "The data is of no known domain, so there is no simulator. Name a Gymnasium id with --env."
    try:
        domain = name if isinstance(name, Domain) else domains.domain(name)
    except UserError as error:
        if env:
            raise
        return None, f"{error} If a module of yours registers it, name both: --env MODULE:{name}."
    sizes = {"an action": (domain.action_size, config.data.action_size)}
    if not config.settings.get("pixels"):
        sizes["an observation"] = domain.observation_size, config.data.observation_size
    for what, (theirs, ours) in sizes.items():
        if theirs != ours:
            raise UserError(f"In {domain.name} {what} has {theirs} entries, but in the data {ours}. Check --env.")
    if env:
        _check_bounds(domain, config)
    return domain, ""


def _check_bounds(domain: Domain, config: RunConfig) -> None:
    """A logged controller may overshoot a little. Beyond that, clipped actions would score another policy."""
    (low, high), (least, most) = np.array(domain.action_bounds), np.array(config.data.action_bounds)
    if (np.maximum(low - least, most - high) > 0.05 * (most - least)).any():
        raise UserError(
            f"{domain.name} takes actions from {low.tolist()} to {high.tolist()}, but the agent's go from "
            f"{least.tolist()} to {most.tolist()}, and would be clipped. Check --env, and the units of the data."
        )
    for k, allowed in enumerate(domain.action_levels):
        own = config.data.action_levels[k] if config.data.action_levels else []
        if allowed and not (own and set(own) <= set(allowed)):
            raise UserError(
                f"{domain.name} takes only the whole numbers from {allowed[0]:g} to {allowed[-1]:g} as "
                f"{config.data.names('action')[k]}, but the agent gives {own or 'any number'}. Check --env, or import "
                "the data with --domain."
            )
