"""Learning and acting from frames."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium
import imageio.v3 as iio
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, as_options, lines, need_rendering, tiny
from torch.nn import functional
from toy import ACTORS, new_learner

import tdjepa_ray as tdj
from tdjepa_ray.collection.noise import explore
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.evaluation.frames import check_frames
from tdjepa_ray.methods.goals import differs
from tdjepa_ray.networks import shift
from tdjepa_ray.seeding import derive_seed


@pytest.fixture(scope="module")
def puck_run(cluster, puck, tmp_path_factory):
    folder = tmp_path_factory.mktemp("puck")
    tdj.data.collect("Puck-v0", 6, folder / "data", pixels=True, size=32)
    tdj.train(folder / "data", folder / "run", pixels=True, steps=10, set=tiny() | {"clip": True})
    return folder / "run"


@given(st.lists(st.tuples(st.integers(-2, 2), st.integers(-2, 2)), min_size=1, max_size=4))
def test_a_shift_is_a_crop_of_the_frame_with_its_border_repeated(offsets):
    frames = torch.randint(256, (len(offsets), 5, 7, 6), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    padded = functional.pad(frames.movedim(-1, 1).float(), (2, 2, 2, 2), mode="replicate").movedim(1, -1)
    crops = [
        image[2 + down : 7 + down, 2 + right : 9 + right] for image, (down, right) in zip(padded, offsets, strict=True)
    ]
    assert torch.equal(shift(frames, torch.tensor(offsets)).float(), torch.stack(crops))


def test_each_role_has_offsets_of_its_own_and_equality_is_tested_before_them():
    learner = new_learner("hilp", TINY | ACTORS["pixels"] | {"batch_size": 2000, "shift": 2})
    batch = learner.update.draw()
    offsets = torch.cat([batch[f"{name}_offsets"] for name in ("observation", "next_observation", "goal")], dim=1)
    assert offsets.unique().tolist() == [-2, -1, 0, 1, 2]
    assert (torch.corrcoef(offsets.T.float()) - torch.eye(6)).abs().max() < 0.1
    learner.agent.losses = lambda shifted: shifted
    shifted = learner.agent.batch_losses(batch | {"goal": batch["observation"]})
    assert not torch.equal(shifted["goal"], shifted["observation"])
    assert not differs(shifted, "observation", "goal").any()
    assert differs(shifted, "observation", "next_observation").mean() > 0.99


def test_the_stored_frames_are_the_environments(puck_run):
    rows, env = from_table(pq.read_table(puck_run.parent / "data")), gymnasium.make("Puck-v0").unwrapped
    for row in (0, 57, 605):
        env.position = rows["observation"][row, :2]
        assert np.abs(rows["pixels"][row].astype(int) - env.render()).max() <= 1
    assert len(iio.imread(puck_run / "videos" / "clip-10.mp4")) == 40


def test_a_policy_stacks_frames_as_in_training_and_earns_the_logged_score(tdjepa, puck_run):
    agent, env = tdj.load(puck_run), gymnasium.make("Puck-v0", render_mode="rgb_array")
    policy = agent.policy(task="reward")
    for _ in range(2):
        policy.reset()
        env.reset(seed=derive_seed(0, "episode", 10, "reward", 0))
        frames, total = [env.render()] * 3, 0
        for _ in range(100):
            stack = torch.tensor(np.concatenate(frames[-3:], axis=-1))[None]
            action = policy(frames[-1])
            assert action == pytest.approx(
                5 * agent.network.act(stack, torch.tensor(policy.z)[None], None)[0].detach(), abs=1e-5
            )
            total += env.step(action)[1]
            frames.append(env.render())
        assert lines(puck_run / "evaluations.jsonl")[-1]["mean"] == pytest.approx(total)
    assert json.loads(tdjepa("eval", puck_run, "--json").out)["mean"] == pytest.approx(total)
    for wrong, message in [
        (frames[0] / 255, r"float64.*uint8\[32, 32, 3\]"),
        (frames[0].T, "must be"),
        (frames[:2], "reset"),
    ]:
        with pytest.raises(tdj.UserError, match=message):
            policy(wrong)


def test_frames_alone_train_and_frames_unlike_the_simulators_are_an_error(tdjepa, puck_run, tmp_path):
    rows = from_table(pq.read_table(puck_run.parent / "data"))
    del rows["observation"]
    tdj.data.import_(
        rows | {"pixels": rows["pixels"][..., ::-1]}, tmp_path / "data", on_arrival=True
    )  # BGR, as OpenCV has it
    assert (
        tdjepa(
            "train", "--data", tmp_path / "data", "--out", tmp_path / "run", "--steps", 3, *as_options(tiny())
        ).status
        == 0
    )
    assert tdj.load(tmp_path / "run").policy(reward="reward")(rows["pixels"][:4]).shape == (4, 2)
    tdjepa("eval", tmp_path / "run", "--env", "Puck-v0").assert_refused("do not look like the data's")
    with pytest.raises(tdj.UserError, match="black"):
        check_frames(tdj.domain("Puck-v0"), 0 * rows["pixels"][0], rows)


def test_mistakes_about_frames_are_refused(tdjepa, puck_run, cheetah_data, tmp_path):
    train = ("train", "--out", tmp_path / "run", "--pixels", "--data")
    tdjepa(*train, cheetah_data).assert_refused("no frames", "data render")
    tdjepa(*train, puck_run.parent / "data", "--set", "trunk_depth=9").assert_refused("32×32 are too small")
    tdjepa(*train, puck_run.parent / "data", "--memory", "lots").assert_refused("memory=lots")
    assert not (tmp_path / "run").exists()


def test_an_environment_that_observes_images_needs_no_option(cluster, puck, tmp_path):
    def seeing():
        return gymnasium.wrappers.AddRenderObservation(entry(render_mode="rgb_array"))

    entry = gymnasium.spec("Puck-v0").entry_point
    gymnasium.register("SeeingPuck-v0", seeing, max_episode_steps=20)
    info = tdj.data.collect("SeeingPuck-v0", 2, tmp_path / "data", size=24)
    assert (info["columns"]["pixels"]["shape"], "observation" in info["columns"]) == ([24, 24, 3], False)
    assert tdj.train(tmp_path / "data", tmp_path / "run", steps=2, set=tiny()).evaluation["step"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", DOMAINS)
def test_every_domain_trains_and_is_scored_from_pixels(cluster, tmp_path, monkeypatch, name):
    need_rendering()
    monkeypatch.setitem(DOMAINS, name, replace(DOMAINS[name], time_limit=5))
    tdj.data.collect(name, 1, tmp_path / "data", pixels=True, size=32)
    result = tdj.train(tmp_path / "data", tmp_path / "run", pixels=True, steps=2, eval_every=0, set=tiny())
    assert result.evaluation is None
    line = tdj.eval(tmp_path / "run", rewards={"steps": lambda batch: batch["pixels"].any((1, 2, 3))})
    assert line["tasks"] == {"steps": 5}
    if name in ("walker", "quadruped"):  # five steps of these earn something
        assert 0 < tdj.eval(tmp_path / "run", tasks="stand")["mean"] <= 5


def test_a_built_in_domains_frames_are_compared_by_drawing_stored_states_again():
    need_rendering()
    domain = replace(DOMAINS["cheetah"], time_limit=3)
    [episode] = explore(domain, 0, range(1), frame_size=32)
    check_frames(domain, episode["pixels"][0], episode)
    with pytest.raises(tdj.UserError, match="do not look like"):
        check_frames(domain, episode["pixels"][0], episode | {"pixels": episode["pixels"][:, ::-1]})


@pytest.mark.slow
def test_an_agent_really_learns_from_pixels(puck, tmp_path):
    """The manual's commands in its own folder, with half of the updates."""

    def tdjepa(*words):
        subprocess.run([Path(sys.executable).with_name("tdjepa"), *map(str, words)], cwd=puck.parent, check=True)

    data, run = tmp_path / "data", tmp_path / "run"
    tdjepa("data", "collect", "puck:Puck-v0", "--episodes", 300, "--pixels", "--size", 32, "--out", data)
    rewards = [word for name in ("left", "top", "corner") for word in ("--reward", f"puck.py:{name}")]
    settings = as_options({"steps": 1000, "decay_steps": 1000, "discount": 0.9, "clip": False})
    tdjepa("train", "--data", data, "--out", run, "--pixels", "--env", "puck:Puck-v0", *rewards, *settings)
    rows, functions = from_table(pq.read_table(data)), runpy.run_path(puck)
    for task, score in lines(run / "evaluations.jsonl")[-1]["tasks"].items():
        assert score > 3 * 100 * functions[task](rows).mean(), task
