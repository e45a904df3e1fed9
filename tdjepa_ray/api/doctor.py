"""`tdjepa doctor`: what works on this machine, and how to mend what does not."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from typing import Literal

from packaging.requirements import Requirement

from tdjepa_ray.versions import installed_versions

Status = Literal["ok", "limited", "broken"]


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Status  # "limited": training works, but something is missing
    detail: str
    remedy: str = ""


def doctor(*, address: str | None = None) -> list[Finding]:
    """Check versions, the GPU, the simulators, rendering and Ray, each by using it."""
    reinstall = "Reinstall: delete .venv and run `make install` in the checkout, or run `uv tool install --reinstall`."
    checks: dict[str, tuple[Callable[[], tuple[Status, str, str]], str]] = {
        "versions": (_versions, reinstall),
        "GPU": (_gpu, reinstall),
        "simulators": (_simulators, reinstall),
        "rendering": (_rendering, reinstall),
        "Ray": (partial(_ray, address), "Read the logs in /tmp/ray/session_latest/logs, and check RAY_ADDRESS."),
    }
    findings = []
    for subject, (check, remedy) in checks.items():
        try:
            findings.append(Finding(subject, *check()))
        except Exception as error:  # whatever breaks, the other checks must still report
            findings.append(Finding(subject, "broken", f"{type(error).__name__}: {error}", remedy))
    return findings


def _versions() -> tuple[Status, str, str]:
    unmet = []
    for requirement in map(Requirement, metadata.requires("tdjepa-ray") or ()):
        found = [each.version for each in metadata.distributions(name=requirement.name)]
        if not requirement.marker and not (found and requirement.specifier.contains(found[0], prereleases=True)):
            unmet.append(f"'{requirement}'")
    versions = {"Python": platform.python_version()} | installed_versions()
    detail = ", ".join(f"{name} {version}" for name, version in versions.items())
    return ("broken", detail, f"Run `pip install {' '.join(unmet)}`.") if unmet else ("ok", detail, "")


def _gpu() -> tuple[Status, str, str]:
    import torch

    if torch.cuda.is_available():
        torch.ones(1, device="cuda").sum().item()
        return "ok", ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))), ""
    if shutil.which("nvidia-smi"):
        remedy = "Install a CUDA build of torch that suits the driver (see `nvidia-smi`), or train with --gpus 0."
        return "limited", f"torch {torch.__version__} cannot use this machine's GPU", remedy
    return "limited", "none: training runs on the CPU", "The `paper` preset needs an NVIDIA GPU and its driver."


def _simulators() -> tuple[Status, str, str]:
    import numpy as np

    from tdjepa_ray.domains import domain

    for each in map(domain, ("cheetah", "antmaze-medium")):
        simulator = each.simulator([0])
        simulator.step(np.zeros((1, each.action_size), np.float32))
        simulator.close()
    return "ok", "DMC and OGBench step", ""


def _rendering() -> tuple[Status, str, str]:
    from tdjepa_ray.domains.rendering.cameras import RenderingUnavailable, backend

    try:
        return "ok", backend(), ""
    except RenderingUnavailable as error:
        return "limited", "no clips or videos", str(error)


def _ray(address: str | None) -> tuple[Status, str, str]:
    from tdjepa_ray.runtime.cluster.connection import try_cluster

    resources = try_cluster(address)
    return "ok", f"ran a task; the cluster has {resources.get('CPU', 0):g} CPUs, {resources.get('GPU', 0):g} GPUs", ""
