"""The correlated-noise explorer."""

from collections.abc import Sequence

import numpy as np

from tdjepa_ray.collection.recording import Episode, record
from tdjepa_ray.datasets.actions import to_bounds
from tdjepa_ray.domains import Domain
from tdjepa_ray.seeding import derive_seed

# Each episode draws one lag-one correlation: white noise shakes the joints, and slow noise moves the whole body.
CORRELATIONS = (0.0, 0.5, 0.8, 0.9, 0.95)
SCALE = 0.8


def noise_actions(seeds: Sequence[int], steps: int, size: int) -> np.ndarray:
    """[steps, episodes, size] in [-1, 1]: a stationary first-order autoregressive process per episode, clipped."""
    generators = [np.random.default_rng(seed) for seed in seeds]
    correlation = np.array([generator.choice(CORRELATIONS) for generator in generators])[:, None]
    noise = np.stack([generator.standard_normal((steps, size)) for generator in generators], axis=1)
    noise[1:] *= np.sqrt(1 - correlation**2)
    for step in range(1, steps):
        noise[step] += correlation * noise[step - 1]
    return np.clip(SCALE * noise, -1, 1).astype(np.float32)


def noise_choices(seeds: Sequence[int], steps: int, levels: list[float]) -> np.ndarray:
    """[steps, episodes]: uniform choices, each kept for another step with the episode's correlation."""

    def episode(generator: np.random.Generator) -> np.ndarray:
        drawn = generator.random(steps) >= generator.choice(CORRELATIONS)
        return generator.choice(levels, steps)[np.maximum.accumulate(drawn * np.arange(steps))]

    return np.stack([episode(np.random.default_rng(seed)) for seed in seeds], axis=1)


def explore(domain: Domain, seed: int, episodes: range, frame_size: int | None = None) -> list[Episode]:
    """An episode depends on `seed` and its number, not on the others in the batch."""
    seeds = [derive_seed(seed, "noise", episode) for episode in episodes]
    actions = to_bounds(noise_actions(seeds, domain.time_limit, domain.action_size), domain.action_bounds)
    for k, levels in enumerate(domain.action_levels):
        if levels:
            actions[..., k] = noise_choices([derive_seed(each, k) for each in seeds], domain.time_limit, levels)
    return record(domain, seed, episodes, lambda step, _: actions[step], frame_size)
