"""Where the data lies: on the device, on the host, or in a window. And what is held out."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY
from toy import ACTORS, finish, new_learner

from tdjepa_ray.config.presets import Situation
from tdjepa_ray.datasets.rows import numbering
from tdjepa_ray.errors import UserError
from tdjepa_ray.methods import method_class
from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
from tdjepa_ray.training.replay.layout import MemoryBudget, plan_layout

GB = 10**9


def planned(lengths, row_bytes=1, available=MemoryBudget(GB), files=(0,), **settings):  # noqa: B008
    resolved = method_class("spr").resolve(Situation(domain="toy"), {"horizon": 1} | settings)
    return plan_layout(np.array(lengths), resolved, row_bytes, available, files)


def transitions(segment):
    """The dataset's rows that the segment's transitions leave."""
    rows = np.concatenate([np.arange(*span) for span in segment.spans])
    return [
        int(rows[start + k])
        for start, count in zip(segment.fragments.start, segment.fragments.count, strict=True)
        for k in range(count)
    ]


@pytest.mark.parametrize(
    ("available", "memory", "kind", "budget"),
    [
        (MemoryBudget(128 * GB), None, "device", 0),
        (MemoryBudget(32 * GB), None, "window", 16 * GB),
        (MemoryBudget(128 * GB), "6GB", "window", 6 * GB),
        (MemoryBudget(32 * GB), "1TB", "window", 16 * GB),
        (MemoryBudget(128 * GB, 100 * GB), None, "device", 0),
        (MemoryBudget(128 * GB, 40 * GB), None, "host", 0),
        (MemoryBudget(128 * GB, 40 * GB), "70GB", "host", 0),
        (MemoryBudget(64 * GB, 40 * GB), None, "window", 28 * GB),
        (MemoryBudget(128 * GB, 100 * GB), "6GB", "window", 6 * GB),
    ],
)
def test_sixty_gigabytes_go_where_they_fit(available, memory, kind, budget):
    layout = planned([1000] * 5000, 12_000, available, memory=memory)
    assert (layout.kind, layout.budget) == (kind, budget)
    assert kind != "window" or 0.9 * budget < (layout.rows + layout.place_rows) * 12_000 <= budget


def test_too_little_memory_is_refused_with_an_amount_that_works():
    with pytest.raises(UserError, match=r"Give --memory \d+") as refused:
        planned([1000] * 50, 100, memory=5000, held_out=0.05)
    assert planned([1000] * 50, 100, memory=str(refused.value).split()[-1].rstrip("."), held_out=0.05).kind == "window"


datasets = st.lists(st.integers(1, 40) | st.integers(300, 3000), min_size=1, max_size=30).map(
    lambda rest: [2000, *rest]
)


@given(datasets, st.integers(500, 1900), st.sampled_from([0, 0.05]))
def test_a_window_holds_each_transition_equally_long_within_its_memory(lengths, memory, held_out):
    layout = planned(lengths, memory=memory, held_out=held_out, pixels=True)
    assert layout.rows + layout.place_rows <= memory
    turns = [layout.load(turn).segment for k in range(len(layout.segments)) for turn in layout.turns(k * layout.period)]
    uses = Counter(row for segment in turns for row in transitions(segment))
    assert set(uses.values()) == {layout.places}
    every = set(np.flatnonzero(np.diff(numbering(np.array(lengths) + 1, 0)["episode"]) == 0).tolist())
    assert set(uses) <= every
    assert 1 - 2 * held_out <= len(uses) / len(every) <= 1 - held_out / 50
    assert not layout.held_out or set(uses).isdisjoint(transitions(layout.held_out))


@given(datasets, st.integers(1, 4), st.integers(0, 50))
def test_stacks_and_sequences_from_a_window_are_those_of_the_whole_data(lengths, horizon, turn):
    layout = planned(lengths, memory=1500, horizon=horizon, pixels=True)
    rows, step = numbering(np.array(lengths) + 1, 0), turn * layout.period
    store = Store(layout.rows, (2,), 1, "cpu")
    for segment, place in layout.loads(step):
        chosen = np.concatenate([np.arange(*span) for span in segment.spans])
        columns = {"observation": np.stack([rows["episode"], rows["step"]], 1)[chosen], "terminated": chosen < 0}
        store.fill(place + np.arange(len(chosen)), columns)
    buffer = ReplayBuffer(store, torch.Generator().manual_seed(0), len(layout.fragments(step)) + 3, horizon, stack=3)
    buffer.draw_from(layout.fragments(step))
    drawn = buffer.rows(3000)
    now, later = buffer.observation(drawn), buffer.observation(buffer.ahead(drawn, torch.tensor(horizon)))
    assert (now[:, ::2] == later[:, 4:5]).all()
    assert torch.equal(now[:, 1::2], (now[:, 5:] - torch.tensor([2, 1, 0])).clamp_min(0))
    assert torch.equal(later[:, 5], now[:, 5] + horizon)


def test_a_window_mixes_episodes_from_all_over_the_data():
    layout = planned([1000] * 1000, memory=100_000, files=np.arange(20) * 50_050)
    assert max(len(np.unique(segment.spans[:, 0] // 50_050)) for segment in layout.segments) <= 12
    for turn in range(len(layout.segments)):
        held = np.concatenate([load.segment.spans for load in layout.loads(turn * layout.period)])
        assert np.diff(held).sum() > 55_000
        assert len(np.unique(held[:, 0] // 100_000)) >= 8
        assert len(np.unique(held[:, 0] // 1001)) > 350


def test_a_method_that_looks_far_ahead_gets_whole_episodes():
    settings = method_class("hilp").resolve(Situation(domain="toy"), {"memory": 100_000})
    segments = plan_layout(np.full(1000, 1000), settings, 1, MemoryBudget(GB)).segments
    assert {int(count) for segment in segments for count in segment.fragments.last - segment.fragments.first} == {1000}


def test_whole_episodes_are_held_out_evenly_and_a_single_log_in_pieces():
    assert (planned([200] * 100, held_out=0.05).held_out.spans // 201).tolist() == [
        [k, k + 1] for k in range(10, 100, 20)
    ]
    assert planned([100_000], held_out=0.05).held_out.spans[:, 0].tolist() == list(range(10_000, 100_000, 20_000))
    assert planned([1000] * 5000, held_out=0.05).held_out.fragments.count.sum() == 20_000


def results(reports):
    metrics = [report.metrics | {"time": 0, "updates_per_second": 0} for report in reports if report.metrics]
    return reports[-1].checkpoint, metrics


@pytest.mark.parametrize(("method", "actor"), [("td-jepa", "flow"), ("icvf", "pixels"), ("td3", "gaussian")])
def test_batches_copied_ahead_from_the_host_train_the_same_agent(method, actor):
    settings = TINY | ACTORS[actor] | {"steps": 12, "checkpoint_every": 5, "held_out": 0.1}
    resident = finish(new_learner(method, settings))
    assert results(finish(new_learner(method, settings, host=True))) == results(resident)
    [middle] = [report.checkpoint for report in resident if report.step == 5]
    assert results(finish(new_learner(method, settings, middle, host=True))) == results(resident)


@pytest.mark.parametrize("stop", [9, 10])
def test_resuming_with_a_window_equals_not_stopping(stop):
    settings = TINY | {"steps": 30, "checkpoint_every": stop, "memory": 15_000, "window_reuse": 0.5, "log_every": 12}
    learner = new_learner("spr", settings | {"held_out": 0.02})
    assert (learner.layout.kind, learner.layout.period) == ("window", 2)
    whole = finish(learner)
    [middle] = [report.checkpoint for report in whole if report.step == stop]
    assert results(finish(new_learner("spr", settings | {"held_out": 0.02}, middle))) == results(whole)


@pytest.mark.parametrize(("method", "term"), [("td-jepa", "td"), ("fb", "measure")])
def test_held_out_rows_are_measured_and_never_trained_on(method, term):
    def last_line(spoil):
        learner = new_learner(method, TINY | {"steps": 30, "held_out": 0.2})
        segment, place = learner.layout.held_out_load
        if spoil:
            for rows in (transitions(segment), slice(place, None)):
                learner.store.columns["action"][rows] = 50
        return finish(learner)[-1].metrics

    clean, spoiled = last_line(False), last_line(True)
    assert clean[term] == spoiled[term]
    assert clean["held_out_td"] != spoiled["held_out_td"]
