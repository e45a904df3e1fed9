"""Zero-shot reinforcement learning with TD-JEPA, on Ray.

Names load when they are first used, so that importing the package imports neither torch nor Ray.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tdjepa_ray.domains import domain
from tdjepa_ray.domains.environments import register_environments
from tdjepa_ray.errors import TdjepaError, UserError

if TYPE_CHECKING:
    from tdjepa_ray.api import data
    from tdjepa_ray.api.doctor import doctor
    from tdjepa_ray.api.evaluate import evaluate as eval
    from tdjepa_ray.api.finetune import finetune
    from tdjepa_ray.api.methods import check_method
    from tdjepa_ray.api.prompt import prompt, rl_module
    from tdjepa_ray.api.report import report
    from tdjepa_ray.api.sweep import sweep
    from tdjepa_ray.api.train import quickstart, train
    from tdjepa_ray.policy.trained import load

__all__ = [
    "TdjepaError",
    "UserError",
    "check_method",
    "data",
    "doctor",
    "domain",
    "eval",
    "finetune",
    "load",
    "prompt",
    "quickstart",
    "report",
    "rl_module",
    "sweep",
    "train",
]

_LAZY = {
    "check_method": ("api.methods", "check_method"),
    "data": ("api.data", None),
    "doctor": ("api.doctor", "doctor"),
    "eval": ("api.evaluate", "evaluate"),
    "finetune": ("api.finetune", "finetune"),
    "sweep": ("api.sweep", "sweep"),
    "load": ("policy.trained", "load"),
    "prompt": ("api.prompt", "prompt"),
    "report": ("api.report", "report"),
    "rl_module": ("api.prompt", "rl_module"),
    "quickstart": ("api.train", "quickstart"),
    "train": ("api.train", "train"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    place, attribute = _LAZY[name]
    module = importlib.import_module(f"{__name__}.{place}")
    return getattr(module, attribute) if attribute else module


def __dir__() -> list[str]:
    return __all__


register_environments()
