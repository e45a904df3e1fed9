"""The versions that datasets and runs record."""

from functools import cache
from importlib import metadata

from pydantic import AfterValidator

_PACKAGES = ("tdjepa-ray", "torch", "ray", "mujoco", "dm_control", "ogbench", "gymnasium", "numpy", "pyarrow")


@cache
def installed_versions() -> dict[str, str]:
    """Each package's version, without importing it. One that is not installed is left out."""
    return {name: found.version for name in _PACKAGES for found in list(metadata.distributions(name=name))[:1]}


def readable_up_to(newest: int) -> AfterValidator:
    """For the `version` field of a stored file's model."""

    def check(found: int) -> int:
        if found > newest:
            raise ValueError(f"is {found}, and this release reads up to {newest}. Upgrade tdjepa-ray")
        return found

    return AfterValidator(check)
