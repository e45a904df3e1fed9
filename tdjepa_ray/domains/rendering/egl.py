"""Choosing the EGL device. MuJoCo takes the first, in an order that CUDA_VISIBLE_DEVICES does not change."""

import ctypes
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

ON_GPU = "Rendering on a CUDA device."  # in the log of a rendering process
_CUDA_DEVICE_NV = 0x323A  # from EGL_NV_device_cuda
_MOST_DEVICES = 10  # MuJoCo lists no more


class Device(NamedTuple):
    cuda_number: int | None  # among the visible CUDA devices
    is_software: bool


def choose(devices: Sequence[Device], cuda_visible: str | None) -> int | None:
    """The position of this process's first GPU, or else of software. None leaves the choice to MuJoCo."""
    own = [k for k, device in enumerate(devices) if device.cuda_number == 0 and cuda_visible != ""]
    if not own and cuda_visible is None:  # nobody shares out GPUs here, so one of any make will do
        return None
    allowed = own + [k for k, device in enumerate(devices) if device.is_software]
    if not allowed:
        raise RuntimeError(f"EGL has no software device, and none for CUDA_VISIBLE_DEVICES={cuda_visible}")
    return allowed[0]


def select_device() -> None:
    """Tell MuJoCo, unless the user has. This loads EGL, so it is for rendering processes only."""
    devices = _devices()
    chosen = os.environ.get("MUJOCO_EGL_DEVICE_ID") or choose(devices, os.environ.get("CUDA_VISIBLE_DEVICES"))
    if chosen is not None:
        os.environ["MUJOCO_EGL_DEVICE_ID"] = str(chosen)
        if int(chosen) in [k for k, device in enumerate(devices) if device.cuda_number is not None]:
            print(ON_GPU, file=sys.stderr, flush=True)


def _devices() -> list[Device]:
    from mujoco.egl import egl_ext as egl

    # PyOpenGL's own wrappers want an open display, and the device is needed to open one.
    query_text = ctypes.CFUNCTYPE(ctypes.c_char_p, egl.EGLDeviceEXT, egl.EGLint)
    query_number = ctypes.CFUNCTYPE(egl.EGLBoolean, egl.EGLDeviceEXT, egl.EGLint, ctypes.POINTER(ctypes.c_ssize_t))
    text = query_text(egl.eglGetProcAddress("eglQueryDeviceStringEXT"))
    attribute = query_number(egl.eglGetProcAddress("eglQueryDeviceAttribEXT"))
    devices = []
    for device in egl.eglQueryDevicesEXT(_MOST_DEVICES):
        number = ctypes.c_ssize_t()
        has_cuda = attribute(device, _CUDA_DEVICE_NV, ctypes.byref(number))
        is_software = b"EGL_MESA_device_software" in (text(device, egl.EGL_EXTENSIONS) or b"")
        egl.eglGetError()  # clears the complaint of a device without CUDA
        devices.append(Device(number.value if has_cuda else None, is_software))
    return devices
