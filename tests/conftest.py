import os

# Set before any numerical library loads. Small tensors gain nothing from threads, and Ray's actors need the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
os.environ.pop("RAY_ADDRESS", None)

import runpy
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings
from support import STARTUP, tiny

import tdjepa_ray as tdj
from tdjepa_ray.cli import main

os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests run in two processes. Those that use Ray stay in one, and share its cluster."""
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("ray"))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["TDJEPA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def cluster():
    """The one Ray that tests share, started as the product starts it."""
    from tdjepa_ray.runtime.cluster.connection import connect

    with connect():
        yield


@pytest.fixture(scope="session")
def cheetah_data(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cheetah") / "data"
    tdj.data.collect("cheetah", 6, folder)
    return folder


@pytest.fixture(scope="session")
def cheetah_run(cheetah_data, tmp_path_factory):
    """A finished run. Tests that change a run take a copy."""
    folder = tmp_path_factory.mktemp("cheetah") / "run"
    tdj.train(cheetah_data, folder, steps=60, eval_every=30, checkpoint_every=20, set=tiny())
    return folder


@pytest.fixture(scope="session")
def puck():
    """The manual's example: the file of an environment that only this process has registered, and of rewards."""
    file = Path(__file__).parents[1] / "docs" / "example-env" / "puck.py"
    runpy.run_path(file)
    return file


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def assert_refused(self, *words):
        """Exit status 2, and one line that holds `words`."""
        errors = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        assert (self.status, len(errors), self.out) == (2, 1, ""), self
        assert "Traceback" not in self.err
        assert self.err.splitlines()[-1] == errors[0]
        for word in words:
            assert word in errors[0]


@pytest.fixture
def tdjepa(capfd):
    """Runs the command line in this process."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Finished(int(stopped.value.code or 0), *capfd.readouterr())

    return run
