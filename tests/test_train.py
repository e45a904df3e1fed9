"""`train` and `eval`, through the shared Ray."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import imageio.v3 as iio
import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import ray
import toy
from support import actors, as_options, exorl_episode, lines, need_rendering, outcome, tiny, wait_until, write_exorl
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tdjepa_ray as tdj
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import from_table, to_table
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runtime.cluster import placement
from tdjepa_ray.runtime.cluster.nodes import NodeKind
from tdjepa_ray.runtime.data.reading import LABEL, DatasetReader
from tdjepa_ray.runtime.train import driver
from tdjepa_ray.seeding import derive_seed
from tdjepa_ray.storage import Location
from tdjepa_ray.training.learner import Learner
from tdjepa_ray.training.replay import layout

AS_THE_FIXTURE = ["--steps", 60, "--eval-every", 30, "--checkpoint-every", 20, *as_options(tiny())]
AS_EVAL_ADDS = {"score_name": "return", "self_collected": True}


@pytest.fixture
def run(cheetah_run, tmp_path):
    return shutil.copytree(cheetah_run, tmp_path / "run")


@pytest.fixture
def train(tdjepa, cheetah_data, tmp_path):
    return lambda *options: tdjepa("train", "--data", cheetah_data, "--out", tmp_path / "run", *options)


def test_a_new_run_is_fast_where_the_learner_gets_a_gpu_and_no_run_changes_its_preset(cheetah_data, run, monkeypatch):
    class Planned(Exception):
        pass

    def planned(gpus_there, out="new", **options):
        monkeypatch.setattr(placement, "possible_nodes", lambda: [NodeKind(cpus=8, gpus=gpus_there, count=1)])
        with pytest.raises(Planned) as raised:
            tdj.train(cheetah_data, run.with_name(out), steps=500, tasks="run", **options)
        config = raised.value.args[0].run.config
        assert (config.tasks, config.settings["steps"]) == (["run"], 500)
        return config.preset, config.settings["decay_steps"]

    def stop(job, request):
        raise Planned(job)

    monkeypatch.setattr(driver, "train", stop)
    assert planned(1) == ("fast", 500)
    assert planned(0) == planned(1, preset="small") == planned(1, gpus=0) == ("small", 500)
    assert planned(1, run.name) == ("small", tiny()["decay_steps"])


def test_a_run_holds_its_logs_events_and_picture(cheetah_run):
    metrics, evaluations = lines(cheetah_run / "metrics.jsonl"), lines(cheetah_run / "evaluations.jsonl")
    assert [line["step"] for line in metrics] == [10, 20, 30, 40, 50, 60]
    assert {"updates_per_second", "loss", "q", "feature_rank"} <= set(metrics[0])
    assert [line["step"] for line in evaluations] == [0, 30, 60]
    assert set(evaluations[0]["tasks"]) == set(tdj.domain("cheetah").tasks)
    assert evaluations[-1]["mean"] == pytest.approx(np.mean(list(evaluations[-1]["episodes"].values())))
    assert sorted(int(path.name) for path in (cheetah_run / "checkpoints").iterdir()) == [0, 20, 40, 60]
    assert not (cheetah_run / "snapshots").exists()
    assert iio.imread(cheetah_run / "learning_curve.png").std() > 10

    events = EventAccumulator(str(cheetah_run / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/q")] == pytest.approx([line["q"] for line in metrics])
    assert [event.step for event in events.Scalars("eval/run")] == [0, 30, 60]


def test_eval_repeats_the_logged_score_with_and_without_ray(tdjepa, cheetah_run, monkeypatch):
    logged = lines(cheetah_run / "evaluations.jsonl")
    assert json.loads(tdjepa("eval", cheetah_run, "--json").out) == logged[-1] | AS_EVAL_ADDS
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    assert tdj.eval(cheetah_run, checkpoint=0) == logged[0] | AS_EVAL_ADDS


def test_eval_covers_every_task_whichever_were_watched_in_training(train, run):
    assert train("--task", "walk").status == train().status == 0
    assert json.loads((run / "config.json").read_text())["tasks"] == ["walk"]
    assert tuple(tdj.eval(run)["tasks"]) == tdj.domain("cheetah").tasks


def test_eval_scores_the_policy_that_load_gives(cheetah_run):
    policy = tdj.load(cheetah_run).policy(task="walk")
    simulator = tdj.domain("cheetah").simulator(
        [derive_seed(0, "episode", 60, "walk", k) for k in (0, 1)], ["walk"] * 2
    )
    returns = sum(simulator.step(policy(simulator.observation())).score for _ in range(1000))
    assert tdj.eval(cheetah_run, tasks="walk", episodes=2)["episodes"] == {"walk": pytest.approx(returns, rel=1e-3)}


def test_a_finished_run_shows_its_table_and_gets_its_clip(train, run):
    need_rendering()
    before = outcome(run)
    finished = train("--set", "clip=true")
    assert outcome(run) == before
    [row] = [line.split() for line in finished.out.splitlines() if line.split()[:1] == ["mean"]]
    assert row[1] == f"{before[2][-1]['mean']:.2g}"
    assert 20 < int(row[2]) < 150
    assert "self-collected data" in finished.out
    frames = iio.imread(run / "videos" / "clip-60.mp4")
    assert frames.shape[1:] == (384, 384, 3)
    assert np.abs(frames[0].astype(int) - frames[-1]).mean() > 0.5


def test_eval_records_a_video_on_request(tdjepa, run, monkeypatch):
    need_rendering()
    result = json.loads(tdjepa("eval", run, "--task", "run", "--video", "--json").out)
    assert len(iio.imread(result["video"])) > 200
    monkeypatch.setenv("MUJOCO_GL", "disable")
    tdjepa("eval", run, "--video").assert_refused("apt-get install")


def test_growing_a_run_equals_training_it_at_once_whatever_is_evaluated(train, cheetah_run, tmp_path):
    assert train(*AS_THE_FIXTURE, "--steps", 30, "--eval-every", 0).status == 0
    assert lines(tmp_path / "run" / "evaluations.jsonl") == []
    assert "Continuing from step 30" in train("--steps", 60, "--eval-every", 30).err
    (weights, metrics, evaluations), whole = outcome(tmp_path / "run"), outcome(cheetah_run)
    assert (weights, metrics, evaluations) == (whole[0], whole[1], whole[2][-1:])


def test_a_window_is_chosen_when_memory_is_short_and_kept_on_resuming(train, cheetah_data, tmp_path, monkeypatch):
    settings = tiny() | {"window_reuse": 0.4, "eval_every": 0}
    with monkeypatch.context() as patch:
        patch.setattr(layout, "_HOST_SHARE", 200_000 / psutil.virtual_memory().available)
        assert "pass through a window" in train("--steps", 20, *as_options(settings)).err
    assert "pass through a window" in train("--steps", 40).err
    config = Run.open(tmp_path / "run").config
    assert config.settings["memory"] < 400_000

    # The same without Ray, and without stopping.
    dataset = Dataset.open(cheetah_data)
    plan = layout.plan_layout(dataset.lengths(), config.typed_settings(), 97, layout.MemoryBudget(2**40))
    assert 1 < plan.period < 20
    learner = Learner(config, plan, dataset.manifest.statistics["observation"], "cpu")
    learner.columns = {name: dataset.read(0)[name] for name in ("observation", "action", "terminated")}
    toy.fill(learner, plan.loads(0))
    learner.start()
    assert toy.finish(learner)[-1].checkpoint == Run.open(tmp_path / "run").checkpoints.read(40)


def test_what_a_crash_leaves_is_cleared_away(train, run, cheetah_run):
    (run / "checkpoints" / "000000060" / "complete.json").unlink()
    (run / "checkpoints" / "000000060" / ".complete.json.partial").write_text("{")
    with (run / "metrics.jsonl").open("a") as log:
        log.write('{"step": 7')
    assert train().status == 0
    assert outcome(run) == outcome(cheetah_run)
    assert len(EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/q")) == 6


def test_a_corrupt_checkpoint_is_refused_for_eval_and_retrained(tdjepa, train, run, cheetah_run):
    weights = run / "checkpoints" / "000000060" / "agent.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    tdjepa("eval", run).assert_refused("step 60 is corrupt", "--checkpoint: 0, 20, 40")
    assert "Going back to the one before" in train().err
    assert outcome(run) == outcome(cheetah_run)


@pytest.mark.slow
def test_a_killed_learner_and_a_killed_evaluator_are_restarted(cheetah_data, tmp_path, caplog):
    settings = {"steps": 900, "eval_every": 300, "checkpoint_every": 200, "set": tiny()}
    with ThreadPoolExecutor() as threads:
        training = threads.submit(tdj.train, cheetah_data, tmp_path / "killed", **settings)
        wait_until(lambda: actors("EvaluatorActor.run"))[0].kill()
        wait_until((tmp_path / "killed" / "checkpoints" / "000000200").exists)
        wait_until(lambda: actors("LearnerActor"))[0].kill()
        training.result()
    assert "The learner died" in caplog.text
    assert "An evaluator died" in caplog.text
    tdj.train(cheetah_data, tmp_path / "whole", **settings)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(train, tmp_path):
    finished = train(*AS_THE_FIXTURE, "--set", "learning_rate=1e18", "--eval-every", 0)
    assert finished.status == 1
    assert "not finite" in finished.err
    assert "checkpoint at step 0 is kept" in finished.err
    assert np.isfinite(tdj.load(tmp_path / "run").policy(task="run")(np.zeros(17))).all()


def test_collapsed_features_are_reported_once(train):
    collapsing = ["--method", "laplacian", "--set", "ortho_weight=0", "--set", "task_learning_rate=0.1"]
    finished = train(*as_options(tiny("laplacian")), *collapsing, "--steps", 100, "--eval-every", 0)
    assert finished.err.count("features have collapsed") == 1
    assert "Warning: The task features have collapsed" in finished.out


def test_td3_learns_from_one_tasks_labels_and_answers_only_for_it(tdjepa, train, tmp_path):
    train("--method", "td3").assert_refused("exactly one with --task")
    assert train("--method", "td3", "--task", "walk", "--steps", 10, *as_options(tiny("td3"))).status == 0
    assert list(lines(tmp_path / "run" / "evaluations.jsonl")[-1]["tasks"]) == ["walk"]
    assert list(tdj.eval(tmp_path / "run")["tasks"]) == ["walk"]
    tdjepa("eval", tmp_path / "run", "--task", "run").assert_refused("learned only the task walk")
    train("--task", "run").assert_refused("learned only the task walk")


def test_the_pipeline_labels_the_state_arrived_in_and_stops_at_the_cap(cluster, tmp_path):
    tdj.data.collect("pointmass", 2, tmp_path / "data")
    dataset = Dataset.open(tmp_path / "data")
    label = lambda arrivals: tdj.domain("pointmass").label(arrivals)["reach_top_left"]  # noqa: E731
    [(block, count)] = DatasetReader(dataset, ["physics", "action"], label).read(np.array([[0, 1001, 0]]))
    rows = from_table(ray.get(block))
    assert count == 1001
    rewards = tdj.domain("pointmass").rewards(rows["physics"][1:], rows["action"][:-1])
    assert np.array_equal(rows[LABEL][1:], rewards["reach_top_left"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--method", "tdjepa"], ["Did you mean 'td-jepa'"]),
        (["--preset", "smal"], ["Did you mean 'small'"]),
        (["--task", "runn"], ["Did you mean 'run'"]),
        (["--set", "discont=0.9"], ["Did you mean 'discount'"]),
        (["--set", "horizon=3"], ["Unknown setting 'horizon'"]),
        (["--set", "discount"], ["KEY=VALUE"]),
        (["--set", "steps=5", "--steps", 6], ["given twice"]),
        (["--steps", 0], ["steps=0"]),
        (["--episodes", 7], ["--episodes 7", "the 6"]),
        (["--method", "icvf", "--set", "task_size=9"], ["state_size equal to task_size"]),
        (["--cpus", 0], ["--cpus 0"]),
        (["--cpus", 9999], ["--cpus 9999"]),
        (["--gpus", 99], ["--gpus 99"]),
        (["--learners", 3], ["cannot share a batch_size of 256"]),
        (["--learners", 256], ["--learners 256 is more than"]),
        (["--method", "finetune"], ["tdjepa finetune"]),
        (["--data", "/nowhere"], ["/nowhere does not exist"]),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_run(train, tmp_path, options, words):
    train(*options).assert_refused(*words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--set", "discount=0.5"], ["discount was 0.98 and would be 0.5"]),
        (["--seed", 1], ["seed was 0"]),
        (["--method", "fb"], ["method was td-jepa"]),
        (["--preset", "paper"], ["preset was small"]),
        (["--steps", 59], ["reached step 60"]),
    ],
)
def test_a_resume_refuses_to_change_what_is_learned(train, run, cheetah_run, options, words):
    train(*options).assert_refused(*words)
    assert (run / "config.json").read_text() == (cheetah_run / "config.json").read_text()


def test_other_data_a_second_writer_and_a_foreign_folder_are_refused(tdjepa, train, run, cheetah_data, tmp_path):
    tdj.data.collect("cheetah", 1, tmp_path / "other")
    train("--data", tmp_path / "other").assert_refused("content_hash")
    with Location.of(run).claim(("config.json",), "run"):
        train().assert_refused("Another process")
    train("--out", cheetah_data).assert_refused("is not a run")
    tdjepa("eval", cheetah_data).assert_refused("is not a run")
    tdjepa("eval", run, "--checkpoint", 7).assert_refused("0, 20, 40, 60")


def cut_short(file, rows):
    file.write_bytes(file.read_bytes()[:5000])


def put_nan(file, rows):
    rows["observation"][1003, 4] = np.nan
    pq.write_table(to_table(rows), file)


def change_a_value(file, rows):
    rows["action"][5, 0] = 0.123
    pq.write_table(to_table(rows), file)


def narrow(file, rows):
    pq.write_table(to_table(rows | {"action": rows["action"][:, :5].copy()}), file)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (cut_short, ["is corrupt"]),
        (put_nan, ["observation[4] is NaN at episode 1, step 2"]),
        (change_a_value, ["was edited"]),
        (narrow, ["action is float32[5]"]),
    ],
)
def test_damaged_data_is_refused(train, cheetah_data, tmp_path, spoil, words):
    file = shutil.copytree(cheetah_data, tmp_path / "data") / "part-000000.parquet"
    spoil(file, {name: values.copy() for name, values in from_table(pq.read_table(file)).items()})
    train("--data", file.parent, *AS_THE_FIXTURE).assert_refused(file.name, *words)
    assert not (tmp_path / "run").exists()


def test_a_task_that_the_data_never_rewards_is_refused_if_named_and_otherwise_left_out(train, tmp_path):
    episode = exorl_episode(20, sizes=(17, 6, 18))
    episode["physics"][:] = np.eye(18)[9]  # always moving forwards
    tdj.data.import_(write_exorl(tmp_path / "buffer", [episode]), tmp_path / "data")
    options = ["--data", tmp_path / "data", "--steps", 5, *as_options(tiny())]
    train(*options, "--task", "run_backward").assert_refused("run_backward is zero on all 20")
    assert "Leaving out walk_backward, run_backward" in train(*options).err
    assert list(lines(tmp_path / "run" / "evaluations.jsonl")[-1]["tasks"]) == ["walk", "run"]


def test_a_learner_may_take_every_cpu_and_a_full_cluster_is_not_waited_for(train, tmp_path, monkeypatch):
    cpus = placement.cluster_cpus()
    with monkeypatch.context() as patch, placement.reserve([{"CPU": cpus}]):
        patch.setattr(placement, "PATIENCE_SECONDS", 0.5)
        train().assert_refused("did not free")
    assert train(*AS_THE_FIXTURE, "--steps", 2, "--cpus", cpus).status == 0
    assert len(lines(tmp_path / "run" / "evaluations.jsonl")) == 2


def test_evaluators_that_draw_fit_on_their_learners_gpu():
    for count in (1, 5, 40):
        shares = [bundle["GPU"] for bundle in placement.on_gpu_slivers([{"CPU": 0.5}] * count)]
        assert len(shares) == min(count, 8)
        assert 0.5 < placement.GPU_BESIDE_RENDERING < placement.GPU_BESIDE_RENDERING + sum(shares) <= 1


def test_doctor_checks_everything(cluster, tdjepa, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    finished = tdjepa("doctor", "--json")
    findings = {each["subject"]: each for each in json.loads(finished.out)}
    assert finished.status == 0
    assert [findings[subject]["status"] for subject in ("versions", "simulators", "Ray")] == ["ok"] * 3
    assert "apt-get install" in findings["rendering"]["remedy"]
