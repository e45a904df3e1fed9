"""`tdj.check_method`."""

import logging
from collections.abc import Mapping
from typing import Any

from tdjepa_ray.api.configuring import merge_settings, situation_of
from tdjepa_ray.methods import Method, method_class, method_name, own
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.training.checking import try_method

logger = logging.getLogger(__name__)
_STATE, _FRAME, _ACTIONS = 17, (64, 64), 6


def check_method(
    method: Method, *, preset: str = "small", pixels: bool = False, set: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Run a few updates of a class, FILE.py:CLASS or a name on random data, without Ray. A fault is a `UserError`.

    Returns the last `losses` by name, the number of trained `weights`, and the networks that stay `untrained`.
    """
    name = method_name(method)
    with own.blamed(f"The settings of {own.short_name(name)}", own.files_of(kind := method_class(name))):
        settings = kind.resolve(situation_of(preset, None, pixels), merge_settings({}, set))
    found = try_method(name, settings, _FRAME if settings.pixels else _STATE, _ACTIONS, strict=True)
    if found["untrained"]:
        logger.warning("No gradient reaches %s.", ", ".join(found["untrained"]))
    return found


def try_own_method(config: RunConfig) -> None:
    """Before Ray starts, whose workers would report a mistake late and at length."""
    if config.method in own.KNOWN:
        try_method(config.method, config.typed_settings(), *config.network_sizes, strict=False)
