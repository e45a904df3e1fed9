"""`tdjepa data …`, known in Python as `tdjepa_ray.data`."""

from tdjepa_ray.api.data.collecting import collect
from tdjepa_ray.api.data.fetching import fetch
from tdjepa_ray.api.data.importing import import_
from tdjepa_ray.api.data.inspecting import info
from tdjepa_ray.api.data.rendering import render

__all__ = ["collect", "fetch", "import_", "info", "render"]
