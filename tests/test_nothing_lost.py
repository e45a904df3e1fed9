"""No command destroys what it cannot make again. Nothing here starts Ray."""

import json
import shutil

import numpy as np
import pytest
from prompted import toy_agent
from test_report import write_run

import tdjepa_ray as tdj
from tdjepa_ray.api.data.importing import source_of
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.writer import DatasetWriter, Recipe
from tdjepa_ray.runs.checkpoints import TRAINING, WEIGHTS
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.writer import RunWriter
from tdjepa_ray.storage import Location

SAMPLE = {"observation": np.zeros((1, 2), np.float32)}


@pytest.fixture
def writer(tmp_path):
    """Of a run with checkpoints and scores at the steps 0, 10 and 20."""
    writer = RunWriter(Run(Location.of(tmp_path), toy_agent().config))
    writer.begin(SAMPLE)
    writer.rewind()
    for step in (0, 10, 20):
        writer.add_evaluation({"step": step, "mean": 1.0, "tasks": {}})
        writer.add_checkpoint(step, {WEIGHTS: b"weights %d" % step, TRAINING: b"optimiser"})
    return RunWriter(writer.run)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("missing", [TRAINING, "complete.json"])
def test_a_resume_keeps_the_weights_of_a_checkpoint_that_it_cannot_use(writer, tmp_path, missing):
    for attempt in ("1", "2"):
        scores = (tmp_path / "evaluations.jsonl").read_text()
        (tmp_path / "checkpoints/000000020" / missing).unlink()
        writer.begin(SAMPLE)
        assert writer.rewind()[0] == 10
        assert (tmp_path / "set-aside" / attempt / "000000020" / WEIGHTS).read_bytes() == b"weights 20"
        assert (tmp_path / "set-aside" / attempt / "evaluations.jsonl").read_text() == scores
        writer.add_checkpoint(20, {WEIGHTS: b"weights 20", TRAINING: b"optimiser"})
    assert (writer.rewind()[0], len(list((tmp_path / "set-aside").iterdir()))) == (20, 2)


@pytest.mark.parametrize("pattern", ["checkpoints", "checkpoints/*/complete.json"])
def test_a_run_that_lost_its_checkpoints_is_left_as_it_is(writer, tmp_path, pattern):
    for path in list(tmp_path.glob(pattern)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = contents(tmp_path)
    with pytest.raises(tdj.UserError, match="trained to step 20, but has no complete checkpoint"):
        writer.begin(SAMPLE)
    assert contents(tmp_path) == before


def test_a_sweep_keeps_a_file_with_the_name_of_its_listing(tdjepa, tmp_path):
    (file := tmp_path / "sweep.json").write_text(json.dumps({"datasets": ["data"], "methods": ["fb"]}))
    before = contents(tmp_path)
    tdjepa("sweep", file, "--out", tmp_path).assert_refused("sweep.json", "would replace it")
    assert contents(tmp_path) == before


def test_a_report_keeps_what_was_added_to_it(tmp_path):
    write_run(run := tmp_path / "a", {100: 1})
    tdj.report(tmp_path)
    (report := tmp_path / "report.md").write_text(edited := report.read_text() + "My notes")
    write_run(run.with_name("b"), {100: 2}, settings={"seed": 1})
    tdj.report(tmp_path)
    [copy] = tmp_path.glob("*.edited-*")
    assert (copy.suffix, copy.read_text(), "My notes" in report.read_text()) == (".md", edited, False)


def test_an_empty_shard_is_written_again(tmp_path):
    folder = Location.of(tmp_path)
    jobs = source_of({"obs": [1, 2], "action": [3, 4]}, folder, {}).jobs
    recipe = Recipe(Origin(kind="arrays", self_collected=False, domain=None, details={}), 1, jobs, None)
    DatasetWriter(folder, recipe).file(0).write(b"")
    assert DatasetWriter(folder, recipe).remaining_jobs() == jobs
