"""What the rest of a sweep will cost: the sum of its trials, as they fill the cluster's slots."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tdjepa_ray.api.sweeps import rates
from tdjepa_ray.api.sweeps.checking import Checked
from tdjepa_ray.api.sweeps.estimate import Estimator
from tdjepa_ray.api.sweeps.sizes import download_bytes, size_of

if TYPE_CHECKING:
    from tdjepa_ray.runtime.tune.capacity import TrialCapacity

_HOUR = 3600


@dataclass(frozen=True)
class Price:
    wall_hours: float
    core_hours: float  # that trials reserve, and of starting processes and collecting
    gpu_hours: float
    disk_bytes: int  # of checkpoints, samples and missing datasets
    memory_bytes: int  # of the host, for the largest trial
    gpu_memory_bytes: int  # likewise
    download_bytes: int
    unsized: list[str]  # the missing datasets that these figures leave out


def _starting_seconds(capacity: TrialCapacity, slots: int, first: bool) -> float:
    """Of a core. Each slot starts a driver, its actors and a worker for Ray Data, and all share a dataset cache."""
    processes = slots * (2 + len(capacity.bundles.flat())) + 1
    return rates.START_SECONDS * first + rates.PROCESS_SECONDS * processes


def price(stages: Sequence[tuple[Sequence[Checked], TrialCapacity]], estimator: Estimator) -> Price:
    wall, cores, gpus, disk, memory, gpu_memory = 0.0, 0.0, 0.0, 0, 0, 0
    for trials, capacity in stages:
        seconds = [estimator.seconds(trial, capacity) for trial in trials]
        ends = [0.0] * min(capacity.count, len(seconds))
        for each in seconds:
            heapq.heapreplace(ends, ends[0] + each)
        starting = _starting_seconds(capacity, len(ends), first=not wall)
        wall += max(ends) + starting / (len(ends) * capacity.described()["cpus"])
        cores += starting + sum(seconds) * capacity.described()["cpus"]
        gpus += sum(seconds) * len(capacity.bundles.learners) / capacity.sharing if capacity.gpus else 0
        for trial in trials:
            networks, rows = estimator.memory(trial)
            on_gpu = networks + rows * (not trial.spec.pixels) if capacity.gpus else 0  # frames may stay on the host
            processes = rates.PROCESS_BYTES * (1 + len(capacity.bundles.flat()))
            memory, gpu_memory = max(memory, processes + rows + networks * (not on_gpu)), max(gpu_memory, on_gpu)
            disk += estimator.disk(trial)
    missing = {trial.spec.data: trial for trials, _ in stages for trial in trials if not trial.spec.data.dataset}
    framed = {trial.spec.data for trials, _ in stages for trial in trials if trial.spec.pixels}
    for data, trial in missing.items():
        size = size_of(trial)
        disk += size.stored_bytes(size.rows, data in framed)
        if data.collect:
            seconds_to_collect = size.rows * rates.step_seconds(data.domain, data in framed, on_gpu=False)
            wall, cores = wall + seconds_to_collect / stages[0][1].count, cores + seconds_to_collect
    download = sum(download_bytes(data, data in framed) for data in missing)
    unsized = [data.name for data in missing if not (data.collect or data.published)]
    return Price(wall / _HOUR, cores / _HOUR, gpus / _HOUR, disk, memory, gpu_memory, download, unsized)
