"""MuJoCo, loaded without any graphics library. The other modules take `mujoco` from here.

This is the only module that touches private parts of MuJoCo and dm_control: neither has a public way to choose its
graphics library after it has been imported.
"""

import importlib
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tdjepa_ray.errors import TdjepaError

# The modules that load a graphics library as they are imported, and the context class that each then offers.
_CONTEXT_CLASSES = {"mujoco.rendering.classic.gl_context": "GLContext", "dm_control._render": "Renderer"}


def _load_context_on_demand(module_name: str, class_name: str) -> None:
    module = sys.modules[module_name]

    def load(name: str) -> Any:
        if name == class_name and name in vars(importlib.reload(module)):
            return vars(module)[name]
        raise AttributeError(f"module {module_name!r} has no attribute {name!r}")

    vars(module).pop(class_name, None)
    vars(module)["__getattr__"] = load


@contextmanager
def graphics_deferred() -> Iterator[None]:
    """Keep the imports inside from loading a graphics library until somebody renders with them.

    Such a library may be missing, or warn that there is no display, and once Mesa is loaded, importing Triton crashes.
    """
    pending = _CONTEXT_CLASSES.keys() - sys.modules.keys()
    chosen = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = "disable"
    try:
        yield
    finally:
        if chosen is None:
            del os.environ["MUJOCO_GL"]
        else:
            os.environ["MUJOCO_GL"] = chosen
        for module_name in pending & sys.modules.keys():
            _load_context_on_demand(module_name, _CONTEXT_CLASSES[module_name])


with graphics_deferred():
    import mujoco

if mujoco.get_mju_user_warning() is None:
    # The default handler writes MUJOCO_LOG.TXT into the working directory. `raise_if_diverged` reports instead.
    mujoco.set_mju_user_warning(logging.getLogger(__name__).debug)


class SimulationDiverged(TdjepaError):
    """The physics became unstable. Left alone, MuJoCo would restart from its default pose and carry on."""


def raise_if_diverged(domain_name: str, warning_counts: np.ndarray) -> None:
    """`warning_counts` holds `MjData.warning.number`, one row per episode."""
    if warning_counts.any():
        episode, kind = np.argwhere(warning_counts)[0]
        raise SimulationDiverged(
            f"The {domain_name} simulation diverged in episode {episode} of its batch ({mujoco.mjtWarning(kind).name})."
        )


def legacy_generator(seed: int) -> np.random.RandomState:
    """The generator that dm_control makes from a seed, extended to seeds of more than 32 bits."""
    return np.random.RandomState(seed if seed < 2**32 else np.random.MT19937(seed))


class Stage(NamedTuple):
    """A scene, ready to be rendered."""

    model: mujoco.MjModel
    viewpoint: str | mujoco.MjvCamera
    pose: Callable[[np.ndarray], mujoco.MjData]  # puts the scene into one physics state
