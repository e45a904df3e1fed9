"""Any Gymnasium environment as a domain. Its one named task is its own reward."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from PIL import Image

from tdjepa_ray.domains.base import Camera, Domain, Outcome, Simulator, View
from tdjepa_ray.domains.checks import checked_seeds
from tdjepa_ray.domains.rendering.cameras import RenderingUnavailable
from tdjepa_ray.domains.spaces import Entry, entries_of, in_space
from tdjepa_ray.errors import UserError

_DEFAULT_TIME_LIMIT, _DEFAULT_FRAMES_PER_SECOND = 1000, 25
_MOST_CHOICES = 256


@dataclass(frozen=True, kw_only=True)
class GymnasiumDomain(Domain):
    """It has no physics state. It carries its registration, so that workers need not have it registered."""

    spec: EnvSpec = field(compare=False)
    actions: tuple[Entry, ...]
    renders: bool

    @classmethod
    def named(cls, name: str) -> GymnasiumDomain:
        """`name` is an id, or MODULE:ID for one that importing MODULE registers."""
        with _blaming(name, "be made"), closing(gymnasium.make(name)) as env:
            actions, observations, spec = env.action_space, env.observation_space, env.spec
            assert spec is not None
            try:
                entries = entries_of(actions)
            except UserError as allowed:
                raise UserError(f"The actions of {name} are {actions}. They must be {allowed}.") from None
            if any(entry.discrete and entry.high - entry.low >= _MOST_CHOICES for entry in entries):
                raise UserError(
                    f"The actions of {name} are {actions}. An entry may have {_MOST_CHOICES} choices at most."
                )
            image = isinstance(observations, Box) and observations.dtype == np.uint8 and observations.shape[2:] == (3,)
            return cls(
                name=spec.id,
                suite="gymnasium",
                tasks=("reward",),
                observation_size=0 if image else gymnasium.spaces.flatdim(observations),
                action_size=len(entries),
                physics_size=0,
                time_limit=spec.max_episode_steps or _DEFAULT_TIME_LIMIT,
                seconds_per_action=1 / (env.metadata.get("render_fps") or _DEFAULT_FRAMES_PER_SECOND),
                spec=gymnasium.spec(spec.id),
                actions=tuple(entries),
                renders="rgb_array" in env.metadata.get("render_modes", ()),
            )

    @property
    def action_bounds(self) -> tuple[list[float], list[float]]:
        return [entry.low for entry in self.actions], [entry.high for entry in self.actions]

    @property
    def action_levels(self) -> list[list[float]]:
        levels = [
            [low + k for k in range(int(high - low) + 1 if discrete else 0)] for low, high, discrete in self.actions
        ]
        return levels if any(levels) else []

    def label(self, arrivals: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if "reward" not in arrivals:
            raise UserError(f"The data has no column `reward`, and {self.name} cannot label it. Give a --reward.")
        return {"reward": arrivals["reward"].astype(np.float64)}

    def rewards(self, physics: np.ndarray, action: np.ndarray) -> dict[str, np.ndarray]:
        raise UserError(f"{self.name} has no physics state to compute rewards from. Use the data's column `reward`.")

    def simulator(self, seeds: Sequence[int], tasks: Sequence[str] | None = None) -> GymnasiumSimulator:
        return GymnasiumSimulator(self, checked_seeds(seeds), scored=tasks is not None)

    def camera(self, size: int, for_learning: bool = False) -> Camera:
        raise RenderingUnavailable(f"{self.name} has no physics state to render. Collect its data with --pixels.")

    @contextmanager
    def view(self, shape: tuple[int, int], for_learning: bool) -> Iterator[View]:
        if self.observation_size and not self.renders:
            raise RenderingUnavailable(f"{self.name} renders no frames: its render modes lack 'rgb_array'.")

        def look(simulator: Any, episode: int) -> np.ndarray:
            frame = Image.fromarray(np.asarray(simulator.frame(episode), np.uint8)[..., :3])
            return np.asarray(frame.resize(shape[::-1], Image.Resampling.BOX))

        yield look


class GymnasiumSimulator(Simulator):
    """Actions are in the environment's own units. An episode is done when it terminates or is truncated."""

    def __init__(self, domain: GymnasiumDomain, seeds: Sequence[int], scored: bool) -> None:
        self._domain, self._scored = domain, scored
        options: dict[str, Any] = {"render_mode": "rgb_array"} if domain.renders and domain.observation_size else {}
        with _blaming(domain.name, "start"):
            self._envs = [gymnasium.make(domain.spec, disable_env_checker=True, **options) for _ in seeds]
            self._seen = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self._reward = np.zeros(len(seeds))
        self._terminated, self._done = np.zeros((2, len(seeds)), bool)

    def observation(self) -> np.ndarray:
        space = self._envs[0].observation_space
        return np.array([gymnasium.spaces.flatten(space, seen) for seen in self._seen], np.float32)

    def physics(self) -> np.ndarray:
        return np.zeros((len(self._envs), 0))

    def columns(self) -> dict[str, np.ndarray]:
        state = {"observation": self.observation()} if self._domain.observation_size else {}
        return state | {"terminated": self._terminated.copy(), "reward": self._reward.copy()}

    def step(self, action: np.ndarray) -> Outcome:
        space, action = self._envs[0].action_space, np.clip(action, *self._domain.action_bounds)
        self._reward[:] = 0
        with _blaming(self._domain.name, "step"):
            for k in np.flatnonzero(~self._done):
                self._seen[k], reward, self._terminated[k], truncated, _ = self._envs[k].step(
                    in_space(space, action[k])
                )
                self._reward[k], self._done[k] = float(reward), self._terminated[k] or truncated
        return Outcome(self._reward * self._scored, self._done.copy())

    def frame(self, episode: int) -> Any:
        if not self._domain.observation_size:
            return self._seen[episode]
        with _blaming(self._domain.name, "render", RenderingUnavailable):
            return self._envs[episode].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()


@contextmanager
def _blaming(name: str, verb: str, kind: type[UserError] = UserError) -> Iterator[None]:
    """An environment is the user's code: whatever it raises is explained, and what it prints stays out of results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UserError:
        raise
    except Exception as error:
        raise kind(f"{name} could not {verb}: {type(error).__name__}: {' '.join(str(error).split())}") from error
