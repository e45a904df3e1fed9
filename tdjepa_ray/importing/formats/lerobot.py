"""LeRobot's datasets, in versions 2 and 3. Their videos are not decoded."""

import logging
from functools import partial
from typing import Any

import pydantic

from tdjepa_ray.errors import UserError
from tdjepa_ray.importing.formats.tables import parquet_parts
from tdjepa_ray.importing.log import Log
from tdjepa_ray.importing.source import files_in
from tdjepa_ray.storage import Location

logger = logging.getLogger(__name__)


class _Feature(pydantic.BaseModel):
    dtype: str
    names: Any = None

    @property
    def entries(self) -> list[str]:
        """Names come as a list, as `{"motors": [...]}`, or with the place of each."""
        if not isinstance(self.names, dict):
            return list(map(str, self.names or ()))
        if all(isinstance(place, int) for place in self.names.values()):
            return sorted(self.names, key=self.names.__getitem__)
        return [str(name) for group in self.names.values() if isinstance(group, list) for name in group]


class _Info(pydantic.BaseModel):
    features: dict[str, _Feature]


def is_lerobot(place: Location) -> bool:
    return place.is_folder() and (place / "meta" / "info.json").exists() and (place / "data").exists()


def lerobot_log(place: Location) -> Log:
    features = (place / "meta" / "info.json").read_model(_Info).features
    files = [file for name, file in files_in(place / "data").items() if name.endswith(".parquet")]
    if not files:
        raise UserError(f"{place / 'data'} holds no Parquet files. Download or copy the dataset again.")
    if videos := [name for name, feature in features.items() if feature.dtype == "video"]:
        logger.warning("Videos are not imported: %s.", ", ".join(videos))
    numeric = {name: each for name, each in features.items() if each.dtype.startswith(("float", "int", "uint", "bool"))}
    columns = {
        "observation": [name for name in numeric if name.startswith("observation.")],
        "reward": [name for name in numeric if name == "next.reward"],
    }
    columns = {role: names for role, names in columns.items() if names}
    entries = {name: feature.entries for name, feature in numeric.items() if feature.entries}
    return Log("lerobot", str(place), partial(parquet_parts, files, place), columns=columns, entries=entries)
