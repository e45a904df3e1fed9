"""`data import` of logs as they really are. Each file in `logs/` is a tank's log, spoiled in one way."""

import gzip
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from imported import converted, imported, lengths, refused, transitions

import tdjepa_ray as tdj
from tdjepa_ray.importing.parsing.account import ALONE, CLASH, EMPTY, GAP, REPEATED, RESET, WILD

LOGS = Path(__file__).parent / "logs"
TANK = {"observation": "level,flow", "action": "valve"}


def clean():
    return pd.read_csv(LOGS / "clean.csv")


def happened(table, episode=None):
    values = table[["level", "flow", "valve"]].to_numpy(np.float32)
    episode = table["episode"] if episode is None else episode
    return transitions({"episode": episode, "observation": values[:, :2], "action": values[:, 2:]})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("clean.csv", TANK),
        ("unmarked_resets.csv", TANK),
        ("units_row.csv", TANK),
        ("note.tsv", TANK | {"ignore": "note"}),
        ("no_header.csv", {"episode": "0", "step": "1", "observation": "2,3", "action": "4"}),
        ("goal_flags.hdf5", {}),
        ("episode_terminals.h5", {}),
        ("demos.hdf5", {"observation": "obs/level,obs/flow"}),
        ("robot", {}),
    ],
)
def test_these_logs_give_the_clean_one(name, options):
    rows, findings = imported(LOGS / name, **options)
    assert (transitions(rows), lengths(rows)) == (happened(clean()), [40] * 6)
    assert not rows["terminated"].any()
    assert findings["rows"].kept == 240


def test_a_stray_quote_is_named():
    refused(LOGS / "stray_quote.csv", "line 32", "quote", **TANK)


@pytest.mark.parametrize(
    ("name", "sizes", "period"),
    [("newest_first.csv", [200], 10), ("gap.csv", [80, 60], 10), ("seconds.csv", [200], 1.01)],
)
@pytest.mark.parametrize("options", [{}, {"step": "time"}])
def test_time_gives_the_order_the_period_and_the_gaps(name, sizes, period, options):
    rows, findings = imported(LOGS / name, **TANK, **options)
    in_order = pd.read_csv(LOGS / name).sort_values("time")
    assert transitions(rows) == happened(in_order, np.repeat(range(len(sizes)), sizes))
    assert (rows["observation"][0, 0], findings["period"]) == (np.float32(11.37), period)


def test_two_files_with_one_id_are_two_episodes():
    assert transitions(converted(LOGS / "two_days", **TANK)) == happened(clean()[:80])


@pytest.mark.parametrize(
    ("name", "lost", "left_out", "splits"),
    [
        ("stuck_valve.csv", [57], {}, {WILD: 1}),
        ("lost_sensor.csv", [100, 101], {WILD: 1}, {}),
        ("empty_cell.csv", [129, 130], {EMPTY: 1}, {}),
    ],
)
def test_a_bad_reading_costs_its_own_transitions(tmp_path, name, lost, left_out, splits):
    rows, findings = imported(LOGS / name, **TANK)
    leaving = [row for row in range(240) if row % 40 < 39]
    assert transitions(rows) == [each for row, each in zip(leaving, happened(clean()), strict=True) if row not in lost]
    assert (findings["rows"].left_out, findings["rows"].splits) == (left_out, splits)
    info = tdj.data.import_(pd.read_csv(LOGS / name), tmp_path, columns=TANK)
    assert (info["action_low"], info["action_high"]) == ([0], [100])


def test_shuffled_transitions_are_chained(caplog):
    rows = converted(LOGS / "shuffled.npz")
    assert (sorted(transitions(rows)), lengths(rows)) == (sorted(happened(clean())), [40] * 6)
    some = {name: values[:40] for name, values in np.load(LOGS / "shuffled.npz").items()}
    assert len(set(transitions(converted(some))) & set(happened(clean()))) == 40
    assert "episodes cannot be rebuilt" in caplog.text


def test_names_and_units_are_kept():
    assert imported(LOGS / "units_row.csv", **TANK)[1]["units"] == {"level": "cm", "flow": "l/s", "valve": "%"}
    assert imported(LOGS / "robot")[1]["entries"] == {"observation": ["level", "flow"], "action": ["valve"]}
    assert imported({"obs": {"h [m]": [1, 2]}, "action": [3, 4]})[1]["units"] == {"obs/h [m]": "m"}


def test_a_mistaken_range_is_refused(tdjepa, tmp_path):
    command = "data", "import", LOGS / "lost_sensor.csv", "--out", tmp_path, "--column", "action=valve"
    command += "--column", "observation=level,flow"
    tdjepa(*command, "--valid", "level=0").assert_refused("level=0:100")
    tdjepa(*command, "--valid", "levl=0:").assert_refused("Did you mean 'level'")


def test_the_user_overrules_the_repairs():
    for options in ({"as_logged": True}, {"valid": {"valve": (0, 65535)}}):
        assert converted(LOGS / "stuck_valve.csv", **TANK, **options)["action"].max() == 65535
    assert converted(LOGS / "clean.csv", **TANK, valid={"level": (None, 80)})["observation"][:, 0].max() <= 80
    assert imported(LOGS / "unmarked_resets.csv", **TANK)[1]["rows"].splits == {RESET: 5}
    assert lengths(converted(LOGS / "unmarked_resets.csv", **TANK, as_logged=True)) == [240]
    assert lengths(converted(LOGS / "gap.csv", **TANK, time="", as_logged=True)) == [140]


@pytest.mark.parametrize(
    ("steps", "levels", "left_out", "splits"),
    [
        ([5, 10, 10, 15, 20], [[5, 10, 15, 20]], {REPEATED: 1}, {}),
        ([0, 1, 2, 4, 5], [[0, 1, 2], [4, 5]], {}, {GAP: 1}),
        ([0, 1, 3, 5, 6, 7], [[0, 1], [5, 6, 7]], {ALONE: 1}, {GAP: 2}),
        ([0, 1, 2, 0, 1], [[0, 1, 2], [0, 1]], {}, {}),
        ([5, 6, 7, 8, 0, 1, 2, 3, 4], [list(range(9))], {}, {}),  # a ring buffer
        ([0, 1, np.nan, 3, 4, 5], [[0, 1], [3, 4, 5]], {EMPTY: 1}, {GAP: 1}),
    ],
)
def test_what_a_counter_tells(steps, levels, left_out, splits):
    restarts = steps.count(0) > 1
    rows, findings = imported({"step": steps, "obs": steps, "action": np.arange(len(steps)) * restarts})
    assert [each.tolist() for each in np.split(rows["observation"][:, 0], np.cumsum(lengths(rows))[:-1])] == levels
    assert (findings["rows"].left_out, findings["rows"].splits) == (left_out, splits)


def test_of_two_rows_at_one_time_neither_is_believed():
    steps = [0, 1, 2, 3, 4, 4, 5, 6, 7, 8]
    rows, findings = imported({"step": steps, "obs": np.arange(10), "action": np.ones(10)})
    assert rows["observation"][:, 0].tolist() == [0, 1, 2, 3, 6, 7, 8, 9]
    assert CLASH in findings["rows"].splits
    refused({"time": np.arange(10) // 2, "obs": np.arange(10), "action": np.ones(10)}, "--column episode=")


@pytest.mark.parametrize("start", ["2026-03-29 00:30", "2026-10-25 00:30"])
def test_summer_time_is_no_gap(start):
    times = pd.date_range(start, periods=120, freq="min", tz="UTC").tz_convert("Europe/Berlin").tz_localize(None)
    rows = converted({"time": times.astype(str), "obs": np.arange(120), "action": np.ones(120)})
    assert (rows["observation"][:, 0].tolist(), lengths(rows)) == (list(range(120)), [120])


def german(table):
    return table.map(lambda cell: f"{cell:,}".translate(str.maketrans(",.", ".,"))).to_csv(sep=";", index=False)


SAVED = {
    "windows.csv": lambda table: table.assign(Öl="größer").to_csv(index=False).encode("cp1252"),
    "excel.txt": lambda table: table.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "packed.csv.gz": lambda table: gzip.compress(table.to_csv().encode()),
    "thousands.csv": lambda table: table.map("{:,}".format).to_csv(index=False).encode(),
    "german.csv": lambda table: german(table).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    table = clean().assign(level=lambda table: (100 * table["level"]).round(1))
    (tmp_path / name).write_bytes(SAVED[name](table))
    assert transitions(converted(tmp_path / name, **TANK)) == happened(table)


def test_a_loggers_message_and_a_broken_line_cost_their_rows(tmp_path):
    lines = (LOGS / "clean.csv").read_text().splitlines()
    lines[11], lines[21] = "0,10,I/O Timeout,1,1", "0,20,1"
    (tmp_path / "log.csv").write_text("\n".join(lines))
    rows, findings = imported(tmp_path / "log.csv", **TANK)
    assert (lengths(rows)[:3], findings["rows"].left_out) == ([10, 9, 19], {EMPTY: 2})


def test_a_column_that_repeats_the_reward_stays_beside_it():
    reward = [1.0, 2.0, 4.0, 8.0]
    table = {"obs": [1, 2, 3, 4], "action": [1, 2, 3, 4], "reward": reward, "profit": reward, "gain": reward}
    rows = converted(table | {"wind": [5, 6, 7, 8]})
    assert rows["reward"].tolist() == rows["profit"].tolist() == rows["gain"].tolist() == [0, 1, 2, 4]
    assert rows["wind"].tolist() == [5, 6, 7, 8]
    rows = converted(table | {"wind": [5, 6, 7, 8]}, outcome="wind")
    assert (rows["wind"].tolist(), rows["profit"].tolist()) == ([0, 5, 6, 7], reward)


def signals(random, count=3000):
    """Real signals that look like faults: each is an observation and an action."""
    slow = np.cumsum(random.normal(0, 0.1, count)) + 50
    rare, switch = np.arange(count) % 700 == 350, np.arange(count) // 40 % 2
    surge = np.convolve(rare, 5000 * 0.8 ** np.arange(30))[:count]
    position = np.abs((0.03 * np.arange(count)) % 4 - 2)
    return {
        "a relay": (slow, 100 * switch),
        "a drive that is off or at 65535": (slow, 65535 * switch),
        "a rare dose": (slow + surge / 500, 999 * rare),
        "a surge that dies away": (np.c_[slow, random.normal(0, 1, count) + surge], slow),
        "an impact": (np.c_[slow, 800 * rare], slow),
        "heavy tails": (np.c_[slow, random.standard_t(1.5, count)], random.laplace(size=count)),
        "an angle that wraps": (0.05 * np.arange(count) % (2 * np.pi), random.normal(size=count)),
        "a ball between walls": (np.c_[position, np.gradient(position)], random.normal(size=count)),
        "a set-point": (np.c_[slow, 20 + 30 * (np.arange(count) // 500 % 2)], slow),
        "a pressure that passes 999": (np.round(940 + np.arange(count) / 50), slow),
    }


@pytest.mark.parametrize("name", signals(np.random.default_rng(0)))
def test_a_real_extreme_is_kept(name):
    observations, actions = signals(np.random.default_rng(0))[name]
    assert lengths(converted({"obs": observations, "action": actions})) == [3000]


@pytest.mark.filterwarnings("ignore:.*settotalmass")
@pytest.mark.parametrize("sizes", [[170, 230, 110, 290, 150, 200], [3000]])
def test_a_body_with_no_slow_entry_is_split_where_it_starts_again(sizes):
    env, random = gymnasium.make("HalfCheetah-v5").unwrapped, np.random.default_rng(0)
    actions, states = random.uniform(-1, 1, (sum(sizes), 6)), []
    for seed, own in enumerate(np.split(actions, np.cumsum(sizes)[:-1])):
        states += [env.reset(seed=seed)[0], *(env.step(action)[0] for action in own[:-1])]
    assert lengths(converted({"obs": np.array(states), "action": actions})) == sizes


@pytest.mark.parametrize("terminal", [False, True])
def test_the_last_row_of_rlds_holds_only_a_state(terminal):
    steps = {"observation": [1, 2, 3], "action": [10, 20, 99], "reward": [1, 2, 99], "is_first": [1, 0, 0]}
    steps |= {"is_last": [0, 0, 1], "is_terminal": [0, 0, terminal]}
    for data in ({name: 2 * values for name, values in steps.items()}, [{"steps": steps}] * 2):
        rows = converted(data)
        assert transitions(rows) == [(1, 10, 2), (2, 20, 3)] * 2
        assert (rows["reward"].tolist(), rows["terminated"].tolist()) == ([0, 1, 2] * 2, [0, 0, terminal] * 2)


def test_a_zarr_buffer_ends_its_episodes(tmp_path):
    root, table = zarr.open_group(tmp_path / "buffer.zarr", mode="w"), clean()
    root["data/state"], root["data/action"] = table[["level", "flow"]].to_numpy(), table[["valve"]].to_numpy()
    root["meta/episode_ends"] = np.arange(40, 241, 40)
    assert transitions(converted(tmp_path / "buffer.zarr")) == happened(table)
    root["meta/episode_ends"][-1] = 239
    refused(tmp_path / "buffer.zarr", "episode_ends must rise to 240")


def test_d3rlpy_stores_each_episode_apart(tmp_path):
    with h5py.File(tmp_path / "buffer.h5", "w") as root:
        root.update({"num_episodes": 2, "version": "2.1", "columns": ["observations", "actions", "rewards"]})
        for k in range(2):
            root.update({f"observations_{k}": [[k], [5]], f"actions_{k}": [[1], [2]], f"rewards_{k}": [[3], [4]]})
            root[f"terminated_{k}"] = bool(k)
    rows = converted(tmp_path / "buffer.h5")
    assert (lengths(rows), rows["terminated"].tolist()) == ([2, 3], [0, 0, 0, 0, 1])
