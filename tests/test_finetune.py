"""`finetune`, through the shared Ray."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import actors, as_options, lines, outcome, tiny, wait_until
from toy import ACTORS

import tdjepa_ray as tdj
from tdjepa_ray.collection.experience import Experience
from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.rows import from_table, split_episodes
from tdjepa_ray.methods.finetune import Finetune
from tdjepa_ray.runs.run import Run

ONLINE = {"warmup_steps": 100, "envs_per_worker": 2, "fragment_steps": 20}


def episodes_of(run):
    dataset = Dataset.open(run / "collected")
    return [each for shard in range(len(dataset.manifest.shards)) for each in split_episodes(dataset.read(shard))]


def test_offline_it_starts_as_the_zero_shot_policy_and_continues_exactly(tdjepa, cheetah_run, tmp_path):
    def finetune(out, *options):
        return tdjepa("finetune", cheetah_run, "--out", tmp_path / out, *options)

    finished = finetune("whole", "--task", "run", "--mode", "offline", "--steps", 20, "--eval-every", 10)
    assert "at step 0" in finished.out
    assert "zero-shot" not in finished.out
    states = tdj.load(cheetah_run).sample["observation"][:50]
    before, first, last = (
        agent.policy(task="run")(states)
        for agent in (tdj.load(cheetah_run), tdj.load(tmp_path / "whole", 0), tdj.load(tmp_path / "whole"))
    )
    assert np.array_equal(before, first)
    assert not np.allclose(first, last)
    assert tdj.eval(tmp_path / "whole")["tasks"] == lines(tmp_path / "whole" / "evaluations.jsonl")[-1]["tasks"]
    assert tdjepa("prompt", tmp_path / "whole", "--out", tmp_path / "policy.onnx").status == 0

    same_schedule = "--set", "decay_steps=20"
    assert finetune("halves", "--task", "run", "--steps", 10, "--eval-every", 10, *same_schedule).status == 0
    assert finetune("halves", "--steps", 20).status == 0
    assert outcome(tmp_path / "halves") == outcome(tmp_path / "whole")
    finetune("whole", "--checkpoint", 20).assert_refused("started from step 60")
    finetune("whole", "--variant", "scratch").assert_refused("variant was full")
    finetune("whole", "--task", "walk").assert_refused("learned only the task run")
    tdjepa("finetune", tmp_path / "whole", "--task", "run", "--out", tmp_path / "x").assert_refused("zero-shot agent")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], ["exactly one"]),
        (["--task", "runn"], ["Did you mean 'run'"]),
        (["--task", "run", "--mode", "onlin"], ["mode=onlin", "'online'"]),
        (["--task", "run", "--workers", 2], ["--mode online"]),
        (["--task", "run", "--set", "actor_width=64"], ["actor_width must stay 16"]),
        (["--task", "run", "--data", "/nowhere"], ["/nowhere does not exist"]),
        (["--reward", "rewards.py:cost"], ["at most -1", "Add a constant"]),
        (["--reward", "rewards.py:nan"], ["NaN"]),
        (["--reward", "rewards.py:wide"], ["has the shape"]),
        (["--reward", "rewards.py:raises"], ["ZeroDivisionError"]),
    ],
)
def test_a_mistake_is_refused_and_leaves_no_run(tdjepa, cheetah_run, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rewards.py").write_text(
        "cost = lambda b: 0 * b['step'] - 1\nnan = lambda b: b['step'] * float('nan')\n"
        "wide = lambda b: b['action']\nraises = lambda b: 1 / 0\n"
    )
    tdjepa("finetune", cheetah_run, "--out", "tuned", *options).assert_refused(*words)
    assert not (tmp_path / "tuned").exists()


@pytest.mark.slow
def test_online_killed_workers_and_learners_lose_no_checkpointed_transition(cheetah_run, tmp_path, caplog):
    run = tmp_path / "run"
    options = {"task": "run", "mode": "online", "workers": 2, "steps": 900, "checkpoint_every": 100, "eval_every": 0}

    def checkpointed(step):
        wait_until((run / "checkpoints" / f"{step:09d}" / "complete.json").exists)
        return split_episodes(from_table(pq.read_table(run / "checkpoints" / f"{step:09d}" / "episodes.parquet")))

    with ThreadPoolExecutor() as threads:
        tuning = threads.submit(tdj.finetune, cheetah_run, run, set=ONLINE | {"updates_per_step": 0.5}, **options)
        saved = checkpointed(100)
        wait_until(lambda: actors("RolloutWorker.collect"))[0].kill()
        saved += checkpointed(400)
        wait_until(lambda: actors("LearnerActor"))[0].kill()
        result = tuning.result()
    assert "A rollout worker died" in caplog.text
    assert "The learner died" in caplog.text

    episodes, simulator = episodes_of(run), tdj.domain("cheetah").simulator([0])
    for piece in saved:
        [whole] = [each for each in episodes if np.array_equal(each["physics"][0], piece["physics"][0])]
        assert np.array_equal(whole["physics"][: len(piece["step"])], piece["physics"])
        assert np.array_equal(whole["action"][: len(piece["step"]) - 1], piece["action"][:-1])
    simulator.restore(episodes[0]["physics"][:1])
    for action, arrived in zip(episodes[0]["action"][:25], episodes[0]["observation"][1:], strict=False):
        simulator.step(action[None])
        np.testing.assert_allclose(simulator.observation()[0], arrived, atol=1e-3)

    assert tdj.data.info(result.collected)["transitions"] == 100 + 2 * 900
    metrics = lines(run / "metrics.jsonl")
    assert [line["step"] for line in metrics] == list(range(10, 901, 10))
    lead = 2 * 2 * 2 * 20
    assert all(0 <= line["environment_steps"] - 100 - 2 * line["step"] <= lead + 2 for line in metrics)
    ages = [line["weights_age_updates"] for line in metrics if "weights_age_updates" in line]
    assert 0 < max(ages) <= lead


@pytest.mark.slow
@pytest.mark.parametrize("pixels", [False, True])
def test_online_in_the_users_environment_for_the_users_reward(cluster, tdjepa, puck, tmp_path, pixels):
    tdj.data.collect("Puck-v0", 4, tmp_path / "data", pixels=pixels, size=16 if pixels else None)
    tdj.train(
        tmp_path / "data", tmp_path / "run", steps=2, eval_every=0, set=tiny() | (ACTORS["pixels"] if pixels else {})
    )
    options = [
        "--reward",
        f"{puck}:left",
        "--mode",
        "online",
        "--steps",
        250,
        *as_options(ONLINE | {"sharing": "stem"}),
    ]
    assert tdjepa("finetune", tmp_path / "run", "--out", tmp_path / "tuned", *options).status == 0
    episodes = episodes_of(tmp_path / "tuned")
    assert [len(each["step"]) - 1 for each in episodes] == [100, 100, 75, 75]
    assert ("pixels" in episodes[0]) == pixels
    assert json.loads((tmp_path / "tuned" / "config.json").read_text())["start"]["method"] == "td-jepa"
    assert tdj.train(tmp_path / "tuned" / "collected", tmp_path / "again", steps=1, eval_every=0, set=tiny()).step == 1


def test_experience_goes_back_to_any_checkpoint_and_offers_each_sequence_once(cheetah_run, tmp_path):
    config = Run.open(shutil.copytree(cheetah_run, tmp_path / "run")).config
    settings = {key: config.settings[key] for key in ("batch_size",)} | ONLINE | {"sharing": "stem", "steps": 30}
    values = Finetune.resolve(Situation(), settings).model_dump(mode="json")
    run = Run(Run.open(tmp_path / "run").folder, config.model_copy(update={"method": "finetune", "settings": values}))

    def fragment(first, count):
        steps = np.arange(first, first + count + 1)
        values = {"observation": np.tile(steps[:, None], 17), "action": np.zeros((count + 1, 6))}
        return values | {"step": steps, "terminated": np.zeros(count + 1, bool)}

    def drawable(pieces):
        return [state for piece, start in pieces for state in piece["observation"][start:-5, 0]]

    def reopened(step):
        experience = Experience(run, "cheetah", lambda arrivals: arrivals["observation"][:, 0])
        experience.rewind(step, checkpoints.get(step))
        return experience

    checkpoints = {}
    experience = reopened(0)
    pieces = [
        piece for first in range(0, 60, 3) for piece in experience.add("a", fragment(first, 3), ended=first == 57)
    ]
    assert drawable(pieces) == list(range(56))
    assert all(np.array_equal(piece["reward"][1:], piece["observation"][1:, 0]) for piece, _ in pieces)
    experience.add("b", fragment(0, 7), ended=False)
    experience.commit(10, lambda files: checkpoints.update({10: files}))
    experience.add("b", fragment(7, 9), ended=True)
    experience.commit(20, lambda files: checkpoints.update({20: files}))
    assert Dataset.open(run.collected).lengths().tolist() == [60, 16]

    assert reopened(20).transitions == 76
    experience = reopened(10)
    assert (experience.transitions, Dataset.open(run.collected).lengths().tolist()) == (67, [60])
    assert drawable(piece for pieces in experience.latest() for piece in pieces) == [*range(56), 0, 1, 2]
    experience.commit(30, checkpoints.update)
    assert pq.read_table(run.collected.path).num_rows == 67 + 2
