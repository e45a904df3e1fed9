"""The program behind a camera. It reads float64 states from standard input and answers each with a frame."""

import os
import sys
from typing import NoReturn

import numpy as np

from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.domains.compatibility import restore_floor
from tdjepa_ray.domains.engine import mujoco
from tdjepa_ray.domains.rendering import egl


def _fail(error: BaseException) -> NoReturn:
    """Make the cause the last line of the log. A normal exit would add the complaints of half-built contexts."""
    print(f"\n{type(error).__name__}: {' '.join(str(error).split())}", file=sys.stderr, flush=True)
    os._exit(1)


def serve(domain_name: str, size: int, for_learning: bool) -> None:
    frames = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a driver prints must stay out of the frames

    if os.environ["MUJOCO_GL"] == "egl":
        egl.select_device()
    domain = DOMAINS[domain_name]
    stage = domain.stage(for_learning)
    stage.model.vis.global_.offwidth = stage.model.vis.global_.offheight = size
    restore_floor(stage.model)
    renderer = mujoco.Renderer(stage.model, size, size)
    # In software these two take most of a frame's time, but the benchmarks' observations have them.
    renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = for_learning
    renderer.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = for_learning

    while state := sys.stdin.buffer.read(domain.physics_size * np.float64().nbytes):
        renderer.update_scene(stage.pose(np.frombuffer(state, dtype=np.float64).copy()), stage.viewpoint)
        frames.write(renderer.render().tobytes())
        frames.flush()


if __name__ == "__main__":
    sys.excepthook = lambda _kind, error, _traceback: _fail(error)
    serve(sys.argv[1], int(sys.argv[2]), for_learning=sys.argv[3] == "True")
