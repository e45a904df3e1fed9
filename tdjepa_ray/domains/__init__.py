"""The domains. Looking up a built-in one is instant: simulators load when they are first used."""

import re

import gymnasium

from tdjepa_ray.domains.base import Camera, Domain, Outcome, Simulator
from tdjepa_ray.domains.builtin import BuiltinDomain
from tdjepa_ray.domains.dmc import DMC_DOMAINS
from tdjepa_ray.domains.ogbench import OGBENCH_DOMAINS
from tdjepa_ray.errors import unknown

__all__ = ["DOMAINS", "Camera", "Domain", "Outcome", "Simulator", "domain"]

DOMAINS: dict[str, BuiltinDomain] = {each.name: each for each in (*DMC_DOMAINS, *OGBENCH_DOMAINS)}
_ALIASES = {"point-mass-maze": "pointmass"}  # ExoRL's name
_VERSIONED = re.compile(r"-v\d+$")


def domain(name: str) -> Domain:
    """A built-in domain, whose letter case and underscores are forgiven, or else a Gymnasium environment."""
    key = name.strip().lower().replace("_", "-")
    key = _ALIASES.get(key, key)
    if key in DOMAINS:
        return DOMAINS[key]
    if not (":" in name or _VERSIONED.search(name.strip()) or name.strip() in gymnasium.registry):
        raise unknown("domain", name, [*DOMAINS, "a Gymnasium id"])

    from tdjepa_ray.domains.external import GymnasiumDomain  # which loads PIL

    return GymnasiumDomain.named(name.strip())
