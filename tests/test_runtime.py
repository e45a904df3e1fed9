"""Parts of the runtime, apart from any run."""

import numpy as np
import pytest
import ray
from ray.exceptions import RayActorError

from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.errors import TdjepaError
from tdjepa_ray.runtime.cluster.actors import retry
from tdjepa_ray.runtime.data.reading import PLACE, ROW, DatasetReader, ShardsDatasource


def test_ray_data_knows_the_files_and_rows_and_gets_only_the_columns_asked_for(cheetah_data, recwarn):
    dataset = Dataset.open(cheetah_data)
    reader, spans = DatasetReader(dataset, ["action"]), np.array([[5, 10, 0], [2000, 2003, 5]])
    source = ray.data.read_datasource(ShardsDatasource(reader, spans))
    assert (source.count(), source.size_bytes()) == (8, 8 * 6 * 4)
    assert source.input_files() == [str(cheetah_data / "part-000000.parquet")]
    [(block, _)] = reader.read(spans)
    table, rows = ray.get(block), [*range(5, 10), *range(2000, 2003)]
    assert table.to_pydict() == {"action": dataset.read(0)["action"][rows].tolist(), ROW: rows, PLACE: list(range(8))}
    assert not recwarn.list


def test_restarts_end_after_four_deaths_without_progress():
    saved = [0, 0, 0, 5, 5, 5, 5, 9]
    attempts = []

    def die():
        attempts.append(saved.pop(0))
        raise RayActorError

    with pytest.raises(TdjepaError, match="The learner died 4 times in a row"):
        retry(die, "The learner", lambda: attempts[-1], "updates")
    assert saved == [9]
