"""`data import` of the user's own tables and arrays."""

import io
import json
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imported import assert_same, converted, refused, source, transitions
from PIL import Image

import tdjepa_ray as tdj
from tdjepa_ray.datasets.rows import digest, from_table, join_episodes, joined
from tdjepa_ray.errors import UserError
from tdjepa_ray.importing import converting
from tdjepa_ray.importing.formats import arrays, delimited, tables
from tdjepa_ray.importing.repairs import ordering


def episodes(lengths=(3, 1, 4), terminal=(False, True, True), width=11):
    """With one observation more than actions. A terminal one repeats the last, so that every layout can hold them."""
    random, made = np.random.default_rng(0), []
    for length, ends in zip(lengths, terminal, strict=True):
        observations = random.normal(size=(length + 1, width)).astype(np.float32)
        observations[-1] = observations[-1 - ends]
        last = np.arange(length) == length - 1
        made.append(
            {
                "obs": observations,
                "action": random.uniform(50, 90, (length, 2)).astype(np.float32),
                "reward": random.normal(size=length).astype(np.float32),
                "terminated": last & ends,
                "truncated": last & (not ends),
            }
        )
    return made


def expected(made):
    return join_episodes(
        [
            {
                "observation": each["obs"],
                "action": np.pad(each["action"], ((0, 1), (0, 0))),
                "reward": np.pad(each["reward"], (1, 0)),
                "terminated": np.pad(each["terminated"], (1, 0)),
            }
            for each in made
        ],
        0,
    )


def log(made, layout="transitions"):
    """`steps` has no next observations, and `closed` ends each episode with a row that has no action."""
    parts = []
    for number, each in enumerate(made):
        part = {name: values for name, values in each.items() if name != "obs"} | {"obs": each["obs"][:-1]}
        if layout == "transitions":
            part["next_obs"] = each["obs"][1:]
        elif layout == "closed" or each["truncated"][-1]:
            fill = np.nan if layout == "closed" else 7
            part = {name: np.insert(v, len(v), 0 if v.dtype == bool else fill, axis=0) for name, v in part.items()}
            part["obs"] = each["obs"]
            if layout == "steps":
                part["truncated"] = np.roll(part["truncated"], 1)
        parts.append(part | {"episode": np.full(len(part["obs"]), number), "step": np.arange(len(part["obs"]))})
    return joined(parts)


def listed(columns):
    return pd.DataFrame({name: values.tolist() for name, values in columns.items()})


def numbered(columns):
    flat = {}
    for name, values in columns.items():
        flat |= {f"{name}_{k}": entry for k, entry in enumerate(values.T)} if values.ndim > 1 else {name: values}
    return pd.DataFrame(dict(sorted(flat.items())))  # obs_10 before obs_2


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def write_hdf5(file, columns):
    with h5py.File(file, "w") as root:
        root.update(columns)


WRITERS = {
    "lists.parquet": lambda file, columns: listed(columns).to_parquet(file),
    "numbered.parquet": lambda file, columns: numbered(columns).rename(columns=str.upper).to_parquet(file),
    "lists.csv": lambda file, columns: listed(columns).to_csv(file),
    "numbered.tsv": lambda file, columns: numbered(columns).to_csv(file, sep="\t", index=False),
    "german.csv": lambda file, columns: numbered(columns).to_csv(file, sep=";", decimal=",", encoding="utf-8-sig"),
    "log.npz": lambda file, columns: np.savez_compressed(file, **columns),
    "log.hdf5": write_hdf5,
}


@pytest.mark.parametrize("layout", ["transitions", "steps", "closed"])
@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_rows(tmp_path, name, layout):
    WRITERS[name](tmp_path / name, log(episodes(), layout))
    assert_same(converted(tmp_path / name), expected(episodes()))


def test_a_small_log_worked_out_by_hand():
    table = {"obs": [1, 2, 3, 4, 5], "action": [10, 20, 30, 40, 50], "reward": [0.5, 1.5, 2.5, 3.5, 4.5]}
    table |= {"terminal": [0, 1, 0, 0, 0], "timeout": [0, 0, 0, 0, 1], "shift": list("abcde")}
    rows = converted(table)
    assert rows["episode"].tolist() == [0, 0, 0, 1, 1, 1]
    assert rows["observation"][:, 0].tolist() == [1, 2, 2, 3, 4, 5]
    assert rows["action"][:, 0].tolist() == [10, 20, 0, 30, 40, 0]
    assert rows["reward"].tolist() == [0, 0.5, 1.5, 0, 2.5, 3.5]
    assert rows["terminated"].tolist() == [0, 0, 1, 0, 0, 0]
    assert rows["shift"].tolist() == list("abbcde")
    rows = converted(table, on_arrival=True)
    assert rows["observation"][:, 0].tolist() == [1, 2, 3, 4, 5]
    assert (rows["reward"].tolist(), rows["terminated"].tolist()) == (table["reward"], table["terminal"])


def test_doubtful_readings_are_warned_of(caplog):
    source(log(episodes(), "steps"))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert source({"obs": [1, 2, 3], "action": [4, 5, 6], "episode": [0, 0, 1]}).episodes == 1
    assert "left out (no neighbour in its episode): 1" in caplog.text
    source(expected(episodes()))
    assert "--on-arrival" in caplog.text
    source({"obs": [1, 2], "action": [3, 4], "terminated": [0, 1]})
    assert "No column marks resets" in caplog.text


@given(
    st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=5),
    st.sampled_from(["transitions", "steps", "closed"]),
    st.sampled_from([(), ("episode",), ("step",), ("episode", "step"), ("truncated",), ("truncated", "episode")]),
    st.integers(1, 300),
    st.randoms(use_true_random=False),
)
def test_neither_order_nor_pieces_nor_markers_matter(shapes, layout, dropped, piece, random):
    made = episodes(*zip(*shapes, strict=True), width=2)
    columns = log(made, layout)
    if "truncated" in dropped and "episode" in dropped and layout == "transitions":
        dropped = ("episode",)  # nothing would end an episode of one step
    columns["step"] += random.randint(0, 1)
    columns["episode"] = np.array([f"run-{5 * number}" for number in columns["episode"]])
    if not {"episode", "step"} & set(dropped):
        order = random.sample(range(len(columns["step"])), len(columns["step"]))
        columns = ordering.taken(columns, np.array(order))
    with pytest.MonkeyPatch.context() as patch:
        for module in (arrays, ordering):
            patch.setattr(module, "PIECE_BYTES", piece)
        patch.setattr(converting, "SHARD_BYTES", piece)
        assert_same(converted(without(columns, *dropped)), expected(made))


def test_data_in_memory_imports_without_ray(tmp_path):
    columns = log(made := episodes())
    forms = [made, columns, listed(columns), pa.table(numbered(columns).set_index(["episode", "step"]))]
    infos = [tdj.data.import_(form, tmp_path / str(k)) for k, form in enumerate(forms)]
    assert {info["content_hash"] for info in infos} == {digest(expected(made))}
    assert infos[0]["source"]["original_names"]["observation"] == "obs"
    assert (infos[0]["domain"], infos[0]["drift"]) == (None, None)
    assert_same(converted(tmp_path / "0"), expected(made))  # a dataset's own rows are already aligned
    refused(3, "a int")
    refused([], "no episodes")


def test_one_long_episode_spans_shards_and_files(tmp_path, monkeypatch):
    columns = without(log(made := episodes([3072], [False], 2)), "episode", "truncated")
    monkeypatch.setattr(converting, "SHARD_BYTES", 1000)
    info = tdj.data.import_(columns, tmp_path / "data")
    assert (info["files"], info["episodes"], info["content_hash"]) == (4, 1, digest(expected(made)))
    (tmp_path / "log").mkdir()
    for name, rows in (("9.csv", slice(1500)), ("10.csv", slice(1500, None))):
        numbered(columns)[rows].to_csv(tmp_path / "log" / name)
    monkeypatch.setattr(delimited, "_BLOCK", 2**14)
    assert_same(converted(tmp_path / "log"), expected(made))
    assert source(tmp_path / "log", ignore="next_obs").episodes == 1
    assert source(tmp_path / "log", ignore="next_obs,step").episodes == 2


def test_partitioned_parquet_gets_its_episodes_from_the_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", 500)
    listed(log(episodes())).to_parquet(tmp_path / "log", partition_cols=["episode"])
    assert_same(converted(tmp_path / "log"), expected(episodes()))


PLANT = """Plant 7; export of March

Time,Batch,Line,Temperature,Pressure,Valve,Operator,Alarm,Serial,Flow,state,Unused
2024-03-01T10:00:00+01:00,B1,2,20.5,1.5,30,"Ng, A",true,9007199254740993,1,idle,
2024-03-01T10:00:01+01:00,B1,2,21.5,1.25,35,Émile,false,2,,busy,

2024-03-01T10:00:02+01:00,B1,3,22.5,1,40,,false,3,2.5,busy,
,,,,,,,,,,,
2024-03-01T10:00:03+01:00,B1,3,23.5,0.75,45,7,TRUE,4,3,idle,
"""


def test_an_engineers_log_keeps_its_further_columns(tdjepa, cluster, tmp_path):
    (file := tmp_path / "plant.csv").write_bytes(PLANT.replace("\n", "\r\n").encode("utf-8-sig"))
    command = "data", "import", file, "--out", tmp_path / "data"
    tdjepa(*command).assert_refused("--column action=", "Temperature, Pressure")
    tdjepa(*command, "--column", "action=valv").assert_refused("action=valv", "Valve")
    tdjepa(*command, "--column", "acton=valve").assert_refused("Did you mean 'action'")
    tdjepa(*command, "--column", "action=valve").assert_refused("line 4", "state holds 'idle'")
    assert not (tmp_path / "data").exists()
    roles = "action=valve", "observation=temperature", "observation=pressure", "episode=batch,line"
    finished = tdjepa(*command, "--valid", "valve=0:", *(word for role in roles for word in ("--column", role)))
    assert (finished.status, "4 read, 4 kept" in finished.out) == (0, True)
    rows = from_table(pq.read_table(tmp_path / "data"))
    assert rows["observation"].tolist() == [[20.5, 1.5], [21.5, 1.25], [22.5, 1], [23.5, 0.75]]
    assert rows["episode"].tolist() == [0, 0, 1, 1]
    assert rows["Operator"].tolist() == ["Ng, A", "Émile", "", "7"]
    assert (rows["Alarm"].dtype, rows["Alarm"].tolist()) == (bool, [True, False, False, True])
    assert rows["Serial"][0] == 2**53 + 1
    assert rows["Time"][3] == np.datetime64("2024-03-01T09:00:03")
    np.testing.assert_array_equal(rows["Flow"], [1, np.nan, 2.5, 3])
    manifest = json.loads((tmp_path / "data" / "_manifest.json").read_text())
    assert manifest["source"]["original_names"]["observation"] == "Temperature, Pressure"
    assert (manifest["action_low"], manifest["action_high"]) == ([30], [40])

    table = pd.read_csv(file, skiprows=2, parse_dates=["Time"], dtype={"Serial": "Int64"}).dropna(how="all")
    columns = {"action": "valve", "observation": "temperature,pressure", "episode": ["Batch", "Line"]}
    assert digest(converted(table, **columns)) == manifest["content_hash"]


def test_a_lone_done_is_asked_about():
    columns = log(made := episodes())
    columns["done"] = columns["terminated"] | columns["truncated"]
    for other in ("terminated", "truncated"):
        assert_same(converted(without(columns, other, "episode", "step")), expected(made))
    lone = without(columns, "terminated", "truncated")
    refused(lone, "--column terminated=done", "--column truncated=done")
    assert converted(lone, terminated="done")["terminated"].sum() == 3
    assert converted(lone, truncated="done")["terminated"].sum() == 0


def test_d4rl_is_told_from_ogbench_and_exorl(tmp_path, caplog):
    columns = log(made := episodes(), "steps")
    names = {"obs": "observations", "action": "actions", "reward": "rewards", "terminated": "terminals"}
    d4rl = {new: columns[old] for old, new in (names | {"truncated": "timeouts"}).items()}
    write_hdf5(tmp_path / "a.h5", d4rl | {"metadata/algorithm": "SAC", "weights": np.ones((3, 3))})
    assert_same(converted(tmp_path / "a.h5"), expected(made))
    assert "left out: weights" in caplog.text
    np.savez(file := tmp_path / "a.npz", **without(d4rl, "timeouts"))
    assert converted(file)["terminated"].sum() == 2
    np.savez(file, **without(d4rl, "timeouts", "rewards"))
    refused(file, "terminals could mark terminal states or time limits")
    np.savez(file, observation=columns["obs"], action=columns["action"])
    assert converted(file)["action"][0].tolist() == columns["action"][0].tolist()
    np.savez(file, observation=columns["obs"], action=0 * columns["action"])
    refused(file, "ExoRL", "--column action=action")


def change(row, name, value):
    def changed(table):
        table[name] = table[name].astype(object)
        table.loc[row, name] = value
        return table

    return changed


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (change(5, "obs_3", "1,5"), ["line 7", "'1,5'", "decimal point"]),
        (change(5, "terminated", 2), ["line 7", "true or false"]),
        (change(5, "terminated", True), ["line 7", "terminated ends the episode", "line 8"]),
        (lambda t: t.drop(columns="obs_4"), ["missing between obs_3 and obs_5"]),
        (lambda t: t.drop(columns="next_obs_10"), ["next observation has the shape [10]"]),
        (lambda t: t.assign(observation=1), ["observation or obs_0", "--column observation="]),
        (lambda t: t.rename(columns={"obs_4": "obs_3"}), ["two columns named obs_3"]),
        (lambda t: t[:0], ["no transition"]),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, spoil, words):
    spoil(numbered(log(episodes()))).to_csv(tmp_path / "log.csv", index=False)
    refused(tmp_path / "log.csv", *words)


@pytest.mark.parametrize(
    ("spoil", "lost"),
    [
        (change(5, "obs_10", np.nan), [5]),
        (change(5, "obs_3", 1e39), [5]),
        (change(5, "next_obs_4", np.nan), [5]),
        (change(5, "action_1", np.nan), [5]),
        (change(5, "reward", np.nan), [5]),
        (change(5, "episode", np.nan), [5]),
        (lambda t: t.drop(5), [5]),
        (lambda t: t.drop(5)[::-1], [5]),
        (lambda t: pd.concat([t, t[5:6]]), []),
    ],
)
def test_a_bad_row_with_a_next_state_costs_one_transition(tmp_path, spoil, lost):
    spoil(numbered(log(episodes()))).to_csv(tmp_path / "log.csv", index=False)
    kept = [each for row, each in enumerate(transitions(expected(episodes()))) if row not in lost]
    assert transitions(converted(tmp_path / "log.csv")) == kept


def test_what_could_be_misread_is_refused(tmp_path, monkeypatch):
    ragged = listed(log(episodes()))
    ragged.at[0, "obs"] = [1.0, 2.0]
    refused(ragged, "row 0", "obs has 2 entries", "have 11")
    refused({"obs": [[1, 2], [3], [4, 5]], "action": [1, 2, 3]}, "row 1", "obs has 1 entries")
    refused({"obs": [1, 2, 3], "action": [1, 2, 3], "reward": [1, 2]}, "reward has 2 rows", "obs has 3")
    refused({"obs": [1, np.nan, 3], "action": [1, 2, 3]}, "row 1", "obs is empty")
    refused({"obs": [1, 2, 3], "action": [1, 2, np.nan], "reward": [0, 1, 2]}, "--on-arrival")
    refused({"obs": [1, 2, 3], "action": [1, 2, 3], "episode": [0, 1, 0]}, "row 2", "--column step=")
    refused({"obs": [1, 2, 3], "action": [1, 2, 3], "step": [0, 0, 1]}, "row 1", "same step")
    refused({"obs": np.ones((3, 3, 8, 8), np.uint8), "action": [1, 2, 3]}, "uint8[3, 8, 8]", "[height, width, 3]")
    refused(log(episodes()), "Drop --on-arrival", on_arrival=True)
    uneven = [{"obs": [1, 2], "action": [1], "infos": {key: [1, 2]}} for key in "ab"]
    refused(uneven, "episode 1 lacks the column infos/a", "--column ignore=")
    assert source(uneven, ignore="infos").episodes == 2
    for text, words in {
        "obs;action\n1,234;1\n2,345;2\n": ["line 2", "'1,234'"],
        "obs,action\n1,2\n1,5,2\n": ["line 3 has 3 cells"],
        "obs,action\n[1 2],2\n[1 2,2\n": ["line 3", "[1, 2]"],
        "obs,action\n(1),2\n(2),2\n": ["line 2", "'(1)'"],
        "obs,action\n  \n1,2\n\n \n2,2\n3x,2\n \n": ["line 7", "'3x'"],
        "": ["no column"],
    }.items():
        (file := tmp_path / "log.csv").write_text(text)
        refused(file, *words)
    monkeypatch.setattr(ordering, "SORT_LIMIT", 100)
    refused(listed(log(episodes()))[::-1], "out of order", "Sort them")


def test_bad_files_are_refused(tmp_path):
    for name in ("lists.parquet", "log.npz", "log.hdf5"):
        WRITERS[name](file := tmp_path / name, log(episodes()))
        file.write_bytes(file.read_bytes()[:-300])
        refused(file, name, "corrupt")
    np.savez(file := tmp_path / "log.npz", obs=np.array([{}, {}]), action=np.ones(2))
    refused(file, "obs is object", "pickled")
    np.savez(file, action=np.ones(2))
    with zipfile.ZipFile(file, "a") as archive, archive.open("obs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 9)})
    refused(file, "more than the file holds")
    with zipfile.ZipFile(file := tmp_path / "rnd.zip", "w") as archive:
        archive.writestr("../episode_0_5.npz", b"")
    refused(file, "outside its folder")
    with h5py.File(file := tmp_path / "log.hdf5", "w") as root:
        for name in ("obs", "action"):
            root.create_dataset(name, (10**12, 9), "f4", chunks=True)
    refused(file, "1000000000000", "limits")
    np.savez(tmp_path / "log.npz", **log(episodes()))
    refused(tmp_path, "one format")
    with pytest.raises(UserError, match="would be read as input"):
        tdj.data.import_(tmp_path, tmp_path / "data", columns={"action": "a"})


def test_a_log_that_changes_is_noticed(tmp_path):
    (file := tmp_path / "log.csv").write_text("obs,action\n1,2\n3,4\n")
    (job,) = source(file).jobs
    file.write_text("obs,action\n1,2\n3,4\n5,6\n")
    with pytest.raises(UserError, match="changed while"):
        list(job.produce())


def test_frames_are_the_same_in_every_form(tmp_path):
    def png(frame):
        Image.fromarray(frame).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    frames = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), np.uint8)
    rest = {"action": np.arange(5.0)}
    np.savez(tmp_path / "a.npz", observations=frames, **rest)
    write_hdf5(tmp_path / "a.h5", {"pixels": frames} | rest)
    cells = [frames.tolist(), list(map(png, frames)), pa.FixedShapeTensorArray.from_numpy_ndarray(frames)]
    cells.append([{"bytes": png(frame), "path": "a.png"} for frame in frames])
    for k, column in enumerate(cells):
        pq.write_table(pa.table({"image": column} | rest), tmp_path / f"{k}.parquet")
    files = sorted(tmp_path.iterdir())
    info = tdj.data.import_([{"obs": frames[:-1], "next_obs": frames[1:], "action": np.arange(4)}], tmp_path / "data")
    for form in (*files, tmp_path / "data"):
        rows = converted(form)
        assert "observation" not in rows
        np.testing.assert_array_equal(rows["pixels"], frames, strict=True)
        assert digest(rows) == info["content_hash"]
    rows = converted({"obs": {"camera": frames, "speed": np.arange(5)}} | rest)
    assert (rows["pixels"].shape, rows["observation"][:, 0].tolist()) == (frames.shape, [0, 1, 2, 3, 4])


def test_a_gymnasium_id_gives_the_bounds(tmp_path):
    data = {"obs": np.ones((4, 3)), "action": [-0.5, 0.25, 1.5, 0]}
    info = tdj.data.import_(data, tmp_path / "a", domain="Pendulum-v1")
    assert (info["domain"], info["action_low"], info["action_high"]) == ("Pendulum-v1", [-2], [2])
    tdj.data.import_(data, tmp_path / "b", domain="Pendulum-v1", unsquash=True)
    assert converted(tmp_path / "b")["action"][:3, 0].tolist() == [-1, 0.5, 2]
    with pytest.raises(UserError, match="observation has 3 entries"):
        tdj.data.import_(data, tmp_path / "c", domain="MountainCarContinuous-v0")
