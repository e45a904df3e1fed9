"""What a dry run assumes of all that it does not time. The figures for CPUs are rounded from docs/performance.md."""

from tdjepa_ray import domains

START_SECONDS = 30.0  # of a core: the command, and Ray's own processes
PROCESS_SECONDS = 6.0  # of a core, for a new process to import torch and Ray
TRIAL_SECONDS = 3.0  # loading, the sample and the checkpoints
PREDICTOR_SECONDS = 0.004  # for one of their updates
EVALUATION_SECONDS, POLICY_SECONDS = 0.5, 0.0005  # inferring z, and each call of the policy
CLIP_SECONDS = 20.0
RAY_SHARE = 0.1  # of a core: the driver, and Ray's own processes
PROCESS_BYTES = 600 * 10**6
GPU_RATE, GPU_LEAST_SECONDS = 100e12, 0.001

# For a step, and for a frame rendered in software.
_SIMULATORS = {"pointmass": (1e-5, 0.009), "cheetah": (2e-5, 0.02), "walker": (1e-4, 0.02), "quadruped": (1e-4, 0.05)}
_ANT, _ARM, _UNKNOWN = (5e-4, 0.05), (2e-3, 0.2), (2e-4, 0.02)
_GPU_FRAME_SECONDS = 0.001


def step_seconds(name: str | None, pixels: bool, on_gpu: bool) -> float:
    usual = (_ANT if str(name).startswith("antmaze") else _ARM) if name in domains.DOMAINS else _UNKNOWN
    step, frame = _SIMULATORS.get(name or "", usual)
    return step + pixels * (_GPU_FRAME_SECONDS if on_gpu else frame)
