"""The same goal, demonstration or labels, in the forms that people save them in."""

import json

import numpy as np
import pandas as pd
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from prompted import COLUMNS, toy_agent

import tdjepa_ray as tdj
from tdjepa_ray.policy import shown

STATES, REWARDS = toy.observe(toy.GOALS[:3]), np.float32([0.5, 0, 2])
FORMS = {
    "named.csv": lambda file, table: table.iloc[:, ::-1].assign(note="a, b").to_csv(file),
    "pandas.csv": lambda file, table: pd.DataFrame(table.to_numpy()).to_csv(file),
    "trailing.csv": lambda file, table: np.savetxt(file, table, delimiter=";", newline=";\n"),
    "numpy.txt": lambda file, table: np.savetxt(file, table.to_numpy().squeeze()),
    "numbered.tsv": lambda file, table: table.rename(columns={c: f"obs_{k}" for k, c in enumerate(COLUMNS)}).to_csv(
        file, sep="\t"
    ),
    "table.parquet": lambda file, table: table.iloc[:, ::-1].to_parquet(file),
    "array.npy": lambda file, table: np.save(file, table.to_numpy().squeeze()),
    "lone.npz": lambda file, table: np.savez(file, table.to_numpy().squeeze()),
    "named.npz": lambda file, table: np.savez(file, obs=table[COLUMNS], label=table.get("reward", [0] * len(table))),
    "array.json": lambda file, table: file.write_text(json.dumps(table.to_numpy().squeeze().tolist()), "utf-8-sig"),
    "records.json": lambda file, table: file.write_text(json.dumps(table.to_dict("records"))),
    "columns.json": lambda file, table: file.write_text(
        json.dumps({name: column.to_numpy().squeeze().tolist() for name, column in table.items()})
    ),
}


def assert_read_back(save, file):
    config, table = toy_agent().config, pd.DataFrame(STATES, columns=COLUMNS)
    save(file, table[:1])
    assert np.array_equal(shown.goal(file, config), STATES[:1])
    save(file, table)
    assert np.array_equal(shown.demonstration(file, config), STATES)
    save(file, table.assign(reward=REWARDS))
    assert np.array_equal(np.column_stack(shown.labelled(file, config)), np.column_stack([STATES, REWARDS]))


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_values(name, tmp_path):
    assert_read_back(FORMS[name], tmp_path / name)


@given(
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", ","), ("|", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from(["\n", "\r\n"]),
    st.none() | st.permutations(range(5)),
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path_factory, marks, encoding, newline, order):
    def save(file, table):
        table = table.iloc[:, [k for k in order if k < table.shape[1]]] if order else table
        options = {"encoding": encoding, "lineterminator": newline, "header": bool(order), "index": False}
        table.to_csv(file, sep=marks[0], decimal=marks[1], **options)

    assert_read_back(save, tmp_path_factory.mktemp("csv") / "table.csv")


def test_the_reward_of_a_transition_labels_the_state_arrived_in(tmp_path):
    config, log = toy_agent().config, {"obs": STATES[:2], "next_obs": STATES[1:], "action": [0, 1], "reward": [5, 7]}
    tdj.data.import_(log, tmp_path / "data")
    for source in (log, tmp_path / "data"):
        states, rewards = shown.labelled(source, config)
        assert (states.tolist(), rewards.tolist()) == (STATES[1:].tolist(), [5, 7])
    assert np.array_equal(shown.demonstration(tmp_path / "data", config), STATES)


def test_frames_come_from_images_in_the_order_of_their_numbers(tmp_path):
    config, frames = toy_agent("td-jepa", "pixels").config, toy.render(STATES)
    for number, frame in zip((8, 9, 10), frames, strict=True):
        Image.fromarray(frame).convert("RGBA").save(tmp_path / f"frame{number}.png")
    assert np.array_equal(shown.demonstration(tmp_path, config), shown.demonstration(frames, config))
    assert np.array_equal(shown.goal(tmp_path / "frame9.png", config), shown.goal(frames[1], config))
    Image.new("RGB", (5, 5)).save(tmp_path / "frame11.png")
    with pytest.raises(tdj.UserError, match=r"frame11.png is \[5, 5, 3\]"):
        shown.demonstration(tmp_path, config)


@pytest.mark.parametrize(
    ("kind", "name", "text", "message"),
    [
        ("goal", "a.csv", "1,2,3", r"a.csv is \[1, 3\].*4 entries"),
        ("goal", "a.csv", "cos a,cos b,sin a\n1,2,3", "lacks the column sin b"),
        ("goal", "a.csv", "w,x,y,z\n1,2,3,4", "Call them cos a, cos b"),
        ("goal", "a.csv", "", "a.csv"),
        ("demo", "a.csv", "cos a,cos b,sin a,sin b\n", "holds no observations"),
        ("demo", "a.csv", "1,,3,4\n1,2,3,4", "line 1, 1 is empty"),
        ("demo", "a.csv", "1.5,#DIV/0!,3,4\n1,2,3,4", "line 1, 1 holds '#DIV/0!'"),
        ("demo", "a.csv", "1,2,3,4\n1,2,x,4", "line 2, 2 holds 'x'"),
        ("labels", "a.csv", "cos a,cos b,sin a,sin b\n1,2,3,4", "needs one column of labels"),
        ("labels", "a.csv", "cos a,cos b,sin a,sin b,good\n1,2,3,4,1\n1,2,3,4,", "line 3, good is empty"),
        ("labels", "a.csv", "sample_id,cos a,cos b,sin a,sin b\n7,1,2,3,4", "needs one column of labels"),
        ("labels", "a.csv", "n,cos a,cos b,sin a,sin b\n1,1,2,3,4\n2,1,2,3,4\n3,1,2,3,4", "n only counts the rows"),
        ("goal", "a.json", "[1, 2", "cannot be read"),
        ("goal", "a.json", "{}", "not the observation's"),
        ("goal", "a.npy", "1 2 3 4", "cannot be read"),
        ("goal", "a.xlsx", "", "no known format"),
        ("goal", "a.csv", None, "does not exist"),
    ],
)
def test_a_bad_file_is_named(kind, name, text, message, tmp_path):
    if text is not None:
        (tmp_path / name).write_text(text)
    with pytest.raises(tdj.UserError, match=message):
        toy_agent().policy(**{kind: tmp_path / name})
