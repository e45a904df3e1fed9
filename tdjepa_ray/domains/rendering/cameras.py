"""Cameras. Each renders in a process of its own, so that no graphics library is ever loaded into the caller.

That rules out three faults: a driver that crashes takes nobody with it, Triton can still be imported (after Mesa it
crashes), and one EGL context cannot spoil the frames of another.
"""

import math
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import closing, suppress
from functools import cache
from typing import IO

import numpy as np

from tdjepa_ray.domains.base import Camera, Domain
from tdjepa_ray.domains.checks import checked_physics
from tdjepa_ray.domains.rendering.egl import ON_GPU
from tdjepa_ray.errors import UserError

_SERVER = "tdjepa_ray.domains.rendering.server"
_DISABLED = ("disable", "disabled", "off", "false", "0")
_CANDIDATES = {"linux": ("egl", "osmesa"), "darwin": ("cgl",)}.get(sys.platform, ("glfw",))
_PACKAGES = {"egl": "libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0 libglx0", "osmesa": "libosmesa6"}
_INSTALL = " or ".join(f"`apt-get install {packages}` ({name})" for name, packages in _PACKAGES.items())
_TEST_DOMAIN, _TEST_PHYSICS = "pointmass", np.zeros(4)  # the scene that is quickest to build
_PATIENCE_SECONDS = 120  # for one frame; the first includes building the scene


class RenderingUnavailable(UserError):
    """Nothing can render here. The message is one line, and says what to install."""


class _RenderingFailed(Exception):
    """The reason why a rendering process gave no usable frame."""


def _environment(backend_name: str) -> dict[str, str]:
    environment = {**os.environ, "MUJOCO_GL": backend_name, "PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("PYOPENGL_PLATFORM", None)  # MuJoCo sets it to match, and refuses any other value
    if "OMP_NUM_THREADS" in environment:  # Mesa would otherwise start a thread for every core of the machine
        environment.setdefault("LP_NUM_THREADS", environment["OMP_NUM_THREADS"])
    return environment


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), log, process:  # closes the pipes, and waits
        pass


class _RenderingProcess:
    """Sends states to the server, and receives frames."""

    def __init__(self, domain_name: str, size: int, for_learning: bool, backend_name: str) -> None:
        self._shape = (size, size, 3)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _SERVER, domain_name, str(size), str(for_learning)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=_environment(backend_name),
        )
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    def render(self, physics: np.ndarray) -> np.ndarray:
        states, frames = self._process.stdin, self._process.stdout
        assert states is not None and frames is not None
        watchdog = threading.Timer(_PATIENCE_SECONDS, self._process.kill)
        watchdog.start()
        try:
            with suppress(BrokenPipeError):
                states.write(physics.tobytes())
                states.flush()
            pixels = frames.read(math.prod(self._shape))
            if len(pixels) < math.prod(self._shape):
                raise _RenderingFailed(self._last_words())
        finally:
            watchdog.cancel()
        frame = np.frombuffer(pixels, dtype=np.uint8).reshape(self._shape).copy()
        if not frame.any():
            raise _RenderingFailed("the frame came out black")
        return frame

    def _last_words(self) -> str:
        status = self._process.wait()
        if status < 0:
            return f"the driver crashed or hung, and ended with signal {-status}"
        lines = self.log()
        return lines[-1] if lines else f"exit status {status}"

    def log(self) -> list[str]:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip().splitlines()


def _render_test_scene(backend_name: str) -> list[str]:
    """What the rendering process logged."""
    with closing(_RenderingProcess(_TEST_DOMAIN, 32, False, backend_name)) as process:
        process.render(_TEST_PHYSICS)
        return process.log()


@cache
def _probe(backend_name: str) -> str | None:
    """Why the backend cannot render a real scene, or None if it can."""
    try:
        _render_test_scene(backend_name)
    except _RenderingFailed as failure:
        return str(failure)
    return None


def backend() -> str:
    """The backend that renders here: the one in MUJOCO_GL, otherwise EGL, otherwise OSMesa. Each is tried only once."""
    chosen = os.environ.get("MUJOCO_GL", "").strip().lower()
    if chosen in _DISABLED:
        raise RenderingUnavailable(
            f"Rendering is turned off by MUJOCO_GL={chosen}. Unset it; rendering needs {_INSTALL}."
        )
    failures = []
    for name in (chosen,) if chosen else _CANDIDATES:
        failure = _probe(name)
        if failure is None:
            return name
        failures.append(f"{name}: {failure}")
    remedy = f"Unset MUJOCO_GL={chosen}, or run" if chosen else "On Debian or Ubuntu, run"
    raise RenderingUnavailable(f"Cannot render ({'; '.join(failures)}). {remedy} {_INSTALL}.")


def renders_on_gpu() -> bool:
    """Whether this process's cameras use its CUDA device. Seeing one is not enough: NVIDIA's EGL may be missing."""
    return ON_GPU in _render_test_scene(backend())


class ProcessCamera(Camera):
    """Renders a built-in domain: as its benchmark's pixel observations, or for clips, with no shadow or reflection."""

    def __init__(self, domain: Domain, size: int, for_learning: bool) -> None:
        if not isinstance(size, int | np.integer) or not 1 <= size <= 4096:
            raise UserError(f"The size of a frame must be a whole number of pixels from 1 to 4096, not {size!r}.")
        self._domain = domain
        self._backend = backend()
        self._process = _RenderingProcess(domain.name, size, bool(for_learning), self._backend)

    def frame(self, physics: np.ndarray) -> np.ndarray:
        state = checked_physics(self._domain, [physics])
        try:
            return self._process.render(state)
        except _RenderingFailed as failure:
            raise RenderingUnavailable(
                f"Rendering {self._domain.name} with {self._backend} failed ({failure}). "
                f"Name another backend in MUJOCO_GL, after {_INSTALL}."
            ) from None

    def close(self) -> None:
        self._process.close()
