"""A policy as one ONNX file."""

import io
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from google.protobuf.message import DecodeError
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from tdjepa_ray.errors import TdjepaError, UserError
from tdjepa_ray.planning import picture
from tdjepa_ray.planning.dynamics.support import Support
from tdjepa_ray.policy.deployed import Deployed
from tdjepa_ray.policy.policy import Policy
from tdjepa_ray.storage import Location

_OPSET = 18  # the oldest that torch writes, for the sake of older runtimes
_PICTURE = ".forecast.png"
_CHECKED_STEPS = 3
_TOLERANCE = 1e-3  # as a share of each action's range


def check_replaceable(file: Location) -> None:
    """Only an earlier export and its picture may be overwritten."""
    if file.is_folder():
        raise UserError(f"{file} is a folder. Name a file, such as {file / 'policy.onnx'}.")
    for each in (file, picture_file(file)):
        if each.exists() and _maker(each) != picture.MAKER:
            raise UserError(f"{each} exists, and is no file that tdjepa exported. Name another --out, or remove it.")


def _maker(file: Location) -> str | None:
    with suppress(DecodeError, UnidentifiedImageError):
        if file.name.endswith(_PICTURE):
            return Image.open(io.BytesIO(file.read())).info.get("Software")
        return onnx.load_model_from_string(file.read()).producer_name
    return None


def picture_file(file: Location) -> Location:
    return file.parent / f"{file.name.removesuffix('.onnx')}{_PICTURE}"


def export(
    policy: Policy, support: Support, file: Location, observations: np.ndarray, notes: Mapping[str, str]
) -> float:
    """Write the file if it acts on `observations` as the policy does. Returns the largest difference."""
    deployed = Deployed(policy, support).eval()
    content = _model(deployed, policy, observations, notes).SerializeToString()
    difference = _difference(deployed, content, observations)
    if not difference <= _TOLERANCE:
        raise TdjepaError(
            f"In onnxruntime, the actions differ from torch's by {difference:.2g} of their range, and {_TOLERANCE} is "
            f"allowed. {file} was not written. Install the versions of torch and onnxruntime in constraints.txt."
        )
    file.write(content)
    if made := policy.forecast:
        title = f"{file.name}: {made.episodes} episodes in the {made.source}"
        picture_file(file).write(picture.plot(made.traces, title))
    else:
        picture_file(file).remove()  # it would show an earlier policy
    return difference


def _first_inputs(deployed: Deployed, observations: np.ndarray) -> dict[str, Tensor]:
    seen = torch.from_numpy(observations)
    target = seen.flip(0).index_select(1, deployed.held)
    given = {"observation": seen, "target": target, "memory": torch.zeros(len(seen), deployed.feedback.memory_size)}
    return {name: given[name] for name in deployed.inputs}


def _model(deployed: Deployed, policy: Policy, observations: np.ndarray, notes: Mapping[str, str]) -> onnx.ModelProto:
    example = _first_inputs(deployed, observations[[0, 0]])  # a batch of one would be taken for a fixed size
    with _quietly():
        program = torch.onnx.export(
            deployed,
            tuple(example.values()),
            input_names=deployed.inputs,
            output_names=deployed.outputs,
            dynamic_shapes=(tuple({0: "batch"} for _ in example),),
            opset_version=_OPSET,
            verbose=False,
            optimize=False,  # it breaks a clip of a clip, and runtimes fold constants themselves
        )
    assert program is not None
    onnxscript.optimizer.remove_unused_nodes(program.model)
    model = program.model_proto
    model.producer_name, model.producer_version = picture.MAKER, ""
    onnx.helper.set_model_props(model, dict(notes))
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
        if node.op_type.startswith("RandomNormal"):
            node.attribute.append(onnx.helper.make_attribute("seed", float(policy.seed % 2**24)))
    if policy.held:
        # One row may serve the whole batch, so no shape that was inferred from `batch` may stay.
        model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "batch_or_one"
        model.graph.ClearField("value_info")
    if policy.target is not None:  # an input's initializer is its default
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([policy.target], np.float32), "target"))
    return model


@torch.no_grad()
def _difference(deployed: Deployed, content: bytes, observations: np.ndarray) -> float:
    # Otherwise it reports to its maker, and keeps an identifier in the user's home.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options, shares = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    for batch in (observations, observations[:1]):
        given = _first_inputs(deployed, batch)
        for _ in range(_CHECKED_STEPS if "memory" in given else 1):
            outputs = map(torch.from_numpy, session.run(None, {name: value.numpy() for name, value in given.items()}))
            got = dict(zip((each.name for each in session.get_outputs()), outputs, strict=True))
            expected = deployed.answer(given, got.get("noise", torch.zeros_like(got["action"])))["action"]
            shares.append((got["action"] - expected).abs() / (2 * deployed.feedback.actuators.radius).clamp_min(1e-30))
            given |= {"memory": got["next_memory"]} if "memory" in given else {}
    return float(torch.cat(shares).nan_to_num(torch.inf).max())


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
