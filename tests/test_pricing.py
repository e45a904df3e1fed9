"""What `sweep --dry-run` says that a sweep will cost."""

import pytest
import toy
from support import TINY

import tdjepa_ray as tdj
from tdjepa_ray.api.sweeps import rates
from tdjepa_ray.training.cost import update_cost

# Networks so small that a GPU is taken to make 1,000 updates a second.
GPU_SWEEP = """\
datasets: [walker, logs]
seeds: [0, 1, 2, 3]
set: {steps: 3600000, eval_every: 0, checkpoint_every: 0, episodes: 100, successor_width: 16, batch_size: 16}
resources: {gpus: 1, concurrent: 4}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "sweep.yaml").write_text(GPU_SWEEP)
    return tmp_path / "sweep.yaml"


@pytest.mark.parametrize(("gpus", "hours"), [(4, 2), (3, 3), (100, 2)])
def test_trials_fill_the_gpus_that_are_named(file, tmp_path, gpus, hours):
    price = tdj.sweep(file, tmp_path / "out", dry_run=True, gpus=gpus).price
    assert (price.gpu_hours, price.wall_hours) == pytest.approx((8, hours), rel=0.01)
    assert (price.download_bytes, price.unsized) == (2_600_000_000, ["logs"])
    assert price.memory_bytes > price.gpu_memory_bytes > 100 * 1001 * 4 * (24 + 6)


def test_a_gpu_sweep_is_priced_anywhere_and_in_stated_units(tdjepa, file, tmp_path):
    said = tdjepa("sweep", file, "--out", tmp_path / "out", "--dry-run").out
    assert all(words in said for words in ("about 8 GPU-hours and 8 core-hours", "2.6 GB", "the data of logs"))
    tdjepa("sweep", file, "--out", tmp_path / "out", "--gpus", 4).assert_refused("--gpus is for --dry-run")


def test_each_slot_pays_for_starting_its_processes(tmp_path):
    (file := tmp_path / "sweep.yaml").write_text(GPU_SWEEP)
    one, four = (tdj.sweep(file, tmp_path / "out", dry_run=True, gpus=gpus).price.core_hours for gpus in (1, 4))
    assert (four - one) * 3600 == pytest.approx(3 * 3 * rates.PROCESS_SECONDS)  # a driver, a learner and a reader each


def test_a_checkpoint_has_its_predicted_size():
    learner = toy.new_learner("td-jepa", TINY | {"successor_width": 128})
    cost = update_cost("td-jepa", learner.settings, *learner.config.network_sizes)
    assert cost.checkpoint == pytest.approx(sum(map(len, learner.checkpoint().values())), rel=0.05)
