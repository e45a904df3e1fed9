"""The settings in which compared methods differ, though they need not."""

from collections.abc import Iterable

from tdjepa_ray.config.shared import SHARED
from tdjepa_ray.reporting.statistics.points import configs_of, written
from tdjepa_ray.reporting.statistics.zero_shot import Row


def chosen_settings(row: Row) -> dict[str, dict[str, str]]:
    """Each setting's value for each zero-shot method that has it, at that method's chosen point."""
    found: dict[str, dict[str, str]] = {}
    for method, point in row.comparable.items():
        for config in configs_of(point.counted)[: row.cells[method].zero_shot]:
            for key, value in config.settings.items():
                found.setdefault(key, {})[method] = written(value)
    return found


def unequal_settings(rows: Iterable[Row]) -> list[str]:
    settings = [pair for row in rows for pair in chosen_settings(row).items()]
    return sorted({key for key, values in settings if key in SHARED and len(set(values.values())) > 1})


def caveats(rows: Iterable[Row]) -> tuple[str, ...]:
    """For the caption of whatever compares the methods of these rows."""
    keys = unequal_settings(rows)
    return (f"The methods differ in shared settings, and not only in their losses: {', '.join(keys)}.",) * bool(keys)
