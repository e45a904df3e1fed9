"""A run's predictors in its folder. They are made from its dataset, and can be made again."""

import hashlib
from collections.abc import Callable

import safetensors

from tdjepa_ray.compute.process import one_thread
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods.agent import Agent
from tdjepa_ray.planning.dynamics.model import WorldModel
from tdjepa_ray.planning.dynamics.trajectories import FEWEST_TRANSITIONS, Trajectories
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runs.run import Run
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Location


class NoModel(UserError):
    pass


def model_file(run: Run, step: int) -> Location:
    """From pixels they predict the agent's latent state, and so belong to the weights of that `step`."""
    name = hashlib.sha256(run.weights(step)[1]).hexdigest()[:16] if run.config.pixels else "states"
    return run.predictors / f"{name}-{run.config.typed_settings().predictor_updates}.safetensors"


def read_model(file: Location) -> WorldModel:
    try:
        return WorldModel.from_bytes(file.read())
    except safetensors.SafetensorError, KeyError, RuntimeError:
        raise UserError(f"{file} is corrupt. Remove it, and it is made again from the run's dataset.") from None


def own_dataset(config: RunConfig) -> Dataset:
    remedy = "Run its `tdjepa train` command again, with --data where the dataset is now."
    try:
        dataset = Dataset.open(config.data.location)
    except UserError:
        raise NoModel(
            f"The run has no predictors yet, and its dataset {config.data.location} is gone. {remedy}"
        ) from None
    if dataset.manifest.content_hash != config.data.content_hash:
        raise NoModel(f"The run has no predictors yet, and {dataset.folder} now holds other data. {remedy}")
    return dataset


def learn_model(config: RunConfig, dataset: Dataset, agent: Agent | None, tell: Callable[[int], None]) -> WorldModel:
    settings = config.typed_settings()
    with one_thread(learns=True):
        data = Trajectories.read(dataset, config, agent.latent if agent and config.pixels else None)
        if not data.suffices:
            raise NoModel(
                f"The data has too few transitions to predict from. It needs {FEWEST_TRANSITIONS}, and more is better."
            )
        return WorldModel.fit(data, settings.predictor_updates, derive_seed(settings.seed, "predictors"), tell)
