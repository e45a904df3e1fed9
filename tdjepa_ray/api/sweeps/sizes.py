"""The size of a trial's data, also where that has yet to be fetched or collected."""

import math
from typing import NamedTuple

from tdjepa_ray import domains
from tdjepa_ray.api.sweeps.checking import Checked
from tdjepa_ray.methods.agent import Shape
from tdjepa_ray.methods.choices import ActionShape, Choices
from tdjepa_ray.sweeps.inputs import Input
from tdjepa_ray.training.replay.buffer import Store

_UNKNOWN_SIZES, _FRAME_SIDE = (32, 8, 0), 64
_FRAME_COMPRESSION = 5  # docs/performance.md has 3 to 15 for all but pointmass


class Size(NamedTuple):
    rows: int  # that the trial trains on
    observation: Shape
    actions: ActionShape
    state_bytes: int  # of a row on disk

    @property
    def resident_bytes(self) -> int:
        """Of a row in a learner."""
        shape = (self.observation,) if isinstance(self.observation, int) else (*self.observation, 3)
        return Store.row_bytes(shape, Choices(self.actions).size)

    def stored_bytes(self, rows: int, frames: int) -> int:
        """On disk, with so many `frames` in each row."""
        shape = (_FRAME_SIDE, _FRAME_SIDE) if isinstance(self.observation, int) else self.observation
        return rows * (self.state_bytes + frames * 3 * math.prod(shape) // _FRAME_COMPRESSION)


def size_of(trial: Checked) -> Size:
    data, cap = trial.spec.data, trial.settings["episodes"]
    domain = domains.DOMAINS.get(data.domain or "")
    states, actions, physics = (
        (domain.observation_size, domain.action_size, domain.physics_size) if domain else _UNKNOWN_SIZES
    )
    rows, side = 0, data.collect.get("size", _FRAME_SIDE)
    if data.dataset:
        rows = int((data.dataset.lengths()[:cap] + 1).sum())
    elif data.collect:
        episodes, steps = data.collect["episodes"], domains.domain(data.collect["domain"]).time_limit
        rows = min(episodes, cap or episodes) * (steps + 1)
    elif data.published:
        rows = min(data.published.episodes, cap or data.published.episodes) * (data.published.steps + 1)
    shapes: tuple[Shape, ActionShape] = (side, side) if trial.spec.pixels else states, actions
    if trial.job:
        config = trial.job.run.config
        shapes, states, actions = config.network_sizes, config.data.observation_size, config.data.action_size
    return Size(rows, *shapes, 4 * (states + actions) + 8 * physics)


def download_bytes(data: Input, pixels: bool) -> int:
    """A whole archive comes, however few episodes are kept. ExoRL's frames are rendered here."""
    if data.collect or not (published := data.published):
        return 0
    frames = published.episodes * (published.steps + 1) * 3 * _FRAME_SIDE**2 * (pixels and not published.exorl_folder)
    return int(published.gigabytes * 1e9) + frames // _FRAME_COMPRESSION
