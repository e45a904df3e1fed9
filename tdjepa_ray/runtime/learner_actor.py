"""The learner as a Ray actor."""

import numpy as np
import pyarrow as pa
import ray
import torch

from tdjepa_ray.datasets.manifest import Statistics
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.errors import UserError
from tdjepa_ray.networks.process import dedicate_process
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.training.learner import Learner, Report

_BUFFER_COLUMNS = {"observation": "observation", "action": "action", "terminated": "terminated", "_reward": "reward"}


@ray.remote
class LearnerActor:
    # Not a constructor, since an error in one would look like the actor's death.
    def build(self, config: RunConfig, lengths: np.ndarray, observations: Statistics, threads: int, gpu: bool) -> None:
        if gpu and not torch.cuda.is_available():
            raise UserError(
                f"The cluster has a GPU, but torch {torch.__version__} cannot use it. "
                "Install a CUDA build of torch that suits the driver, or train with --gpus 0."
            )
        dedicate_process(threads)
        self.learner = Learner(config, lengths, observations, "cuda" if gpu else "cpu")

    def fill(self, table: pa.Table) -> None:
        names = [name for name in _BUFFER_COLUMNS if name in table.column_names]
        columns = {_BUFFER_COLUMNS[name]: values for name, values in from_table(table.select(names)).items()}
        self.learner.fill(table["_row"][0].as_py(), columns)

    def start(self, checkpoint: dict[str, bytes] | None) -> Report:
        return self.learner.start(checkpoint)

    def advance(self) -> Report:
        return self.learner.advance()

    def checkpoint(self) -> dict[str, bytes]:
        return self.learner.checkpoint()
