"""Goals, demonstrations and labelled observations, in the shape that an agent reads."""

from dataclasses import replace
from typing import Any

import numpy as np

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.states import States, Wanted, is_path, read_states
from tdjepa_ray.policy.policy import checked_array
from tdjepa_ray.policy.prompting.rewards import checked_reward
from tdjepa_ray.runs.config import RunConfig


def described(kind: str, source: object) -> str:
    return f"{kind} {source}" if is_path(source) else kind


def goal(source: Any, config: RunConfig) -> np.ndarray:
    """A batch of one observation."""
    name = described("goal", source)
    observations = _observations(_read(source, config), config, name, in_sequence=False)
    if len(observations) != 1:
        raise UserError(f"The {name} holds {len(observations):,} observations. Give one, or use them as a demo.")
    return observations


def demonstration(source: Any, config: RunConfig) -> np.ndarray:
    return _observations(_read(source, config), config, described("demo", source), in_sequence=True)


def labelled(source: Any, config: RunConfig) -> tuple[np.ndarray, np.ndarray]:
    """Observations, and the reward of each."""
    name = described("labels", source)
    if isinstance(source, tuple) and len(source) == 2:
        states = replace(_read(source[0], config), labels=source[1])
    else:
        states = _read(source, config, with_labels=True)
    if states.labels is None:
        if config.pixels:
            raise UserError(f"The {name} must be frames with a reward each: a pair, or a table with a column reward.")
        table = checked_array(states.values, config.data.observation_size + 1, f"{name} (observation, then reward)")
        states = States(table[..., :-1], table[..., -1].reshape(-1))
    observations = _observations(states, config, f"observations in the {name}", in_sequence=False)
    reward = checked_reward(states.labels, len(observations), f"in the {name}")
    if not reward.any():
        raise UserError(f"The {name} are all zero, so nothing tells the agent what to do. Label some states as better.")
    return observations, reward


def batch(values: Any, config: RunConfig) -> tuple[np.ndarray, tuple[int, ...]]:
    """Unrelated observations in a row, and the leading axes that they came in."""
    if not config.pixels:
        values = checked_array(values, config.data.observation_size, "observations")
    rows = _observations(States(values), config, "observations", in_sequence=False)
    return rows, np.shape(values)[: -3 if config.pixels else -1]


def _read(source: Any, config: RunConfig, with_labels: bool = False) -> States:
    column = "pixels" if config.pixels else "observation"
    return read_states(source, Wanted(column, config.data.source.original_names.get(column, ""), with_labels))


def _observations(states: States, config: RunConfig, name: str, in_sequence: bool) -> np.ndarray:
    """[n, size], or stacks of frames. `in_sequence` says whether rows follow each other, where nothing else tells."""
    if config.pixels:
        observations = _stacks(states, config, name, in_sequence)
    else:
        values, size = states.values, config.data.observation_size
        if isinstance(values, np.ndarray) and values.shape == (size, 1):  # NumPy saves a vector as a column
            values = values.T
        observations = checked_array(values, size, name).reshape(-1, size)
    if not len(observations):
        raise UserError(f"There is no observation in the {name}. Add some.")
    return observations


def _stacks(states: States, config: RunConfig, name: str, in_sequence: bool) -> np.ndarray:
    height, width, _ = config.stored_shape
    depth = config.settings["frame_stack"]
    try:
        frames = np.asarray(states.values)
    except ValueError:
        raise UserError(f"The frames of the {name} differ in shape. Make each uint8[{height}, {width}, 3].") from None
    whole_bytes = frames.dtype.kind in "iu" and np.array_equal(frames, frames.astype(np.uint8, copy=False))
    if frames.shape[-3:] not in ((height, width, 3), (height, width, 3 * depth)) or not whole_bytes:
        raise UserError(
            f"The {name} came as {frames.dtype}{list(frames.shape)}, but this agent sees frames of "
            f"uint8[{height}, {width}, 3]. Resize or convert them."
        )
    steps = frames.shape[-4] if in_sequence and frames.ndim > 3 else 1
    frames = frames.astype(np.uint8, copy=False).reshape(-1, *frames.shape[-3:])
    if frames.shape[-1] == 3 * depth:
        return frames
    rows = np.arange(len(frames))
    follows = rows % max(steps, 1) > 0 if states.follows is None else states.follows
    first = np.maximum.accumulate(np.where(follows, 0, rows))  # as in acting, a first frame is repeated
    return np.concatenate([frames[np.maximum(rows - back, first)] for back in reversed(range(depth))], axis=-1)
