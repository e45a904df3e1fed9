"""`tdjepa data info`."""

from typing import Any

from tdjepa_ray.api.data.writing import summary
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.storage import Where


def info(data: Where) -> dict[str, Any]:
    """What a dataset holds."""
    return summary(Dataset.open(data))
