"""OGBench's own ways of making data: scripted play for the arm, and a steered walking policy for the ant."""

from tdjepa_ray.collection.recording import Episode
from tdjepa_ray.domains.ogbench import OgbenchDomain
from tdjepa_ray.seeding import derive_seed


def play(domain: OgbenchDomain, seed: int, episodes: range) -> list[Episode]:
    from tdjepa_ray.domains.ogbench.play import play_episode

    return [play_episode(domain, derive_seed(seed, "play", episode)) for episode in episodes]


def steer(domain: OgbenchDomain, style: str, weights: bytes, seed: int, episodes: range) -> list[Episode]:
    from tdjepa_ray.collection.walking import walking_policy
    from tdjepa_ray.domains.ogbench.mazes import steered_episode

    walk = walking_policy(weights)
    return [steered_episode(domain, style, walk, derive_seed(seed, style, episode)) for episode in episodes]
