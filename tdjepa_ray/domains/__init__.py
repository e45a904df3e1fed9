"""The built-in domains. Looking one up is instant: simulators load when they are first used."""

from collections.abc import Mapping

import numpy as np

from tdjepa_ray.domains.base import Camera, Domain, Outcome, Simulator
from tdjepa_ray.domains.builtin import BuiltinDomain
from tdjepa_ray.domains.dmc import DMC_DOMAINS
from tdjepa_ray.domains.ogbench import OGBENCH_DOMAINS
from tdjepa_ray.errors import unknown

__all__ = ["DOMAINS", "Camera", "Domain", "Outcome", "Simulator", "domain", "label_task"]

DOMAINS: dict[str, BuiltinDomain] = {each.name: each for each in (*DMC_DOMAINS, *OGBENCH_DOMAINS)}
_ALIASES = {"point-mass-maze": "pointmass"}  # ExoRL's name


def domain(name: str) -> BuiltinDomain:
    """The domain of that name. Letter case is forgiven, and so are underscores for hyphens."""
    key = name.strip().lower().replace("_", "-")
    key = _ALIASES.get(key, key)
    if key not in DOMAINS:
        raise unknown("domain", name, DOMAINS)
    return DOMAINS[key]


def label_task(domain_name: str, task: str, arrivals: Mapping[str, np.ndarray]) -> np.ndarray:
    """One task's raw reward, as a function that can be sent to a worker."""
    return domain(domain_name).rewards(arrivals["physics"], arrivals["action"])[task]
