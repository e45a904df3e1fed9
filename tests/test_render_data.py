"""`data render`, and states that are made only to be rendered."""

import json
import os
import shutil
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import need_rendering

import tdjepa_ray as tdj
from tdjepa_ray.api.data import rendering
from tdjepa_ray.api.data.rendering import rendered
from tdjepa_ray.collection import frames
from tdjepa_ray.datasets.dataset import Dataset
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import SEGMENT, TEXT, from_table, join_episodes, numbering
from tdjepa_ray.datasets.writer import DatasetWriter, Recipe, WriteJob, encode
from tdjepa_ray.errors import UserError
from tdjepa_ray.runtime.cluster import placement
from tdjepa_ray.storage import Location


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    """Of up to 10 frames of 16 × 16."""
    need_rendering()
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(frames, "SHARD_BYTES", 10 * 16 * 16 * 3)


def write_states(folder, sizes=(4, 5, 6, 3), cuts=(4,), domain="pointmass", drop=None):
    """A dataset whose files are cut at the rows `cuts`, which the files of frames are not."""
    random = np.random.default_rng(0)
    episodes = [
        {"physics": random.uniform(-0.25, 0.25, (n, 4)), "action": random.uniform(-1, 1, (n, 2))} for n in sizes
    ]
    rows = join_episodes([each | {"observation": each["physics"]} for each in episodes], 0)
    rows["note"] = np.arange(sum(sizes)).astype(TEXT)
    rows.pop(drop, None)
    origin = Origin(kind="collected", self_collected=True, domain=domain, details={"seed": 0})
    recipe = Recipe(origin, len(sizes), [WriteJob(range(len(cuts) + 1), list)], ([-1, -1], [1, 1]))
    with DatasetWriter.open(Location.of(folder), recipe) as writer:
        for index, part in enumerate(np.split(np.arange(sum(sizes)), cuts)):
            writer.add(index, encode({name: values[part] for name, values in rows.items()}))
        writer.finish()
    return rows


def assert_rendered(folder, states):
    rows = from_table(pq.read_table(folder))
    with closing(tdj.domain("pointmass").camera(16, for_learning=True)) as camera:
        np.testing.assert_equal(rows, states | {"pixels": np.array([*map(camera.frame, states["physics"])])})
    assert len(pd.read_parquet(folder)) == len(states["step"])
    dataset = Dataset.open(folder)
    assert sum(len(dataset.read(k)["step"]) for k in range(len(dataset.manifest.shards))) == len(states["step"])


def interrupted(*_):
    raise KeyboardInterrupt


def interrupt_after_one_shard(patch):
    add = DatasetWriter.add

    def add_one(writer, index, content):
        add(writer, index, content)
        if "size" in writer.recipe.origin.details:
            interrupted()

    patch.setattr(DatasetWriter, "add", add_one)


def test_rendering_continues_and_loses_nothing_to_an_error(cluster, tdjepa, tmp_path, monkeypatch):
    states, out = write_states(tmp_path / "states"), tmp_path / "frames"
    command = ("data", "render", tmp_path / "states", "--out", out, "--size", 16)
    with monkeypatch.context() as patch:
        interrupt_after_one_shard(patch)
        assert tdjepa(*command).status == 130
    [kept] = out.glob("*.parquet")
    written = kept.stat().st_mtime_ns
    tdjepa(*command, "--size", 32).assert_refused("size=16, not 32")
    tdjepa(*command, "--episodes", 2).assert_refused("episodes=4, not 2")
    (tmp_path / "states/part-000001.parquet").write_bytes(b"damaged")
    tdjepa(*command).assert_refused("part-000001.parquet is corrupt")

    shutil.rmtree(tmp_path / "states")
    write_states(tmp_path / "states", cuts=(9, 15))  # the same values in other files
    finished = tdjepa(*command)
    assert "4/4 episodes" in finished.err and "pixels uint8[16, 16, 3]" in finished.out
    assert "core_worker" not in finished.err
    assert kept.stat().st_mtime_ns == written
    assert_rendered(out, states)
    info, source = json.loads(tdjepa("data", "info", out, "--json").out), tdj.data.info(tmp_path / "states")
    details = {"seed": 0, "episodes": 4, "size": 16, "source_hash": source["content_hash"]}
    assert info["source"] == source["source"] | {"kind": "rendered collected", "details": details}
    assert (info["files"], info["action_low"]) == (2, [-1, -1])
    tdjepa("data", "collect", "pointmass", "--episodes", 4, "--out", out).assert_refused("kind=rendered")


def test_states_are_made_rendered_and_removed_whatever_interrupts(cluster, tmp_path, monkeypatch):
    out, states = tmp_path / "frames", write_states(tmp_path / "states")
    run = partial(rendered, out=out, size=16, request={"name": "maze", "seeds": (0, 1)})

    def refused(_):
        raise UserError("No such name.")

    with pytest.raises(UserError, match="No such name"):
        run(refused, request={"name": "maez"})
    assert not out.exists()
    for stage in ("states", "frames", "removal"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after_one_shard(patch) if stage == "frames" else patch.setattr(rendering, "_remove", interrupted)
            run(interrupted if stage == "states" else write_states)
        with pytest.raises(UserError, match="name=maze, not other"):
            run(pytest.fail, request={"name": "other"})
    assert (out / "_states").exists()
    assert_rendered(out, states)

    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert run(pytest.fail)["source"]["self_collected"]
    assert {path.name for path in out.glob("[!.]*")} == {"_manifest.json", "part-000000.parquet", "part-000001.parquet"}
    with pytest.raises(UserError, match="size=16, not 64"):
        run(pytest.fail, size=64)
    with pytest.raises(UserError, match="size=None, not 16"):
        run(pytest.fail, out=tmp_path / "states")
    with pytest.raises(UserError, match="not a dataset and already holds frames"):
        run(pytest.fail, out=tmp_path)
    with pytest.raises(UserError, match="turned off"):
        run(pytest.fail, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_the_first_episodes_are_rendered_while_other_work_holds_all_cpus_but_one(cluster, tmp_path):
    states = write_states(tmp_path / "states")
    with placement.reserve([{"CPU": placement.cluster_cpus() - 1}]):
        assert tdj.data.render(tmp_path / "states", tmp_path / "frames", size=16, episodes=3)["episodes"] == 3
    assert_rendered(tmp_path / "frames", {name: values[:15] for name, values in states.items()})


@pytest.mark.slow
def test_rendering_goes_on_after_an_actor_dies(cluster, tmp_path, monkeypatch, caplog):
    states, grave = write_states(tmp_path / "states"), tmp_path / "died"

    def mortal(paint, start, stop):
        if start and not grave.exists():
            grave.touch()
            os._exit(1)
        return paint(start, stop)

    monkeypatch.setattr(frames, "partial", partial(partial, mortal))
    tdj.data.render(tmp_path / "states", tmp_path / "frames", size=16)
    assert caplog.text.count("A rendering actor died") == 1
    assert_rendered(tmp_path / "frames", states)


def test_a_long_episode_is_rendered_in_pieces(tmp_path, monkeypatch):
    """Where the source's files begin inside it too. A stand-in camera shows the state, for speed."""
    states = write_states(tmp_path / "states", sizes=(3, 2 * SEGMENT + 1, 2), cuts=(3 + SEGMENT,))
    camera = type("Camera", (), {"frame": lambda _, state: np.full((16, 16, 3), 100 + 400 * state[0], np.uint8)})
    monkeypatch.setattr(frames._Painter, "_camera", camera())
    recipe = frames.frames_recipe(Dataset.open(tmp_path / "states"), 16)
    with DatasetWriter.open(Location.of(tmp_path / "frames"), recipe) as writer:
        for job in recipe.jobs:
            writer.add(*next(job.encoded(set())))
        manifest = writer.finish().manifest
    assert [shard.rows for shard in manifest.shards] == [3, SEGMENT, SEGMENT, 3]
    assert manifest.episode_lengths == [(2, 1), (2 * SEGMENT, 1), (1, 1)]
    assert manifest.statistics["action"].count == manifest.transitions
    rows = from_table(pq.read_table(tmp_path / "frames"))
    np.testing.assert_equal(rows.pop("pixels")[:, 0, 0, 0], (100 + 400 * states["physics"][:, 0]).astype(np.uint8))
    np.testing.assert_equal(rows, states)


@given(st.lists(st.integers(2, 3000), min_size=1, max_size=8), st.integers(1, SEGMENT))
def test_shards_are_small_and_begin_where_the_format_allows(sizes, most_rows):
    borders = frames.shard_borders(np.array(sizes), most_rows)
    assert (borders[0], borders[-1]) == (0, sum(sizes))
    assert np.diff(borders).min() > 0 and np.diff(borders).max() <= SEGMENT
    assert not (numbering(np.array(sizes), 0)["step"][borders[:-1]] % SEGMENT).any()


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ({}, ["--size", 0], ["--size 0", "8 to 512"]),
        ({}, ["--episodes", 0], ["--episodes 0"]),
        ({}, ["--episodes", 5], ["--episodes 5 is more than the 4"]),
        ({"drop": "physics"}, [], ["no physics column"]),
        ({"domain": None}, [], ["no built-in domain", "--domain"]),
        ({}, [], ["MUJOCO_GL=disable", "libosmesa6"]),
    ],
)
def test_a_bad_rendering_is_refused_and_leaves_nothing(tdjepa, tmp_path, monkeypatch, source, options, words):
    write_states(tmp_path / "states", **source)
    monkeypatch.setenv("MUJOCO_GL", "disable")
    tdjepa("data", "render", tmp_path / "states", "--out", tmp_path / "frames", *options).assert_refused(*words)
    assert not (tmp_path / "frames").exists()
