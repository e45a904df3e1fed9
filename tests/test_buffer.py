import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import buffer_of

from tdjepa_ray.datasets.rows import numbering
from tdjepa_ray.datasets.sample import Sampler, observations
from tdjepa_ray.training.replay.buffer import ReplayBuffer, Store
from tdjepa_ray.training.replay.fragments import Fragments

episode_lengths = st.lists(st.integers(1, 9), min_size=1, max_size=8).map(np.array)


def labelled_buffer(lengths, horizon=1, terminal_episodes=()):
    """Each observation is its own (episode, step)."""
    rows = numbering(lengths + 1, 0)
    last = np.diff(rows["episode"], append=-1) != 0
    columns = {
        "observation": np.stack([rows["episode"], rows["step"]], axis=1),
        "terminated": last & np.isin(rows["episode"], terminal_episodes),
    }
    return buffer_of(lengths, columns, torch.Generator().manual_seed(0), horizon)


@given(episode_lengths, st.integers(1, 9))
def test_rows_are_exactly_those_with_a_horizon_ahead_and_equally_likely(lengths, horizon):
    horizon = min(horizon, lengths.max())
    buffer = labelled_buffer(lengths, horizon)
    drawn, counts = buffer.observation(buffer.rows(40_000)).long().unique(dim=0, return_counts=True)
    valid = [[episode, step] for episode, length in enumerate(lengths) for step in range(length - horizon + 1)]
    assert drawn.tolist() == valid
    assert counts.numpy() == pytest.approx(40_000 / len(valid), rel=0.2)


def test_sequences_run_into_a_terminal_state_and_stay_there():
    buffer = labelled_buffer(np.array([2, 2, 4]), horizon=3, terminal_episodes=[1])
    rows = buffer.rows(200).unique()
    assert buffer.observation(rows).tolist() == [[1, 0], [1, 1], [2, 0], [2, 1]]
    assert buffer.terminated(rows + 1).tolist() == [False, True, False, False]
    assert buffer.observation(buffer.ahead(rows, torch.tensor(3))).tolist() == [[1, 2], [1, 2], [2, 3], [2, 4]]


@given(episode_lengths, st.sampled_from([0.0, 0.5, 0.999999]))
def test_future_states_are_later_in_the_same_episode(lengths, discount):
    buffer = labelled_buffer(lengths)
    rows = buffer.rows(2000)
    now, later = buffer.observation(rows), buffer.observation(buffer.future(rows, torch.tensor(discount)))
    assert torch.equal(now[:, 0], later[:, 0])
    assert (later[:, 1] > now[:, 1]).all()


def test_the_distance_to_a_future_state_is_geometric_and_overshoot_is_clipped():
    buffer = labelled_buffer(np.array([4, 4]))
    ahead = buffer.future(torch.zeros(200_000, dtype=torch.long), torch.tensor(0.6))
    assert (ahead.bincount() / 200_000).tolist() == pytest.approx([0, 0.4, 0.24, 0.144, 0.216], abs=0.005)


def test_every_row_of_a_dataset_beyond_float32_precision_can_be_drawn():
    buffer = ReplayBuffer(Store(2**26 + 1, (1,), 1, "cpu"), torch.Generator().manual_seed(0), 1, 1)
    buffer.draw_from(Fragments.of_episodes(np.array([2**26])))
    rows = buffer.rows(4000)
    assert (rows[rows > 2**25] % 4).unique().tolist() == [0, 1, 2, 3]


@given(episode_lengths, st.integers(1, 4))
def test_the_buffer_and_the_sample_stack_frames_oldest_first_and_repeat_an_episodes_first(lengths, stack):
    rows = numbering(lengths + 1, 0)
    frames = (
        np.ones((1, 2, 2, 3), np.uint8) * (10 * rows["episode"] + rows["step"]).astype(np.uint8)[:, None, None, None]
    )
    expected = 10 * rows["episode"][:, None] + (rows["step"][:, None] - np.arange(stack)[::-1]).clip(0)
    numbers = np.arange(len(frames))
    buffer = buffer_of(lengths, {"observation": frames, "terminated": numbers < 0}, torch.Generator(), stack=stack)
    stacks = buffer.observation(torch.tensor(numbers)).numpy()
    assert stacks.dtype == np.uint8
    assert np.array_equal(stacks[:, 1, 1], expected.repeat(3, axis=1))
    sampler = Sampler(lengths, at_least=100, seed=0, stack=stack)
    for number in sampler.rows[::-1]:
        sampler.add(np.array([number]), {"pixels": frames[number : number + 1]})
    assert np.array_equal(observations(sampler.sample(), np.arange(lengths.sum()), True), stacks[rows["step"] > 0])


@given(episode_lengths, st.integers(1, 7), st.randoms())
def test_the_sample_pairs_each_state_with_the_action_that_led_there(lengths, piece, random):
    rows = numbering(lengths + 1, 0)
    rows["action"] = 100 * rows["episode"] + rows["step"]
    starts = list(range(0, len(rows["step"]), piece))
    random.shuffle(starts)
    sampler = Sampler(lengths, at_least=1, seed=0)
    for start in starts:
        sampler.add(
            np.arange(len(rows["step"]))[start : start + piece],
            {name: values[start : start + piece] for name, values in rows.items()},
        )
    sample = sampler.sample()
    assert np.array_equal(sample["step"], rows["step"][rows["step"] > 0])
    assert np.array_equal(sample["action"], 100 * sample["episode"] + sample["step"] - 1)
