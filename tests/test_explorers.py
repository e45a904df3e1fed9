"""The explorers beyond noise: `rnd`, scripted play, and the steered ant."""

from functools import partialmethod

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import tdjepa_ray as tdj
from tdjepa_ray.collection import rnd, scripted, walking
from tdjepa_ray.collection.online import OnlineLearner
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.datasets.writer import DatasetWriter
from tdjepa_ray.domains.ogbench import mazes, play
from tdjepa_ray.domains.ogbench.package import start_episode


def test_the_paper_size_of_rnd_has_exorls_networks():
    agent = rnd.Rnd(rnd.SIZES["paper"], 24, 6)
    sizes = {name: sum(weight.numel() for weight in agent.get_submodule(name).parameters()) for name in agent.rates}
    hidden, norm = 1025 * 1024, 2 * 1024
    assert sizes == {
        "actor": 25 * 1024 + norm + hidden + 1025 * 6,
        "critic": 31 * 1024 + norm + 2 * (hidden + 1025),
        "predictor": 25 * 1024 + hidden + 1025 * 512,
        "random": 25 * 1024 + hidden + 1025 * 512,
    }


def test_rnds_reward_is_the_first_states_error_over_the_deviation_of_all_errors():
    agent, random = (
        rnd.Rnd.fresh(rnd.RndSettings(width=8, features=4, batch_size=32), 3, 2, 0),
        np.random.default_rng(0),
    )
    learner = OnlineLearner(agent, 100, 1, 0)
    learner.add([{"observation": random.normal(5, 3, (100, 3)), "action": random.uniform(-1, 1, (100, 2))}])
    errors = []
    for _ in range(2):
        batch = learner.update.draw()
        standard = torch.nn.functional.batch_norm(batch["observation"], None, None, training=True).clamp(-5, 5)
        errors.append((agent.predictor(standard) - agent.random(standard)).square().mean(-1, keepdim=True))
        losses = agent.losses(batch)
        agent.errors.copy_(losses.statistics["errors"])
    following = batch["next_observation"]
    action = (agent.actor(following, following).tanh() + (0.2 * batch["next_action_noise"]).clamp(-0.3, 0.3)).clamp(
        -1, 1
    )
    target = errors[1] / torch.cat(errors).std(correction=0) + 0.99 * torch.minimum(*agent.critic(following, action))
    heads = sum((head - target).square().mean() for head in agent.critic(batch["observation"], batch["action"]))
    assert losses.metrics["loss"] == pytest.approx((errors[1].mean() + heads).item(), rel=1e-4)


def test_rnd_collects_at_random_and_then_by_its_agent(cluster, puck, tmp_path):
    info = tdj.data.collect("Puck-v0", 45, tmp_path / "data", explorer="rnd")
    assert info["source"]["details"] == {"explorer": "rnd", "episodes": 45, "seed": 0, "preset": "small"}
    assert uniform_episodes(tmp_path / "data") == list(range(40))


def uniform_episodes(folder):
    actions = from_table(pq.read_table(folder))["action"].reshape(-1, 101, 2)[:, :100]
    jumps = np.abs(np.diff(actions, axis=1)).mean((1, 2))  # 3.3 for uniform actions, and 1.1 for the actor's noise
    return np.flatnonzero(jumps > 2.5).tolist()


@pytest.mark.slow
def test_an_interrupted_rnd_collection_equals_one_that_never_stopped(cluster, puck, tdjepa, tmp_path, monkeypatch):
    whole, short = rnd.Exploration.__init__, {"steps_per_round": 200, "rounds_per_agent": 4, "most_rounds_per_shard": 2}
    monkeypatch.setattr(rnd.Exploration, "__init__", partialmethod(whole, **short))
    command = ("data", "collect", "Puck-v0", "--explorer", "rnd", "--episodes", 15, "--out")
    add = DatasetWriter.add

    def add_one(writer, index, content):
        add(writer, index, content)
        if index in (0, 2):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(DatasetWriter, "add", add_one)
        assert [tdjepa(*command, tmp_path / "stopped").status for _ in range(3)] == [130, 130, 0]
    assert "self-collected (explorer rnd" in tdjepa(*command, tmp_path / "whole").out
    whole, stopped = (tdj.data.info(tmp_path / name) for name in ("whole", "stopped"))
    assert (whole["content_hash"], whole["episodes"]) == (stopped["content_hash"], 15)
    assert not list((tmp_path / "stopped").glob("_continue*"))
    assert uniform_episodes(tmp_path / "whole") == [0, 1, 2, 3, 8, 9, 10, 11]


def test_scripted_play_moves_the_cube_and_depends_on_the_seed_alone(monkeypatch):
    monkeypatch.setattr(play, "STEPS", 200)
    domain = tdj.domain("cube-single")
    first, second = scripted.play(domain, 0, range(2))
    assert np.array_equal(scripted.play(domain, 0, range(1, 2))[0]["physics"], second["physics"])
    for episode in (first, second):
        assert (episode["observation"].shape, episode["action"].shape) == ((201, 28), (201, 5))
        assert episode["physics"][:, 16].max() > 0.1
        assert episode["observation"][:, 19:22] == pytest.approx(
            10 * (episode["physics"][:, 14:17] - [0.425, 0, 0]), abs=0.05
        )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "moving"), [("cube-double", [16, 23]), ("scene", [16, 23, 24]), ("puzzle-3x3", [])])
def test_scripted_play_uses_every_object(cluster, tmp_path, name, moving):
    info = tdj.data.collect(name, 2, tmp_path / "data", explorer="scripted")
    assert (info["transitions"], info["source"]["self_collected"]) == (2000, True)
    qpos, _, buttons = tdj.domain(name).split(from_table(pq.read_table(tmp_path / "data"))["physics"])
    assert (np.ptp(qpos[:, moving], axis=0) > 0.1).all()
    assert (np.abs(np.diff(buttons[:1001], axis=0)).sum(0) >= 2).all()


def test_the_walkers_density_is_that_of_a_squashed_gaussian():
    walker, observation = walking.Walker.fresh(walking.WalkerSettings(), 29, 8, 0), torch.randn(5, 29)
    action, density = walker.sample(observation, 0.5 * torch.randn(5, 8))
    mean, log_scale = walker.actor(observation).chunk(2, dim=-1)
    expected = TransformedDistribution(Normal(mean, log_scale.exp()), TanhTransform()).log_prob(action).sum(-1)
    assert density[:, 0].tolist() == pytest.approx(expected.tolist(), abs=0.01)


def test_the_walker_is_trained_once_and_continues_after_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setenv("TDJEPA_CACHE", str(tmp_path / "whole"))
    monkeypatch.setattr(walking, "WALK_LIMIT", 20)
    whole, practise = walking.walking_weights(80), walking._practise
    monkeypatch.setattr(walking, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(
        walking, "_practise", lambda walker, number, most: practise(walker, number, most // (2 - number))
    )
    assert walking.walking_weights(80) == whole
    monkeypatch.setenv("TDJEPA_CACHE", str(tmp_path / "stopped"))
    with pytest.raises(ZeroDivisionError):
        walking.walking_weights(80)
    monkeypatch.setattr(
        walking, "_practise", lambda walker, number, most: number >= 2 and practise(walker, number, most)
    )
    assert walking.walking_weights(80) == whole


def glide(env, directions, steps, random):
    """The cells that an ant passes if it does as it is told. Like a real one, it strays around a centre."""
    cells = []
    for _ in range(steps):
        env.set_xy(env.get_xy() + 0.3 * next(directions))
        if np.abs(env.get_xy() - env.ij_to_xy(env.xy_to_ij(env.get_xy()))).max() < 0.3:
            env.set_xy(env.get_xy() + random.uniform(-1.2, 1.2, 2))
        cells.append(env.xy_to_ij(env.get_xy()))
    return cells


@pytest.mark.parametrize("seed", range(3))
def test_the_steering_tours_the_maze_or_stops_four_moves_away(seed):
    env, random = start_episode(tdj.domain("antmaze-medium"), 0, None)[0], np.random.default_rng(seed)
    start = random.choice(np.argwhere(env.maze_map == 0))
    env.set_xy(env.ij_to_xy(start))
    last = glide(env, mazes._stitching(env, start, random), 100, random)[-1]
    assert env.get_oracle_subgoal(env.ij_to_xy(last), env.ij_to_xy(start))[1][last] == 4
    goals, directions, cells = set(), mazes._touring(env, random), []
    for _ in range(30):
        cells += glide(env, directions, 50, random)
        goals.add(tuple(env.cur_goal_xy))
    assert len(goals) >= 4
    assert not any(env.maze_map[cell] for cell in cells)


def test_maze_data_has_the_published_lengths(cluster, tmp_path):
    for explorer, steps in {"stitch": 200, "explore": 500, "navigate": 1000}.items():
        info = tdj.data.collect("antmaze-medium", 1, tmp_path / explorer, explorer=explorer, walking_steps=50)
        assert (info["transitions"], info["source"]["details"]["walking_steps"]) == (steps, 50)
    rows = from_table(pq.read_table(tmp_path / "navigate"))
    assert np.array_equal(rows["observation"], rows["physics"].astype(np.float32))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["walker", "--explorer", "scripted"], ["does not work in walker", "noise, rnd"]),
        (["scene", "--explorer", "stitch"], ["noise, rnd, scripted"]),
        (["walker", "--preset", "paper"], ["--explorer rnd"]),
        (["walker", "--explorer", "rnd", "--preset", "smal"], ["Did you mean 'small'"]),
        (["walker", "--explorer", "rnd", "--preset", "fast"], ["fast", "small, paper"]),
        (["walker", "--walking-steps", 5], ["--walking-steps"]),
        (["walker", "--size", 32], ["Add --pixels"]),
    ],
)
def test_an_option_that_does_not_apply_is_refused(tdjepa, tmp_path, arguments, words):
    tdjepa("data", "collect", *arguments, "--episodes", 1, "--out", tmp_path / "data").assert_refused(*words)
