"""Stored actions on today's simulator: whole episodes, and single steps."""

from contextlib import closing, suppress
from typing import Any

import numpy as np

from tdjepa_ray.datasets.rows import Rows, in_format
from tdjepa_ray.domains import Domain


def replayed(domain: Domain, rows: Rows) -> Rows:
    """Whole DMC episodes, each played open loop from its first state.

    They soon leave their stored paths, so whatever else was logged along those, such as `reward`, is dropped.
    """
    starts = np.flatnonzero(rows["step"] == 0)
    sizes = np.diff(starts, append=len(rows["step"]))
    played = {name: np.empty_like(rows[name]) for name in ("observation", "physics")}
    for size in np.unique(sizes):
        first = starts[sizes == size]
        with closing(_simulator(domain, len(first))) as simulator:
            simulator.restore(rows["physics"][first])
            for step in range(size):
                if step:
                    simulator.step(rows["action"][first + step - 1])
                played["observation"][first + step] = simulator.observation()
                played["physics"][first + step] = simulator.physics()
    return in_format({name: rows[name] for name in ("episode", "step", "action")} | played)


def step_errors(domain: Domain, physics: np.ndarray, action: np.ndarray, arrived: np.ndarray) -> np.ndarray:
    """For each stored step, the worst entry's distance from the simulated state. NaN where the simulation diverges.

    States are compared, because some entries of an observation depend on the step before.
    """
    from tdjepa_ray.domains.engine import SimulationDiverged

    errors = np.full(len(physics), np.nan)
    with closing(_simulator(domain, 1)) as simulator:
        for row in range(len(physics)):
            simulator.restore(physics[row, None])
            with suppress(SimulationDiverged):
                simulator.step(action[row, None])
                errors[row] = np.abs(simulator.physics() - arrived[row]).max()
    return errors


def _simulator(domain: Domain, episodes: int) -> Any:
    """The simulators of both suites can `restore` a state."""
    return domain.simulator(range(episodes))
