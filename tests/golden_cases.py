"""Agents and batches rebuilt from the golden files, which hold what the authors' implementation computed."""

import json
import re
from pathlib import Path

import torch
from safetensors import safe_open

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.methods import method_class

FOLDER = Path(__file__).parent / "golden" / "losses"

SETTING_NAMES = {
    "B": "batch_size",
    "gamma": "discount",
    "alpha": "bc_weight",
    "d": "task_size",
    "d_phi": "state_size",
    "lambda": "ortho_weight",
    "lambda_phi": "state_ortho_weight",
    "H": "horizon",
    "kappa": "expectile",
    "trunk_output": "trunk_size",
}
NETWORK_NAMES = {"state_head": "state", "task_head": "task", "velocity": "flow"}
BATCH_NAMES = {
    "obs": "observation",
    "next_obs": "next_observation",
    "future_obs": "future_observation",
    "seq_obs": "observations",
    "seq_action": "actions",
    "z_perm": "z_permutation",
}


class Case:
    def __init__(self, name):
        with safe_open(FOLDER / f"{name}.safetensors", "pt") as file:
            self.settings = json.loads(file.metadata()["settings"])
            self.tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

    def group(self, prefix):
        return {key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)}

    def agent(self):
        method = method_class(self.settings["method"])
        values = {SETTING_NAMES.get(key, key): value for key, value in self.settings.items()}
        for network, shape in self.settings["networks"].items():
            network = NETWORK_NAMES.get(network, network)
            values |= {f"{network}_width": shape["w"]}
            values |= {f"{network}_depth": shape["L"]}
        values["actor"] = "flow" if values.get("actor") == "noise" else "gaussian"
        values = {key: value for key, value in values.items() if key in method.settings_class.model_fields}
        size, *frame = self.settings["obs_shape"]
        settings = method.resolve(Situation("paper", pixels=bool(frame)), values)
        agent = method(settings, tuple(frame) or size, self.settings.get("A", 1))
        state = our_names(self.group("online."))
        for name, value in our_names(self.group("target.")).items():
            state["target." + name.replace(".", ".copy.", 1)] = value
        state |= {ours: self.tensors[key] for ours, key in STATISTICS.items() if key in self.tensors}
        assert not agent.load_state_dict(state, strict=False).unexpected_keys
        return agent

    def batch(self):
        batch = {
            BATCH_NAMES.get(key, key): value for key, value in (self.group("input.") | self.group("draw.")).items()
        }
        batch |= {key: value.movedim(1, -1) for key, value in batch.items() if value.ndim == 4}  # channels last
        flat = {key: batch[key].flatten() for key in ("terminated", "reward", "z_is_goal") if key in batch}
        return batch | flat | {key: batch[key].reshape(-1, 1) for key in ("flow_time",) if key in batch}


STATISTICS = {"moment": "input.stat_C", "mean": "input.stat_m"}


def our_names(tensors):
    renamed = {}
    for name, value in tensors.items():
        if "_trunk." in name:
            if value.ndim == 2:  # ours flattens by row, column and channel
                value = value.unflatten(1, (32, -1)).mT.flatten(1).mT
            renamed[name.replace("_trunk.0.", "_trunk.linear.")] = value.movedim(1, -1) if value.ndim == 4 else value
            continue
        value = value.mT if name.endswith(".weight") else value
        if name.endswith("body.0.weight"):
            p, q = value.chunk(2, dim=-2)
            renamed |= {name.replace("body.0", "join.p"): p, name.replace("body.0", "join.q"): q}
            continue
        name = name.replace("body.0", "join.q")
        name = re.sub(r"body\.(\d)", lambda match: f"body.{int(match[1]) - 1}", name)
        name = re.sub(r"norm\.(\d)", r"norms.\1", name)
        name = re.sub(r"(?<!body)(?<!norms)\.(\d)\.", r".layers.\1.", name)
        renamed[re.sub(r"intent\.([UW])", r"intent.mixer.\1", name)] = value
    return renamed


def assert_matches(got, expected, name=""):
    error = (torch.as_tensor(got).reshape(expected.shape) - expected).abs().max()
    assert error <= 1e-4 * expected.abs().max() + 1e-6, f"{name} is off by {error}"
