"""One episode of each task, side by side in an MP4 file."""

import math
from collections.abc import Mapping
from contextlib import closing
from itertools import islice

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw

from tdjepa_ray.evaluation.rollouts import roll_out
from tdjepa_ray.policy.tasks import required_domain
from tdjepa_ray.policy.trained import TrainedAgent

_TILE = 192
_FRAMES_PER_SECOND = 25
_MOST_FRAMES = 250  # software rendering is slow, so a longer episode plays faster


def film(agent: TrainedAgent, rewards: Mapping[str, np.ndarray], seed: int, seconds: float | None) -> bytes:
    """The first `seconds` of simulated time, or whole episodes."""
    domain = required_domain(agent.config)
    steps = domain.time_limit if seconds is None else min(domain.time_limit, round(seconds / domain.seconds_per_action))
    with closing(domain.camera(_TILE)) as camera:
        states = [simulator.physics() for simulator, _ in islice(roll_out(agent, rewards, 1, seed), steps)]
        stride = max(round(1 / (_FRAMES_PER_SECOND * domain.seconds_per_action)), math.ceil(len(states) / _MOST_FRAMES))
        shown = [*states[:-1:stride], states[-1]]
        frames = [_tile(dict(zip(rewards, map(camera.frame, moment), strict=True))) for moment in shown]
    return iio.imwrite("<bytes>", frames, extension=".mp4", plugin="FFMPEG", fps=_FRAMES_PER_SECOND)


def _tile(frames: Mapping[str, np.ndarray]) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(frames)))
    sheet = Image.new("RGB", (columns * _TILE, math.ceil(len(frames) / columns) * _TILE))
    for k, (task, frame) in enumerate(frames.items()):
        left, top = k % columns * _TILE, k // columns * _TILE
        sheet.paste(Image.fromarray(frame), (left, top))
        ImageDraw.Draw(sheet).text((left + 6, top + 4), task, font_size=13, stroke_width=1, stroke_fill="black")
    return np.asarray(sheet)
