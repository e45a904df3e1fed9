"""Play episodes for the arm: the package's scripted controllers, given one random subtask after another."""

import sys
from contextlib import redirect_stdout
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from tdjepa_ray.domains.engine import graphics_deferred, raise_if_diverged
from tdjepa_ray.domains.ogbench.package import build, global_generator_seeded, physics_of
from tdjepa_ray.domains.ogbench.system import OgbenchSystem
from tdjepa_ray.seeding import derive_seed

with graphics_deferred():
    from ogbench.manipspace.oracles.plan import button_plan, cube_plan, drawer_plan, window_plan

STEPS = 1000
_CONTROLLER_NOISE = {"noise": 0.1, "noise_smoothing": 0.5}


def play_episode(domain: OgbenchSystem, seed: int) -> dict[str, np.ndarray]:
    """A scene episode whose cube leaves the camera's view, other than into the drawer, is played again."""
    for attempt in count():
        with global_generator_seeded(own := derive_seed(seed, attempt)), redirect_stdout(sys.stderr):
            episode = _play(domain, own)
        y, z = episode["physics"][:, 15], episode["physics"][:, 16]
        if domain.name != "scene" or not ((y >= 0.29) | ((y <= -0.3) & ((z < 0.06) | (z > 0.08)))).any():
            break
    return episode


@lru_cache(maxsize=1)
def _environment(domain: OgbenchSystem) -> Any:
    return build(domain.name, mode="data_collection", terminate_at_goal=False)


def controllers(domain: OgbenchSystem) -> dict[str, Any]:
    """New ones, by their subtask."""
    env = _environment(domain)
    return {
        "cube": cube_plan.CubePlanOracle(env=env, **_CONTROLLER_NOISE),
        "button": button_plan.ButtonPlanOracle(domain.name.startswith("puzzle"), env=env, **_CONTROLLER_NOISE),
        "drawer": drawer_plan.DrawerPlanOracle(env=env, **_CONTROLLER_NOISE),
        "window": window_plan.WindowPlanOracle(env=env, **_CONTROLLER_NOISE),
    }


def _play(domain: OgbenchSystem, seed: int) -> dict[str, np.ndarray]:
    env, scripts = _environment(domain), controllers(domain)
    observation, info = env.reset(seed=seed)
    stacking = np.random.uniform(0, 0.25)
    observations, states, actions = [observation], [physics_of(domain, env)], []
    controller = None
    for _ in range(STEPS):
        if controller is None or controller.done:
            observation, info = (observation, info) if controller is None else env.set_new_target(p_stack=stacking)
            controller = scripts[info["privileged/target_task"]]
            controller.reset(observation, info)
        actions.append(np.clip(controller.select_action(observation, info), -1, 1).astype(np.float32))
        observation, _, _, _, info = env.step(actions[-1].astype(np.float64))
        observations.append(observation)
        states.append(physics_of(domain, env))
    raise_if_diverged(domain.name, np.array([env.data.warning.number]))
    actions.append(np.zeros_like(actions[0]))
    return {"observation": np.array(observations), "action": np.array(actions), "physics": np.array(states)}
