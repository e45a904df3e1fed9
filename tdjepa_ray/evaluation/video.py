"""One episode of each task, side by side in an MP4 file."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice

import imageio.v3 as iio
import numpy as np
from PIL import Image, ImageDraw

from tdjepa_ray.evaluation.rollouts import Vectors, roll_out
from tdjepa_ray.policy.tasks import Tasks
from tdjepa_ray.policy.trained import TrainedAgent

_TILE = 192
_FRAMES_PER_SECOND = 25
_MOST_FRAMES = 250  # software rendering is slow, so a longer episode plays faster


def record_video(
    agent: TrainedAgent, tasks: Tasks, groups: Sequence[Vectors], seed: int, seconds: float | None
) -> bytes:
    """The first `seconds` of simulated time, or whole episodes. One that ends early stays on its last frame."""
    domain = tasks.simulated
    steps = domain.time_limit if seconds is None else min(domain.time_limit, round(seconds / domain.seconds_per_action))
    stride = max(round(1 / (_FRAMES_PER_SECOND * domain.seconds_per_action)), math.ceil(steps / _MOST_FRAMES))
    reels: dict[str, list[np.ndarray]] = {task: [] for group in groups for task in group}
    with domain.view((_TILE, _TILE), for_learning=False) as view:
        for group in groups:
            episode = islice(roll_out(agent, tasks, group, [0], seed), max(1, steps))
            for step, (simulator, _, last) in enumerate(episode):
                if step % stride == 0 or last:
                    for k, task in enumerate(group):
                        reels[task].append(view(simulator, k))
    moments = range(max(map(len, reels.values())))
    frames = [_tile({task: reel[min(k, len(reel) - 1)] for task, reel in reels.items()}) for k in moments]
    return iio.imwrite("<bytes>", frames, extension=".mp4", plugin="FFMPEG", fps=_FRAMES_PER_SECOND)


def _tile(frames: Mapping[str, np.ndarray]) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(frames)))
    sheet = Image.new("RGB", (columns * _TILE, math.ceil(len(frames) / columns) * _TILE))
    for k, (task, frame) in enumerate(frames.items()):
        left, top = k % columns * _TILE, k // columns * _TILE
        sheet.paste(Image.fromarray(frame), (left, top))
        ImageDraw.Draw(sheet).text((left + 6, top + 4), task, font_size=13, stroke_width=1, stroke_fill="black")
    return np.asarray(sheet)
