"""Makes the README's picture, from a simulated log: `python -m benchmarks.picture docs/images/controller.png`."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from matplotlib.figure import Figure

import tdjepa_ray as tdj
from benchmarks.plants import Thermal

SET_POINTS = np.repeat(Thermal.set_points, 120, axis=0)  # [steps, 2], in °C
MINUTES = np.arange(len(SET_POINTS)) / 6
Controller = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from an observation and a set-point to an action


def exported_controller(folder: Path) -> Controller:
    Thermal.write_log(folder / "log.csv")
    columns = {"observation": list(Thermal.columns), "action": list(Thermal.actions)}
    tdj.data.import_(folder / "log.csv", folder / "data", columns=columns)
    tdj.train(folder / "data", folder / "run", steps=50)  # `hold` uses only the world model, not the agent
    tdj.prompt(folder / "run", hold=list(Thermal.held()), out=folder / "hold.onnx")
    session = onnxruntime.InferenceSession(folder / "hold.onnx")
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)

    def control(observation: np.ndarray, set_point: np.ndarray) -> np.ndarray:
        nonlocal memory
        inputs = {"observation": np.float32([observation]), "target": np.float32([set_point]), "memory": memory}
        action, memory = session.run(["action", "next_memory"], inputs)
        return action[0]

    return control


def logging_controller() -> Controller:
    logger = Thermal.logger(Thermal.set_points[0])

    def control(observation: np.ndarray, set_point: np.ndarray) -> np.ndarray:
        logger.set_point = set_point
        return logger(observation)

    return control


def temperatures(control: Controller) -> np.ndarray:
    """Both controllers meet the same noise, from a seed that the log does not use."""
    plant, observations = Thermal(seed=1000), []
    for set_point in SET_POINTS:
        observations.append(plant.observe())
        plant.step(control(observations[-1], set_point))
    return np.array(observations)[:, :2]


def plot(logged: np.ndarray, exported: np.ndarray) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    whole, error = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    wanted = SET_POINTS[:, 0]
    whole.plot(MINUTES, wanted, "k:", linewidth=1, label="Set-point")
    for values, label, colour in (
        (logged, "PI controller that wrote the log", "tab:orange"),
        (exported, "ONNX controller learned from the log", "tab:blue"),
    ):
        whole.plot(MINUTES, values[:, 0], color=colour, label=label)
        error.plot(MINUTES, values[:, 0] - wanted, color=colour, linewidth=1)
    whole.set(title="A simulated plant with two heaters, in closed loop", ylabel="Heater 1 (°C)")
    whole.legend(loc="lower right", frameon=False, fontsize="small")
    error.axhline(0, color="k", linestyle=":", linewidth=1)
    error.set(xlabel="Minutes", ylabel="Error, enlarged (°C)", xlim=(0, MINUTES[-1]), ylim=(-2, 2))
    return figure


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        result = temperatures(exported_controller(Path(scratch)))
    plot(temperatures(logging_controller()), result).savefig(sys.argv[1], dpi=100)
