"""An importer's jobs, cut off after their first episodes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial

from tdjepa_ray import progress
from tdjepa_ray.datasets.rows import Rows
from tdjepa_ray.datasets.writer import WriteJob


def first_episodes(jobs: Sequence[WriteJob], count: int) -> list[WriteJob]:
    """Each shard must hold whole episodes. A job does not tell which, so a few are read to find the last one."""
    with progress.track("Finding", "episodes", count) as report:
        *whole, last = jobs[: bisect_left(jobs, count, lo=1, key=lambda job: next(iter(job.produce()))["episode"][0])]
        shards = 0
        for rows in _below(last, count):
            shards += 1
            report(int(rows["episode"][-1]) + 1, "")
    return [*whole, WriteJob(last.shards[:shards], partial(_below, last, count))]


def _below(job: WriteJob, count: int) -> Iterator[Rows]:
    for rows in job.produce():
        yield {name: values[: rows["episode"].searchsorted(count)] for name, values in rows.items()}
        if rows["episode"][-1] + 1 >= count:
            return
