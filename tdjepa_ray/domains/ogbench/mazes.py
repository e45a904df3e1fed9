"""Episodes of the ant: practising to walk on an open floor, and steered through a maze as OGBench's data was."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tdjepa_ray.domains.engine import graphics_deferred, raise_if_diverged
from tdjepa_ray.domains.ogbench.package import physics_of, restore_physics, start_episode
from tdjepa_ray.domains.ogbench.system import OgbenchSystem

WALKER_INPUTS, WALKER_ACTIONS = 29, 8  # the state without x and y, then a unit direction
WALK_LIMIT = 1000
_STEPS_PER_PRACTICE_DIRECTION, _STEPS_PER_EXPLORED_DIRECTION = 100, 10
_STITCH_MOVES = 4

Walk = Callable[[np.ndarray], np.ndarray]


class Style(NamedTuple):
    steps: int
    action_noise: float


STYLES = {"navigate": Style(1000, 0.2), "stitch": Style(200, 0.2), "explore": Style(500, 1.0)}


@cache
def _open_floor() -> Any:
    with graphics_deferred():
        from ogbench.online_locomotion.ant import AntEnv

        env = AntEnv()
    restore_physics(env)
    return env


def practise_walking(walk: Walk, seed: int, steps: int) -> dict[str, np.ndarray]:
    """An episode that pays for each step's progress in the given direction, and ends when the ant falls or leaps."""
    env, directions = _open_floor(), _random_directions(np.random.default_rng(seed), _STEPS_PER_PRACTICE_DIRECTION)
    observations, rewards = [np.append(env.reset(seed=seed)[0], next(directions))], [0.0]
    actions: list[np.ndarray] = []
    terminated = False
    while len(actions) < steps and not terminated:
        before = env.data.qpos[:2].copy()
        actions.append(walk(observations[-1]))
        state, _, terminated, _, _ = env.step(actions[-1])
        rewards.append((env.data.qpos[:2] - before) @ observations[-1][-2:])
        observations.append(np.append(state, next(directions)))
    return {
        "observation": np.array(observations),
        "action": np.array([*actions, np.zeros(WALKER_ACTIONS)]),
        "reward": np.array(rewards),
        "terminated": np.append(np.zeros(len(actions), bool), terminated),
    }


def steered_episode(domain: OgbenchSystem, style: str, walk: Walk, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    env, _ = start_episode(domain, seed, None)
    start = random.choice(np.argwhere(env.maze_map == 0))
    env.set_xy(_near(env, start, random))
    directions = {
        "navigate": lambda: _touring(env, random),
        "stitch": lambda: _stitching(env, start, random),
        "explore": lambda: _random_directions(random, _STEPS_PER_EXPLORED_DIRECTION),
    }[style]()
    steps, noise = STYLES[style]
    observations, states, actions = [env.get_ob()], [physics_of(domain, env)], []
    for _ in range(steps):
        action = walk(np.append(observations[-1][2:], next(directions))) + noise * random.normal(size=WALKER_ACTIONS)
        actions.append(action.clip(-1, 1).astype(np.float32))
        observations.append(env.step(actions[-1].astype(np.float64))[0])
        states.append(physics_of(domain, env))
    raise_if_diverged(domain.name, np.array([env.data.warning.number]))
    actions.append(np.zeros_like(actions[0]))
    return {"observation": np.array(observations), "action": np.array(actions), "physics": np.array(states)}


def _random_directions(random: np.random.Generator, every: int) -> Iterator[np.ndarray]:
    for step in count():
        if step % every == 0:
            angle = random.uniform(0, 2 * np.pi)
        yield np.array([np.cos(angle), np.sin(angle)])


def _touring(env: Any, random: np.random.Generator) -> Iterator[np.ndarray]:
    """From goal to goal. A straight piece of corridor is never one."""
    free = env.maze_map == 0
    up, down, left, right = (np.roll(free, shift, axis) for axis in (0, 1) for shift in (1, -1))
    straight = (up & down & ~left & ~right) | (left & right & ~up & ~down)
    while True:
        env.cur_goal_xy = goal = _near(env, random.choice(np.argwhere(free & ~straight)), random)
        for direction in _heading(env, goal):
            yield direction
            if env.compute_success():
                break


def _stitching(env: Any, start: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    _, moves = env.get_oracle_subgoal(*[env.ij_to_xy(start)] * 2)
    cells = np.argwhere(moves == _STITCH_MOVES)
    return _heading(env, _near(env, random.choice(cells) if len(cells) else start, random))


def _heading(env: Any, goal: np.ndarray) -> Iterator[np.ndarray]:
    """Towards the centre of the next cell on a shortest path."""
    next_centre = cache(lambda cell: env.get_oracle_subgoal(env.ij_to_xy(cell), goal)[0])
    while True:
        offset = next_centre(env.xy_to_ij(env.get_xy())) - env.get_xy()
        yield offset / (np.linalg.norm(offset) + 1e-6)


def _near(env: Any, cell: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.array(env.ij_to_xy(cell)) + random.uniform(-1, 1, 2)
