"""Two dials that turn as they are pushed, and learners on random walks of them. No wall holds a dial at its goal."""

from dataclasses import replace

import numpy as np
import safetensors.torch
from support import known_to

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.manifest import Origin, Statistics
from tdjepa_ray.methods import BUILT_IN, method_class
from tdjepa_ray.runs.checkpoints import TRAINING
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.training.learner import Learner
from tdjepa_ray.training.replay.buffer import Store
from tdjepa_ray.training.replay.layout import MemoryBudget, plan_layout

GOALS = np.array([[0.5, 2.0], [-2.0, 1.0], [2.5, -1.0], [-1.0, -2.5]])
ACTORS = {"gaussian": {"actor": "gaussian"}, "flow": {"actor": "flow", "actor_input": "trunk", "bc_weight": 0.03}}
PIXELS = {"pixels": True, "frame_stack": 2, "shift": 1, "trunk_channels": 4, "trunk_depth": 2, "trunk_halvings": 1}
ACTORS["pixels"] = PIXELS | {"trunk_size": 16}
EVERY_AGENT = [(method, actor) for method in BUILT_IN for actor in ACTORS]
FRAME_SHAPE = (9, 11)


def observe(angles):
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32)


def render(observation):
    """Each quarter of the frame shows one entry as its brightness, with a fixed pattern for shifts to move."""
    quarters = np.add.outer(2 * (np.arange(FRAME_SHAPE[0]) > 4), np.arange(FRAME_SHAPE[1]) > 5)
    brightness = 128 + 120 * observation[..., quarters]
    return np.stack([brightness, 255 - brightness, np.zeros_like(brightness) + 60 * quarters], -1).astype(np.uint8)


def move(observation, action):
    return observe(np.arctan2(observation[..., 2:], observation[..., :2]) + 0.5 * action)


def distance(observation, goal):
    return np.linalg.norm(observation - observe(goal), axis=-1)


def reward(observation, goal):
    return np.exp(-np.square(distance(observation, goal)) / 2)


def random_walks(episodes=200):
    """Episodes of 1 to 30 transitions. `reward` is for the first goal."""
    random = np.random.default_rng(0)
    lengths = random.integers(1, 31, episodes)
    actions = random.uniform(-1, 1, (episodes, 31, 2)).astype(np.float32)
    positions = [observe(random.uniform(-np.pi, np.pi, (episodes, 2)))]
    for step in range(30):
        positions.append(move(positions[-1], actions[:, step]))
    kept = np.arange(31) <= lengths[:, None]
    observation = np.stack(positions, axis=1)[kept]
    columns = {"observation": observation, "action": actions[kept], "reward": reward(observation, GOALS[0])}
    return lengths, columns | {"terminated": np.zeros(len(observation), bool)}


def new_learner(method, settings, checkpoint=None, host=False, device="cpu", initial=None, preset="small"):
    lengths, columns = random_walks()
    statistics = Statistics.of(columns["observation"])
    if settings.get("pixels"):
        columns["observation"] = render(columns["observation"])
    config = RunConfig(
        method=method,
        preset=preset,
        settings=method_class(method).resolve(Situation(preset, "toy"), known_to(method, settings)).model_dump(),
        tasks=None,
        data=DataFacts(
            location="",
            content_hash="",
            source=Origin(kind="toy", self_collected=True, domain=None, details={}),
            observation_size=4,
            frame_shape=FRAME_SHAPE,
            action_low=[-1, -1],
            action_high=[1, 1],
        ),
        versions={},
    )
    layout = plan_layout(lengths, config.typed_settings(), Store.row_bytes(config.stored_shape, 2), MemoryBudget(2**30))
    learner = Learner(config, replace(layout, kind="host") if host else layout, statistics, device)
    learner.columns = columns
    fill(learner, layout.loads(int(safetensors.torch.load(checkpoint[TRAINING])["step"]) if checkpoint else 0))
    learner.start(checkpoint, initial)
    return learner


def fill(learner, loads):
    for segment, place in loads:
        rows = np.concatenate([np.arange(*span) for span in segment.spans])
        learner.fill(place + np.arange(len(rows)), {name: values[rows] for name, values in learner.columns.items()})


def finish(learner):
    """Train to the last step, and return the reports."""
    reports = []
    while learner.step < learner.settings.steps:
        if learner.layout.period:
            fill(learner, [learner.layout.load(learner.layout.turns(learner.step)[-1])])
        reports.append(learner.advance())
    return reports
