"""The dataset format, `data collect` and `data info`."""

import json
import shutil
from importlib import metadata

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tdjepa_ray as tdj
from tdjepa_ray.collection.noise import CORRELATIONS, explore, noise_actions
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.manifest import Statistics, sum_digests
from tdjepa_ray.datasets.rows import digest, from_table, join_episodes
from tdjepa_ray.datasets.writer import DatasetWriter
from tdjepa_ray.runtime.cluster import placement


def test_other_tools_read_a_dataset(cheetah_data):
    table = pq.read_table(cheetah_data)
    assert table.column_names == ["episode", "step", "observation", "action", "terminated", "physics"]
    assert table.num_rows == len(pd.read_parquet(cheetah_data)) == 6 * 1001
    query = f"select count(*), max(episode), max(step), max(len(observation)) from '{cheetah_data}/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(6006, 5, 1000, 17)]


def test_each_action_leads_from_its_row_to_the_next(cheetah_data):
    rows = from_table(pq.read_table(cheetah_data))
    picked = np.flatnonzero(rows["step"] < 1000)[::97]
    simulator = tdj.domain("cheetah").simulator(range(len(picked)))
    simulator.restore(rows["physics"][picked])
    simulator.step(rows["action"][picked])
    assert simulator.observation() == pytest.approx(rows["observation"][picked + 1], abs=1e-4)


def test_info_reports_the_data(tdjepa, cheetah_data):
    info = json.loads(tdjepa("data", "info", cheetah_data, "--json").out)
    observation = from_table(pq.read_table(cheetah_data))["observation"]
    assert (info["episodes"], info["transitions"], info["domain"]) == (6, 6000, "cheetah")
    assert info["statistics"]["observation"]["deviation"] == pytest.approx(observation.std(0), rel=1e-4)
    assert info["versions"]["mujoco"] == metadata.version("mujoco")
    shown = tdjepa("data", "info", cheetah_data).out
    assert "self-collected" in shown
    assert info["content_hash"] in shown


def test_noise_has_the_stated_scale_and_correlations():
    actions = noise_actions(range(60), 2000, 3)
    assert np.mean(np.abs(actions) == 1) == pytest.approx(0.211, abs=0.01)  # Pr(|0.8·ξ| > 1)
    found = (actions[1:] * actions[:-1]).mean((0, 2)) / np.square(actions).mean((0, 2))
    assert np.abs(found[:, None] - CORRELATIONS).min(1).max() < 0.06
    assert set(np.abs(found[:, None] - CORRELATIONS).argmin(1)) == set(range(5))


def test_an_episode_depends_on_its_seed_and_number_only():
    domain = tdj.domain("pointmass")
    alone, in_batch = explore(domain, 3, range(2, 3))[0], explore(domain, 3, range(4))[2]
    assert all(np.array_equal(alone[name], in_batch[name]) for name in alone)
    assert not np.array_equal(alone["action"], explore(domain, 4, range(2, 3))[0]["action"])


@given(st.lists(st.integers(2, 2500), min_size=2, max_size=4), st.data())
def test_hash_and_statistics_depend_on_values_but_not_on_sharding(sizes, data):
    random = np.random.default_rng(0)
    episodes = [{"observation": random.normal(100, 1, (n, 2)), "action": random.random((n, 1))} for n in sizes]
    cut = data.draw(st.integers(1, len(sizes) - 1))
    whole, parts = join_episodes(episodes, 0), [join_episodes(episodes[:cut], 0), join_episodes(episodes[cut:], cut)]
    assert sum_digests(map(digest, parts)) == digest(whole)
    merged = Statistics.merged([Statistics.of(part["observation"]) for part in parts])
    assert merged.deviation == pytest.approx(whole["observation"].std(0, dtype=np.float64))
    assert digest(join_episodes(episodes[::-1], 0)) != digest(whole)
    whole["observation"][data.draw(st.integers(0, sum(sizes) - 1)), 1] += 1e-4
    assert digest(whole) != sum_digests(map(digest, parts))


def test_an_interrupted_collection_continues_and_a_finished_one_is_left_alone(cluster, tdjepa, tmp_path, monkeypatch):
    command = ("data", "collect", "pointmass", "--episodes", 120, "--out", tmp_path / "data")
    add = DatasetWriter.add

    def add_one(writer, index, content):
        add(writer, index, content)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(DatasetWriter, "add", add_one)
        assert tdjepa(*command).status == 130
    [kept] = (tmp_path / "data").glob("*.parquet")
    written = kept.stat().st_mtime_ns
    tdjepa("data", "info", tmp_path / "data").assert_refused("unfinished")
    tdjepa(*command, "--seed", 1).assert_refused("seed=0, not 1")
    with monkeypatch.context() as patch, placement.reserve([{"CPU": placement.cluster_cpus()}]):
        patch.setattr(placement, "PATIENCE_SECONDS", 0.5)
        tdjepa(*command).assert_refused("did not free")

    assert tdjepa(*command).status == tdjepa(*command).status == 0
    assert kept.stat().st_mtime_ns == written
    whole = join_episodes(explore(tdj.domain("pointmass"), 0, range(120)), 0)
    assert Dataset.open(tmp_path / "data").manifest.content_hash == digest(whole)
    tdjepa(*command, "--episodes", 130).assert_refused("episodes=120, not 130")
    assert len(list((tmp_path / "data").glob("*.parquet"))) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["cheeta", "--episodes", 1], ["Did you mean 'cheetah'"]),
        (["cheetah", "--episodes", 0], ["--episodes 0"]),
        (["cheetah", "--episodes", 10**9], ["1,000,000"]),
        (["cheetah", "--episodes", 1, "--seed", -1], ["--seed -1"]),
        (["cheetah", "--episodes", 1, "--explorer", "nois"], ["Did you mean 'noise'"]),
    ],
)
def test_a_bad_collection_is_refused_and_leaves_nothing(tdjepa, tmp_path, arguments, words):
    tdjepa("data", "collect", *arguments, "--out", tmp_path / "data").assert_refused(*words)
    assert not (tmp_path / "data").exists()


def test_a_folder_with_other_files_is_never_written_to(tdjepa, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    tdjepa("data", "collect", "cheetah", "--episodes", 1, "--out", tmp_path).assert_refused("thesis.tex")
    tdjepa("data", "collect", "cheetah", "--episodes", 1, "--out", tmp_path / "thesis.tex").assert_refused("is a file")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_damaged_or_newer_manifest_is_refused(tdjepa, cheetah_data, tmp_path):
    copy = shutil.copytree(cheetah_data, tmp_path / "data")
    text = (copy / "_manifest.json").read_text()
    for changed, word in [
        (text[:100], "Invalid JSON"),
        (text.replace('"version": 1', '"version": 2'), "Upgrade"),
        (text.replace('"transitions": 6000', '"transitions": 7000'), "disagree"),
    ]:
        (copy / "_manifest.json").write_text(changed)
        tdjepa("data", "info", copy).assert_refused("_manifest.json", word)
    (copy / "_manifest.json").write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert tdjepa("data", "info", copy).status == 0
    (copy / "part-000000.parquet").unlink()
    tdjepa("data", "info", copy).assert_refused("part-000000.parquet is missing")
