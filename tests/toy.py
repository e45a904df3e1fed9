"""Two dials that turn as they are pushed, and learners on random walks of them. No wall holds a dial at its goal."""

import numpy as np
from support import known_to

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.manifest import Origin, Statistics
from tdjepa_ray.methods import BUILT_IN, method_class
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.training.learner import Learner

GOALS = np.array([[0.5, 2.0], [-2.0, 1.0], [2.5, -1.0], [-1.0, -2.5]])
ACTORS = {"gaussian": {"actor": "gaussian"}, "flow": {"actor": "flow", "actor_input": "trunk", "bc_weight": 0.03}}
EVERY_AGENT = [(method, actor) for method in BUILT_IN for actor in ACTORS]


def observe(angles):
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1).astype(np.float32)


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


def new_learner(method, settings, checkpoint=None):
    lengths, columns = random_walks()
    config = RunConfig(
        method=method,
        preset="small",
        settings=method_class(method).resolve(Situation(), known_to(method, settings)).model_dump(),
        tasks=None,
        data=DataFacts(
            location="",
            content_hash="",
            source=Origin(kind="toy", self_collected=True, domain=None, details={}),
            observation_size=4,
            action_low=[-1, -1],
            action_high=[1, 1],
        ),
        versions={},
    )
    learner = Learner(config, lengths, Statistics.of(columns["observation"]), "cpu")
    learner.fill(0, columns)
    learner.start(checkpoint)
    return learner


def finish(learner):
    """Train to the last step, and return the reports."""
    reports = []
    while learner.step < learner.settings.steps:
        reports.append(learner.advance())
    return reports
