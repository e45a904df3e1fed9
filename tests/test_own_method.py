"""A method from the user's own file, and `check_method`."""

import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import toy
from prompted import toy_agent, write_run
from support import TINY, lines, tiny
from test_identity import imported, planned

import tdjepa_ray as tdj
from tdjepa_ray.methods import BUILT_IN, method_class, method_name, own
from tdjepa_ray.runs.identity import method_digest

SOURCE = (Path(__file__).parents[1] / "docs" / "example-method" / "mine.py").read_text()
LOSS = "squared_distance(step.task, step.next_task)"
LINE = SOURCE[: SOURCE.index(LOSS)].count("\n") + 1


@pytest.fixture
def mine(tmp_path):
    def mine(old="", new="", name="mine.py"):
        (tmp_path / name).write_text(SOURCE.replace(old, new) if old else SOURCE + new)
        return f"{tmp_path / name}:MyJepa"

    yield mine
    own.KNOWN.clear()


def test_a_method_is_told_by_the_code_that_it_uses(mine):
    key = method_name(mine())
    assert method_name(mine("    settings_class", "    # A note\n    settings_class")) == key
    assert method_name(mine(new="\nclass Other(MyJepa): ...\nprint(1)\n")) == key
    edits = [("= 1.0", "= 2.0"), (LOSS, f"2 * {LOSS}"), ("", "MyJepa.centred = True\n")]
    assert len({key, *(method_name(mine(*edit)) for edit in edits)}) == 4


def test_a_class_is_stored_without_the_script_around_it(mine, tmp_path, monkeypatch):
    key = method_name(mine())
    mine(new="\nresult = str(MyJepa)\n", name="script.py")
    monkeypatch.syspath_prepend(tmp_path)
    assert method_name(__import__("script").MyJepa) == key
    del sys.modules["script"]
    assert "result" not in own.KNOWN[key].source
    (tmp_path / "stored.py").write_text(own.KNOWN[key].source)
    assert method_name(f"{tmp_path}/stored.py:MyJepa") == key


def test_classes_from_one_function_differ_by_its_arguments(mine):
    def made(weight):
        class Scaled(method_class("fb")):
            def terms(self, step):
                return self.ortho_term(step.task, weight)

        return method_name(Scaled)

    assert made(1) == made(1) != made(2)
    assert method_name(method_class("fb")) == "fb"


def test_loading_runs_stored_code_only_when_it_is_named(mine, tmp_path):
    run = write_run(toy_agent.__wrapped__(method_name(mine())), tmp_path / "run")
    assert (run / "method.py").read_text() == SOURCE
    own.KNOWN.clear()
    with pytest.raises(tdj.UserError, match=r"--method FILE\.py:MyJepa"):
        tdj.load(run)
    with pytest.raises(tdj.UserError, match=f"as it was then is {run}/method.py:MyJepa"):
        tdj.load(run, method=mine("= 1.0", "= 2.0"))
    assert tdj.load(run, method=f"{run}/method.py:MyJepa").settings.slowness_weight == 1
    config = run / "config.json"
    config.write_text(config.read_text().replace(method_name(mine()), mine(new="raise SystemExit")))
    with pytest.raises(tdj.UserError, match="Unknown method"):
        tdj.load(run)


def test_a_configuration_carries_its_method(mine, tmp_path):
    sent = pickle.dumps(toy.new_learner(method_name(mine()), TINY).config)
    own.KNOWN.clear()
    (tmp_path / "mine.py").unlink()
    assert pickle.loads(sent).typed_settings().slowness_weight == 1


def test_a_sweep_names_a_method_by_its_class_and_an_edit_is_a_new_trial(mine, tmp_path):
    imported(tmp_path / "data")
    mine()
    text = "methods: [fb, mine.py:MyJepa]\ngrid: {MyJepa: {slowness_weight: [1, 2]}}"
    before = planned(tmp_path, text)
    assert [(each["method"], *each["point"].values()) for each in before] == [("fb",), ("MyJepa", 1), ("MyJepa", 2)]
    mine(LOSS, f"2 * {LOSS}")
    assert {each["name"] for each in before} & {each["name"] for each in planned(tmp_path, text)} == {before[0]["name"]}


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        ("(step.task @ step.next_task).mean()", f"mine.py, line {LINE}, `slowness = .*cannot be multiplied"),
        ("step.task.sum(-1)", "'slowness' must be a scalar"),
        ("(0 * step.task).sqrt().sum()", "the gradient of task_head.* is not finite"),
        ("(0 * step.task).log().sum()", "the loss term slowness is not finite"),
        ("step.task.sum() * step.z.max().item()", f"line {LINE}, .*no value back"),
        ("step.task[step.z > 0].sum()", f"line {LINE}, .*fixed shapes"),
        ("step.task.detach().clone().normal_().sum()", f"line {LINE}, .*no random numbers"),
        ("step.task.sum() * len(str(step.z.detach().numpy()))", f"line {LINE}, "),
        ("step.task.sum(", "SyntaxError"),
    ],
)
def test_a_check_names_the_fault(mine, loss, words):
    with pytest.raises(tdj.UserError, match=words) as caught:
        tdj.check_method(mine(LOSS, loss), set=tiny())
    assert "\n" not in str(caught.value)


def test_training_shows_a_shape_error_before_ray_starts(tdjepa, mine, tmp_path):
    imported(tmp_path / "data")
    method = mine(LOSS, "(step.task @ step.task).sum()")
    tdjepa("train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--method", method).assert_refused(
        f"mine.py, line {LINE}"
    )


def test_a_sound_method_passes(mine):
    found = tdj.check_method(runpy.run_path(mine().removesuffix(":MyJepa"))["MyJepa"], set=tiny())
    assert (found["losses"]["slowness"] > 0, found["untrained"]) == (True, [])


@pytest.mark.slow
@pytest.mark.parametrize("method", BUILT_IN)
def test_every_built_in_method_passes(method):
    assert tdj.check_method(method, set=tiny(method))["untrained"] == []


@pytest.mark.slow
def test_workers_train_compile_and_score_a_class_whose_file_they_cannot_see(cheetah_data, mine, tmp_path):
    key = method_name(mine())
    (tmp_path / "mine.py").unlink()
    result = tdj.train(cheetah_data, tmp_path / "run", method=key, steps=20, set=tiny() | {"compile": True})
    assert (result.evaluation["step"], lines(tmp_path / "run" / "metrics.jsonl")[-1]["slowness"] > 0) == (20, True)
    words = ["eval", tmp_path / "run", "--task", "walk", "--method", f"{tmp_path}/run/method.py:MyJepa"]
    subprocess.run([sys.executable, "-m", "tdjepa_ray", *words], check=True)


def test_an_installed_plug_in_is_told_by_its_code(tmp_path, monkeypatch):
    (info := tmp_path / "plugged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tdjepa_ray.methods]\nplugged = plugged:MyJepa\n")
    monkeypatch.syspath_prepend(tmp_path)

    def digest(source):
        (tmp_path / "plugged.py").write_text(source)
        try:
            tdj.methods._registry.cache_clear()
            return method_digest.__wrapped__("plugged")
        finally:
            tdj.methods._registry.cache_clear()
            del sys.modules["plugged"]

    assert digest(SOURCE) == digest(f"{SOURCE}# A note\n") != digest(SOURCE.replace(LOSS, f"2 * {LOSS}"))
