"""`tdjepa data …`, known in Python as `tdjepa_ray.data`."""

from tdjepa_ray.api.data.collecting import collect
from tdjepa_ray.api.data.importing import import_
from tdjepa_ray.api.data.inspecting import info

__all__ = ["collect", "import_", "info"]
