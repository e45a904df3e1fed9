"""`sweep`, through the shared Ray."""

import json
import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from support import TINY, actors, known_to, lines, outcome, tiny, wait_until
from test_processes import TDJEPA, Command

import tdjepa_ray as tdj
from tdjepa_ray.api.sweeps.checking import check
from tdjepa_ray.api.sweeps.estimate import Estimator
from tdjepa_ray.api.sweeps.trials import expand
from tdjepa_ray.jobs import Asha, TrialSpec
from tdjepa_ray.runs.sweep import SweepFolder
from tdjepa_ray.runtime.tune.searching import GroupedAsha
from tdjepa_ray.storage import Location
from tdjepa_ray.sweeps.file import read_sweep
from tdjepa_ray.sweeps.inputs import Inputs

AS_THE_FIXTURE = tiny() | {"steps": 60, "eval_every": 30, "checkpoint_every": 20}
USUAL_RATE = 3e-3


@pytest.fixture
def write(cheetah_data, tmp_path):
    def write(**keys):
        (file := tmp_path / "sweep.yaml").write_text(yaml.safe_dump({"datasets": str(cheetah_data)} | keys))
        return file

    return write


def folders(result, **wanted):
    return [Path(result.folder, "trials", each["name"]) for each in result.trials if wanted.items() <= each.items()]


def test_trials_are_ordinary_runs_a_failing_one_is_reported_and_only_new_ones_run(tdjepa, write, cheetah_run, tmp_path):
    out = tmp_path / "out"
    keys = {"set": AS_THE_FIXTURE, "resources": {"retries": 1}}
    finished = tdjepa("sweep", write(grid={"learning_rate": [1e18, USUAL_RATE]}, **keys), "--out", out, "--json")
    failed, good = json.loads(finished.out)["trials"]
    assert (finished.status, failed["state"], good["state"]) == (1, "failed", "finished")
    assert finished.err.count("is tried again") == 1
    assert "not finite" in failed["message"]
    assert "1 of 2 trials failed" in finished.err
    assert "Traceback" not in finished.err
    run = out / "trials" / good["name"]
    assert outcome(run) == outcome(cheetah_run)
    assert tdj.eval(run)["mean"] == good["score"]
    assert tdjepa("report", out).status == 0
    assert "not finite" in (out / "report.html").read_text()

    written = {file: file.stat().st_mtime_ns for file in run.rglob("*")}
    (tmp_path / "mine.py").write_text("def speed(batch):\n    return batch['observation'][:, 8]\n")
    finetune = {"task": "run", "reward": "mine.py:speed", "seeds": 0, "set": {"steps": 10}}
    result = tdj.sweep(write(grid={"learning_rate": USUAL_RATE}, seeds=[0, 1], finetune=finetune, **keys), out)
    assert [trial["state"] for trial in result.trials] == ["finished"] * 4
    assert written == {file: file.stat().st_mtime_ns for file in run.rglob("*")}
    best = max(result.trials[:2], key=lambda trial: trial["score"])
    configs = [json.loads((each / "config.json").read_text()) for each in folders(result, finetunes=True)]
    assert [(Path(each["start"]["run"]).name, each["tasks"]) for each in configs] == [
        (best["name"], [task]) for task in ("run", "speed")
    ]
    assert tdj.sweep(tmp_path / "sweep.yaml", out) == result
    assert tdjepa("report", out).status == 0


@pytest.mark.slow
def test_a_dataset_is_read_once_and_asha_stops_the_worse_trials(write, tmp_path, caplog):
    (tmp_path / "counting.py").write_text(
        "import os\n"
        "def speed(batch):\n"
        "    if 'ReadShards' in open('/proc/self/cmdline').read():\n"
        f"        open({str(tmp_path / 'reads')!r}, 'a').write('x')\n"
        "    return batch['observation'][:, 8]\n"
    )
    settings = known_to("td3", TINY) | {"steps": 2000, "eval_every": 100, "checkpoint_every": 0, "log_every": 100}
    keys = {
        "methods": "td3",
        "rewards": "counting.py:speed",
        "set": settings | {"batch_size": 64},
        "resources": {"concurrent": 1},
    }
    file = write(grid={"learning_rate": [3e-3, 1e-9, 1e-8]}, search={"asha": {"grace_steps": 500}}, **keys)
    with caplog.at_level(logging.INFO, "tdjepa_ray"):
        result = tdj.sweep(file, tmp_path / "out")
    assert [trial["state"] for trial in result.trials] == ["finished", "stopped", "stopped"]
    assert all(500 <= trial["step"] < 2000 and "at step 500" in trial["message"] for trial in result.trials[1:])
    assert (tmp_path / "reads").read_text() == "x"
    assert tdj.sweep(file, tmp_path / "out") == result


def test_asha_remembers_earlier_commands_and_compares_only_comparison_group():
    def trial_spec(name, comparison_group="walker", step=0):
        return TrialSpec(name, None, None, {}, step, 900, comparison_group, Asha())

    trial_specs = {
        each.name: each
        for each in (
            trial_spec("worse"),
            trial_spec("better"),
            trial_spec("other", "cheetah"),
            trial_spec("on", step=500),
        )
    }
    asha = GroupedAsha(trial_specs, [(trial_spec("past"), [(0, 0), (100, 5), (300, 9)])])
    trials = {name: type("Trial", (), {"config": {"trial": name}}) for name in trial_specs}
    scores = {"worse": 4, "better": 6, "other": 1, "on": 1}
    decisions = [
        asha.on_trial_result(None, trials[name], {"scored_step": 100, "score": scores[name]}) for name in trial_specs
    ]
    assert decisions == ["STOP", "CONTINUE", "CONTINUE", "CONTINUE"]
    assert asha.on_trial_result(None, trials["worse"], {"scored_step": 900, "score": 0}) == "CONTINUE"


def test_the_count_of_operations_and_the_gpu_memory_check(write, tmp_path):
    folder = SweepFolder(Location.of(tmp_path / "out"))
    [trial] = check(expand(read_sweep(write(preset="paper")), Inputs(folder.folder, None)), folder, 1, {})
    estimator = Estimator()
    assert estimator._point(trial).cost.operations == pytest.approx(119e9, rel=0.1)
    estimator.check_gpu_memory([trial], 4, 16 * 10**9)
    with pytest.raises(tdj.UserError, match=r"16 trials such as .* a GPU has 8.0. Set trials_per_learner to [5-9]\."):
        estimator.check_gpu_memory([trial], 16, 8 * 10**9)


@pytest.mark.slow
def test_trials_that_share_a_learner_end_as_they_do_alone_whatever_befalls_it(write, cheetah_run, tmp_path):
    out, seen = tmp_path / "out", set()
    grid = {"learning_rate": [USUAL_RATE, 1e18, 1e-3]}
    file = write(set=AS_THE_FIXTURE, grid=grid, resources={"trials_per_learner": 2, "retries": 0})
    with ThreadPoolExecutor(1) as thread:
        sweeping = thread.submit(tdj.sweep, file, out)
        wait_until(lambda: len(list(out.glob("trials/*/checkpoints"))) >= 2)
        [shared] = actors("SharedLearner")
        shared.kill()
        wait_until(lambda: seen.update(actors("LearnerActor")) or sweeping.done())
    result = sweeping.result()
    assert sorted(trial["state"] for trial in result.trials) == ["failed", "finished", "finished"]
    assert outcome(cheetah_run) in [outcome(run) for run in folders(result, state="finished")]
    assert not seen
    wait_until(lambda: not actors("SharedLearner"))


@pytest.mark.slow
def test_two_learners_in_each_trial_and_online_fine_tuning(write, cheetah_run, tmp_path):
    online = {"task": "run", "mode": "online", "set": {"steps": 20, "warmup_steps": 20}}
    file = write(seeds=[0, 1], set=tiny() | {"steps": 20, "eval_every": 0}, resources={"learners": 2}, finetune=online)
    result = tdj.sweep(file, tmp_path / "out")
    assert [(trial["state"], trial["step"]) for trial in result.trials] == [("finished", 20)] * 4
    assert [tdj.data.info(each / "collected")["transitions"] for each in folders(result, finetunes=True)] == [40, 40]

    file.write_text(yaml.safe_dump({"finetune": {"runs": str(cheetah_run), "task": "run", "set": {"steps": 5}}}))
    assert [trial["state"] for trial in tdj.sweep(file, tmp_path / "own").trials] == ["finished"]


@pytest.mark.slow
def test_wandb_and_mlflow_record_each_trial_offline(write, tmp_path):
    file = write(seeds=[0, 1], set=AS_THE_FIXTURE, wandb={"mode": "offline"}, mlflow={"experiment_name": "tests"})
    alone = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    code, output = Command(*alone, *TDJEPA, "sweep", file, "--out", tmp_path / "out", HOME=tmp_path).wait()
    assert code == 0, output
    runs = sorted((tmp_path / "out" / "trials").iterdir())

    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/out/mlflow.db")
    logged = {
        each.info.run_name: each for each in client.search_runs([client.get_experiment_by_name("tests").experiment_id])
    }
    recorded = [file.read_bytes() for file in (tmp_path / "out" / "wandb").glob("offline-run-*/*.wandb")]
    for seed, run in enumerate(runs):
        score = lines(run / "evaluations.jsonl")[-1]["mean"]
        assert (logged[run.name].data.metrics["score"], logged[run.name].data.params["seed"]) == (score, str(seed))
        assert sum(run.name.encode() in each and repr(score).encode() in each for each in recorded) == 1


@pytest.mark.slow
def test_a_sweep_that_is_killed_and_interrupted_gives_the_same_table(write, tmp_path):
    file = write(
        seeds=[0, 1], methods=["td-jepa", "fb"], set=tiny() | {"steps": 600, "eval_every": 300, "checkpoint_every": 100}
    )
    out, whole = tmp_path / "out", tdj.sweep(file, tmp_path / "whole")

    def checkpoints():
        return len(list(out.glob("trials/*/checkpoints/*/complete.json")))

    for goal, number in ((5, signal.SIGKILL), (12, signal.SIGINT), (20, signal.SIGKILL)):
        command = Command(*TDJEPA, "sweep", file, "--out", out)
        wait_until(lambda: checkpoints() >= goal, 400)  # noqa: B023
        command.process.send_signal(number)
        if number == signal.SIGINT:
            code, output = command.wait()
            assert (code, "Traceback" in output, command.descendants()) == (130, False, [])
    assert Command(*TDJEPA, "sweep", file, "--out", out).wait()[0] == 0
    for run in folders(whole):
        assert outcome(out / "trials" / run.name) == outcome(run)
    tdj.report(out), tdj.report(whole.folder)
    assert (out / "report.csv").read_text() == (tmp_path / "whole" / "report.csv").read_text()


@pytest.mark.slow
def test_a_sweep_scores_again_and_fine_tunes_again_after_a_change(write, tmp_path):
    def swept(**settings):
        file = write(set=tiny() | {"steps": 10} | settings, finetune={"task": "run", "set": {"steps": 10}})
        return folders(tdj.sweep(file, tmp_path / "out"))

    parent, tuned = swept()
    swept(eval_episodes=3)
    assert [(line["step"], len(line["episodes"]["run"])) for line in lines(parent / "evaluations.jsonl")] == [(10, 3)]
    swept(eval_episodes=3, steps=20)
    for run, step in ((tuned, 20), (tmp_path / "out/set-aside/1" / tuned.name, 10)):
        assert json.loads((run / "config.json").read_text())["start"]["step"] == step
        assert lines(run / "evaluations.jsonl")[-1]["step"] == 10
