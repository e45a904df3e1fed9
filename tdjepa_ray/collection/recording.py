"""Running a batch of episodes, and keeping what a dataset stores of them."""

from collections.abc import Callable
from contextlib import ExitStack, closing

import numpy as np

from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.domains import Domain
from tdjepa_ray.domains.rendering.cameras import RenderingUnavailable
from tdjepa_ray.seeding import derive_seed

Episode = Rows  # one episode's columns, without its numbering
Act = Callable[[int, Rows], np.ndarray]  # from the step and the present states to actions in the domain's units


def record(domain: Domain, seed: int, episodes: range, act: Act, frame_size: int | None = None) -> list[Episode]:
    """With a `frame_size`, frames are rendered on the way."""
    batch = range(len(episodes))
    with ExitStack() as stack:
        seeds = [derive_seed(seed, "start", episode) for episode in episodes]
        simulator = stack.enter_context(closing(domain.simulator(seeds)))
        view = stack.enter_context(domain.view((frame_size, frame_size), for_learning=True)) if frame_size else None

        def look() -> Rows:
            return simulator.columns() | ({"pixels": np.stack([view(simulator, k) for k in batch])} if view else {})

        moments, ended = [look()], [np.zeros(len(batch), bool)]
        actions: list[np.ndarray] = []
        while len(actions) < domain.time_limit and not ended[-1].all():
            actions.append(act(len(actions), moments[-1]))
            ended.append(simulator.step(actions[-1]).done)
            moments.append(look())
    columns = {name: np.stack([moment[name] for moment in moments], axis=1) for name in moments[0]}
    if view and not columns["pixels"].any():
        raise RenderingUnavailable(f"Every frame of {domain.name} came out black. Check that it can draw here.")
    columns["action"] = np.stack([*actions, actions[0]], axis=1)
    lengths = np.sum(np.logical_not(ended[:-1]), axis=0)
    columns["action"][batch, lengths] = 0
    return [{name: values[k, : lengths[k] + 1] for name, values in columns.items()} for k in batch]
