"""Filling a learner's buffer from a dataset, and drawing the run's sample on the way."""

from collections import deque
from functools import partial
from typing import Any

import numpy as np
import ray

from tdjepa_ray import progress
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import Rows, from_table
from tdjepa_ray.datasets.sample import Sampler
from tdjepa_ray.domains import label_task
from tdjepa_ray.methods import method_class
from tdjepa_ray.runs.config import RunConfig
from tdjepa_ray.runtime.cluster import get
from tdjepa_ray.runtime.reading import read_shards
from tdjepa_ray.seeding import derive_seed

_CALLS_IN_FLIGHT = 8  # bounds the tables that wait in the object store


def load_learner(learner: Any, config: RunConfig, dataset: Dataset, threads: int, gpu: bool, sample: bool) -> Rows:
    """Build the learner and give it every row. Returns the sample if one is asked for, and otherwise nothing."""
    settings = config.typed_settings()
    lengths = dataset.lengths(settings.episodes)
    rows = int(np.sum(lengths + 1))
    label = None
    if method_class(config.method).needs_reward:
        assert config.domain and config.tasks
        label = partial(label_task, config.domain.name, config.tasks[0])
    sampler = Sampler(lengths, settings.inference_samples, derive_seed(settings.seed, "sample")) if sample else None

    calls = deque([learner.build.remote(config, lengths, dataset.manifest.statistics["observation"], threads, gpu)])
    with progress.track("Loading", "rows", rows) as report:
        loaded = 0
        for block, count in read_shards(dataset, rows, label, whole=sample):
            calls.append(learner.fill.remote(block))
            if sampler:
                table = from_table(ray.get(block))
                sampler.add(int(table["_row"][0]), {name: table[name] for name in dataset.manifest.columns})
            if len(calls) > _CALLS_IN_FLIGHT:
                get(calls.popleft())
            report(loaded := loaded + count, "")
        for call in calls:
            get(call)
    return sampler.sample() if sampler else {}
