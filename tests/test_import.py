"""`data import` of ExoRL's and OGBench's files."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import ogbench
import pyarrow.parquet as pq
import pytest
from support import exorl_episode, tiny, write_exorl

import tdjepa_ray as tdj
from tdjepa_ray.datasets.rows import from_table
from tdjepa_ray.importing.formats import exorl
from tdjepa_ray.importing.formats import ogbench as ogbench_files

pytestmark = pytest.mark.usefixtures("cluster")


def rows_of(folder):
    return from_table(pq.read_table(folder))


def test_rows_are_aligned_and_termination_is_kept_apart(tmp_path):
    episodes = [exorl_episode(3, seed=0), exorl_episode(1, seed=1), exorl_episode(4, seed=2)]
    episodes[2]["discount"][-1] = 0
    tdj.data.import_(write_exorl(tmp_path / "buffer", episodes), tmp_path / "data")
    rows = rows_of(tmp_path / "data")
    assert rows["episode"].tolist() == [0, 0, 0, 0, 1, 1, 2, 2, 2, 2, 2]
    assert rows["step"].tolist() == [0, 1, 2, 3, 0, 1, 0, 1, 2, 3, 4]
    assert np.flatnonzero(rows["terminated"]).tolist() == [10]
    assert np.array_equal(rows["action"][6:10], episodes[2]["action"][1:])
    assert np.array_equal(rows["reward"][6:], episodes[2]["reward"][:, 0])
    assert np.array_equal(rows["observation"][6:], episodes[2]["observation"])


def test_the_same_episodes_have_the_same_hash_however_they_were_saved(tmp_path, monkeypatch):
    episodes = [exorl_episode(seed=seed) for seed in range(12)]
    clean = tdj.data.import_(write_exorl(tmp_path / "clean", episodes), tmp_path / "a")

    (folder := tmp_path / "other" / "buffer [1]").mkdir(parents=True)
    for k, episode in enumerate(episodes):  # unpadded numbers, float64, column-major order, no compression
        episode = episode | {"observation": np.asfortranarray(episode["observation"], np.float64)}
        np.savez(folder / f"20220501T120000_{k}_5.npz", **dict(reversed(episode.items())))
    (folder / "._20220501T120000_0_5.npz").write_bytes(b"left by macOS")
    archive = shutil.make_archive(tmp_path / "rnd", "zip", tmp_path / "other")
    with zipfile.ZipFile(archive, "a") as zipped:
        zipped.writestr("video/0.mp4", b"not needed")
    monkeypatch.setattr(exorl, "SHARD_BYTES", 9000)
    others = [tdj.data.import_(source, tmp_path / out) for source, out in ((folder, "b"), (archive, "c"))]
    assert [other["content_hash"] for other in others] == [clean["content_hash"]] * 2
    assert others[0]["files"] > clean["files"]


def with_nan(episode):
    episode["observation"][2, 7] = np.nan
    return episode


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (with_nan, ["episode_000001", "observation[7] is NaN", "step 2"]),
        (lambda e: e | {"observation": e["observation"][:, :20]}, ["episode_000001", "float32[20]", "float32[24]"]),
        (lambda e: e | {"action": e["action"][1:]}, ["action has 5 rows", "observation has 6"]),
        (lambda e: e | {"action": e["action"][:, 0]}, ["action has the shape [6]"]),
        (lambda e: e | {"action": 3 * e["action"]}, ["actions reach", "[-1, 1]"]),
        (lambda e: {k: v for k, v in e.items() if k != "observation"}, ["no array 'observation'"]),
        (lambda e: {k: v[:1] for k, v in e.items()}, ["no transition"]),
        (lambda e: e | {"discount": 0 * e["discount"]}, ["discount"]),
        (lambda e: e | {"reward": np.array([{}] * 6)}, ["reward is object"]),
    ],
)
def test_a_bad_episode_is_named_and_the_mended_input_imports(tdjepa, tmp_path, spoil, words):
    source = write_exorl(tmp_path / "buffer", [exorl_episode(), spoil(exorl_episode(seed=1))])
    tdjepa("data", "import", source, "--out", tmp_path / "data").assert_refused(*words)
    next(source.glob("episode_000001*")).unlink()
    assert tdj.data.import_(source, tmp_path / "data")["episodes"] == 1


def test_bad_sources_are_refused(tdjepa, tmp_path):
    def refused(source, *options):
        return tdjepa("data", "import", source, "--out", tmp_path / "data", *options)

    refused(tmp_path / "nowhere").assert_refused("does not exist")
    refused(write_exorl(tmp_path / "empty", [])).assert_refused("no .npz episodes")
    source = write_exorl(tmp_path / "buffer", [exorl_episode(), exorl_episode()])
    refused(source, "--domain", "cheetah").assert_refused("observation has 24 entries", "cheetah has 17")
    archive = Path(shutil.make_archive(tmp_path / "rnd", "zip", source))
    archive.write_bytes(archive.read_bytes()[:-200])
    refused(archive).assert_refused("rnd.zip is corrupt")
    (last := max(source.iterdir())).write_bytes(last.read_bytes()[:300])
    refused(source).assert_refused(last.name, "corrupt")
    assert not (tmp_path / "data").exists()


def test_data_of_no_known_domain_trains_and_acts_in_its_own_units(tdjepa, tmp_path):
    episodes = [exorl_episode(30, seed, sizes=(3, 2, 1)) for seed in range(3)]
    for episode in episodes:
        episode["action"] = episode["action"] * [10, 0] + [100, 7]
        episode["observation"][:, 2] = 5
    tdj.data.import_(write_exorl(tmp_path / "buffer", episodes), tmp_path / "data")
    assert tdj.train(tmp_path / "data", tmp_path / "run", steps=5, set=tiny()).evaluation is None
    actions = tdj.load(tmp_path / "run").policy(reward=lambda batch: batch["reward"])(episodes[0]["observation"])
    assert (np.abs(actions[:, 0] - 100) <= 10).all()
    assert (actions[:, 1] == 7).all()
    tdjepa("eval", tmp_path / "run").assert_refused("no known domain")


def ogbench_arrays(name, sizes):
    """The layout of OGBench's files, with states of the real simulator."""
    domain, random = tdj.domain(name), np.random.default_rng(0)
    simulator = domain.simulator([0])
    actions = random.uniform(-1, 1, (sum(sizes), domain.action_size)).astype(np.float32)
    observations, states = [], []
    for action in actions:
        observations.append(simulator.observation()[0])
        states.append(simulator.physics()[0])
        simulator.step(action[None])
    qpos, qvel, buttons = domain.split(np.array(states, np.float32))
    arrays = {"observations": np.array(observations), "actions": actions, "qpos": qpos, "qvel": qvel}
    arrays["terminals"] = np.isin(np.arange(sum(sizes)), np.cumsum(sizes) - 1)
    return arrays | ({"button_states": buttons.astype(np.int64)} if domain.button_count else {})


def test_ogbench_transitions_are_those_of_its_own_loader(tmp_path, monkeypatch):
    np.savez_compressed(file := tmp_path / "scene-play-v0.npz", **ogbench_arrays("scene", [6, 3, 9, 4]))
    monkeypatch.setattr(ogbench_files, "SHARD_BYTES", 5000)
    info = tdj.data.import_(file, tmp_path / "data")
    assert (info["domain"], info["episodes"], info["transitions"], info["files"]) == ("scene", 4, 18, 3)
    rows, theirs = rows_of(tmp_path / "data"), ogbench.load_dataset(file, add_info=True)
    left = np.flatnonzero(np.diff(rows["episode"]) == 0)
    assert np.array_equal(rows["observation"][left], theirs["observations"])
    assert np.array_equal(rows["observation"][left + 1], theirs["next_observations"])
    assert np.array_equal(rows["action"][left], theirs["actions"])
    assert np.array_equal(rows["physics"][left], np.hstack([theirs[key] for key in ("qpos", "qvel", "button_states")]))
    assert not rows["terminated"].any()


def test_visual_ogbench_files_keep_their_frames_and_domain(tmp_path, monkeypatch):
    arrays = ogbench_arrays("cube-single", [4, 3, 5])
    arrays["observations"] = np.random.default_rng(0).integers(0, 256, (12, 64, 64, 3), np.uint8)
    np.savez_compressed(file := tmp_path / "visual-cube-single-play-v0.npz", **arrays)
    monkeypatch.setattr(ogbench_files, "SHARD_BYTES", 40_000)
    info = tdj.data.import_(file, tmp_path / "data")
    assert (info["domain"], info["files"], info["drift"]["steps"]) == ("cube-single", 3, 9)
    rows = rows_of(tmp_path / "data")
    assert "observation" not in rows
    assert np.array_equal(rows["pixels"], arrays["observations"])


def test_the_maze_is_taken_from_the_name_or_asked_for(tdjepa, tmp_path):
    arrays = ogbench_arrays("antmaze-large", [3, 3])
    for name in ("antmaze-large-stitch-v0", "ant"):
        np.savez(tmp_path / f"{name}.npz", **arrays)
    assert tdj.data.import_(tmp_path / "antmaze-large-stitch-v0.npz", tmp_path / "a")["domain"] == "antmaze-large"
    tdjepa("data", "import", tmp_path / "ant.npz", "--out", tmp_path / "b").assert_refused("--domain")
    np.savez(
        tmp_path / "ant.npz", **arrays | {"terminals": np.array([0, 1, 1, 0, 1, 1.0])}
    )  # its loader's compact form
    tdjepa("data", "import", tmp_path / "ant.npz", "--out", tmp_path / "b").assert_refused("terminals")


def test_an_ogbench_file_trains_and_is_scored_by_success(tdjepa, tmp_path):
    arrays = ogbench_arrays("cube-single", [20, 20])
    arrays["qpos"][5, 14:17] = [0.425, -0.1, 0.02]  # the goals of tasks 1 and 2
    arrays["qpos"][6, 14:17] = [0.5, 0, 0.02]
    np.savez(tmp_path / "cube-single-play-v0.npz", **arrays)
    tdj.data.import_(tmp_path / "cube-single-play-v0.npz", tmp_path / "data")
    result = tdj.train(tmp_path / "data", tmp_path / "run", steps=5, tasks=["task1", "task2"], set=tiny())
    assert result.score_name == "success"
    assert result.evaluation["episodes"] == {"task1": [0.0], "task2": [0.0]}
    assert result.data_scores == {"task1": 1 / 38, "task2": 1 / 38}
    assert tdj.load(tmp_path / "run").settings.actor == "gaussian"  # its actions are random, whatever its name
    assert "0.0%" in tdjepa("eval", tmp_path / "run", "--task", "task1", "--task", "task2").out
    tdjepa("eval", tmp_path / "run", "--task", "task4").assert_refused("task4 is zero on all 38")
