"""A known log, spoiled in several ways at once, gives only transitions that happened, and loses few of them."""

import gzip

import numpy as np
import pandas as pd
import pytest
from imported import imported, transitions

from tdjepa_ray.importing.formats import delimited
from tdjepa_ray.importing.repairs import repairing

READINGS = ["level", "flow", "valve"]
BAD = [np.nan, np.inf, -9999, 65535, -999999, 1e30, 4.2e7, -3.1e6]
# Central Europe's clocks go forward in the first of these nights, and back in the second.
STARTS = ["2026-03-29 00:40", "2026-10-25 00:40", "2026-01-31 22:50"]
STAMPS = ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p"]
TEXT_FORMS = [
    {},
    {"sep": ";", "decimal": ",", "encoding": "cp1252"},
    {"sep": "\t", "encoding": "utf-16", "lineterminator": "\r\n"},
    {"encoding": "utf-8-sig", "quoting": 1},
]


def tank(random):
    """Runs that begin with no flow, and far from the level at which the last one ended."""
    rows, level = [], 0
    for run in range(random.integers(2, 6)):
        level, flow, valve = (level + random.uniform(30, 70)) % 100, 0, 50
        for _ in range(random.integers(40, 120)):
            valve = np.clip(valve + random.normal(0, 6) + 0.05 * (50 - valve), 0, 100)
            rows.append((run, level, flow, valve))
            level, flow = level + 0.01 * (flow - level) + random.normal(0, 0.02), flow + 0.1 * (valve - flow)
    return pd.DataFrame(rows, columns=["run", *READINGS]).round(3)


def with_clock(log, random):
    ticks = np.arange(len(log))
    start = pd.Timestamp(str(random.choice(STARTS)), tz="UTC")
    stamps = (start + pd.to_timedelta(10 * ticks, unit="s")).tz_convert("Europe/Berlin")
    clocks = [
        {"step": 7 + ticks * random.choice([1, 5, 20])},
        {"time": (0.25 * ticks + random.normal(0, 0.01, len(log))).round(3)},
        {"timestamp": 1_770_000_000_000 + 100 * ticks},
        {"time": stamps.map(pd.Timestamp.isoformat)},
        {"time": stamps.strftime(STAMPS[random.integers(len(STAMPS))])},
        {"date": stamps.strftime("%d/%m/%Y"), "time": stamps.strftime("%H:%M:%S")},
    ]
    return log.assign(**clocks[random.integers(len(clocks))])


def spoiled(log, random):
    """The log, and the number of faults. Each may cost the transitions on both sides of it."""
    faults = 0

    def some():
        nonlocal faults
        rows = random.choice(len(log), random.integers(4), replace=False)
        faults += len(rows)
        return rows

    has_clock, log = random.random() < 0.8, log.copy()
    log = with_clock(log, random) if has_clock else log
    for row in some():
        log.loc[row, random.choice(READINGS)] = random.choice(BAD)
    if has_clock:
        log = log.drop(some())
        log = log.iloc[np.sort(np.append(np.arange(len(log)), some()))]
        orders = [slice(None), slice(None, None, -1)]
        if not str(log.iloc[0, -1 - ("date" in log)]).count("25"):  # the hour that repeats cannot be sorted
            orders += [random.permutation(len(log)), np.roll(np.arange(len(log)), len(log) // 3)]
        log = log.iloc[orders[random.integers(len(orders))]]
    return (log if random.random() < 0.5 else log.drop(columns="run")), faults


def saved(log, folder, random):
    if random.random() < 0.2:
        log.to_parquet(file := folder / "log.parquet", index=False)
        return file
    form = TEXT_FORMS[random.integers(len(TEXT_FORMS))]
    header, *lines = log.to_csv(index=False, **form).splitlines(keepends=True)
    units = form.get("sep", ",").join("m³/h" * (name == "flow") for name in log) + "\n"
    content = "".join([header, units * random.integers(2), *lines]).encode(form.get("encoding", "utf-8"))
    file = folder / random.choice(["log.csv", "log.csv.gz"])
    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)
    return file


# These hold a reset beside a lost action, at the change to summer time and in a ring buffer, and a code after a reset.
RARE = [326, 162, 927, 599]


@pytest.mark.parametrize("seed", [*range(150), *RARE])
def test_a_spoiled_log_gives_only_transitions_that_happened(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    truth = tank(random)
    values = truth[READINGS].to_numpy(np.float32)
    happened = transitions({"episode": truth["run"], "observation": values[:, :2], "action": values[:, 2:]})
    log, faults = spoiled(truth, random)
    if seed % 2:  # so that the log spans several of each
        monkeypatch.setattr(delimited, "_BLOCK", 2**11)
        monkeypatch.setattr(repairing, "WINDOW_ROWS", 150)
    rows, findings = imported(saved(log, tmp_path, random), observation="level,flow", action="valve")
    found = transitions(rows)
    assert set(found) <= set(happened)
    assert len(set(found)) == len(found) >= len(happened) - 2 * faults
    assert findings["rows"].read == len(log)
