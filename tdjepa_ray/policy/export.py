"""A policy as one ONNX file."""

import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.policy.policy import Policy
from tdjepa_ray.storage import Location

_PRODUCER = "tdjepa-ray"
_OPSET = 18  # the oldest that torch writes, for the sake of older runtimes
_TOLERANCE = 1e-3  # as a share of each action's range


class _Deployed(nn.Module):
    """A flow actor draws its own noise, and gives it as a second output so that its action can be checked."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.controller, self.z = policy.controller, torch.tensor(policy.z)
        self.draws = self.controller.agent.settings.actor != "gaussian"

    def forward(self, observation: Tensor) -> tuple[Tensor, ...]:
        noise = torch.zeros(observation.shape[0], self.controller.agent.action_size)
        noise = torch.randn_like(noise) if self.draws else noise
        action = self.controller(observation, self.z, noise)
        return (action, noise) if self.draws else (action,)


def check_replaceable(file: Location) -> None:
    """Only an earlier export may be overwritten."""
    if file.is_folder():
        raise UserError(f"{file} is a folder. Name a file, such as {file / 'policy.onnx'}.")
    if file.exists():
        with suppress(DecodeError):
            if onnx.load_model_from_string(file.read()).producer_name == _PRODUCER:
                return
        raise UserError(f"{file} exists, and is no policy that tdjepa exported. Name another file, or remove it.")


def export(policy: Policy, file: Location, observations: np.ndarray, notes: Mapping[str, str]) -> float:
    """Write the file if it acts on `observations` as the policy does. Returns the largest difference."""
    check_replaceable(file)
    content = _model(policy, observations, notes).SerializeToString()
    difference = max(_difference(policy, content, batch) for batch in (observations, observations[:1]))
    if not difference <= _TOLERANCE:
        raise TdjepaError(
            f"In onnxruntime, the actions differ from torch's by {difference:.2g} of their range, and {_TOLERANCE} is "
            f"allowed. {file} was not written. Install the versions of torch and onnxruntime in constraints.txt."
        )
    file.write(content)
    return difference


def _model(policy: Policy, observations: np.ndarray, notes: Mapping[str, str]) -> onnx.ModelProto:
    deployed = _Deployed(policy).eval()
    with _quietly():
        program = torch.onnx.export(
            deployed,
            (torch.from_numpy(observations[[0, 0]]),),  # a batch of one would be taken for a fixed size
            input_names=["observation"],
            output_names=["action", "noise"] if deployed.draws else ["action"],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.producer_name, model.producer_version = _PRODUCER, ""
    onnx.helper.set_model_props(model, dict(notes))
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
        if node.op_type.startswith("RandomNormal"):
            node.attribute.append(onnx.helper.make_attribute("seed", float(policy.seed % 2**24)))
    return model


def _difference(policy: Policy, content: bytes, observations: np.ndarray) -> float:
    # Otherwise it reports to its maker, and keeps an identifier in the user's home.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options, controller = onnxruntime.SessionOptions(), policy.controller
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    action, *drawn = map(torch.from_numpy, session.run(None, {"observation": observations}))
    noise = drawn[0] if drawn else torch.zeros_like(action)
    with torch.no_grad():
        expected = controller(torch.from_numpy(observations), torch.from_numpy(policy.z), noise)
    shares = (action - expected).abs() / (controller.high - controller.low).clamp_min(1e-30)
    return float(shares.nan_to_num(torch.inf).max())


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter talks of torchvision and of its own deprecations."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
