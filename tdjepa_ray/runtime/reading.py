"""The Ray Data pipeline that reads a dataset for a learner."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from tdjepa_ray.datasets.dataset import Dataset, arrivals
from tdjepa_ray.datasets.rows import Rows, to_table
from tdjepa_ray.runtime.pipelines import Blocks, blocks

Labeller = Callable[[Rows], np.ndarray]


def read_shards(dataset: Dataset, rows: int, label: Labeller | None, whole: bool) -> Blocks:
    """Checked tables of the first `rows` rows, in any order, each with the consecutive numbers `_row`.

    They hold what a learner needs, with `label`'s rewards as `_reward`, and if `whole`, all other columns too.
    The tasks reserve no CPU: Ray Data hangs if actors hold them all, and the learner is idle until it has its data.
    """
    count = int(np.searchsorted(dataset.first_rows, rows))
    return blocks("load-dataset", partial(_read, dataset, rows, label, whole), count, cpus=0)


def _read(dataset: Dataset, limit: int, label: Labeller | None, whole: bool, index: int) -> Iterator[pa.Table]:
    first = int(dataset.first_rows[index])
    rows = {name: values[: limit - first] for name, values in dataset.read(index).items()}
    extra = {"_row": first + np.arange(len(rows["step"]))} | ({"_reward": label(arrivals(rows))} if label else {})
    yield to_table((rows if whole else {name: rows[name] for name in ("observation", "action", "terminated")}) | extra)
