"""Every file of a dataset or a run is read and written here."""

import os

import platformdirs

from tdjepa_ray.storage.location import Location, Where

__all__ = ["Location", "Where", "cache_folder"]


def cache_folder() -> Location:
    """Where downloads and trained helpers wait for their next use."""
    return Location.of(os.environ.get("TDJEPA_CACHE") or platformdirs.user_cache_dir("tdjepa-ray"))
