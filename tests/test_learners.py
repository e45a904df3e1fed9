"""Several learners: the same gradient as one, shards that add up, and runs that change their number."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, actors, lines, tiny, wait_until
from toy import ACTORS, EVERY_AGENT, new_learner

import tdjepa_ray as tdj
from tdjepa_ray.networks import team
from tdjepa_ray.training.replay.fragments import Fragments

CASES = [(method, actor, {}) for method, actor in EVERY_AGENT]
CASES += [("finetune", "flow", {}), ("finetune", "pixels", {"sharing": "stem"}), ("fb", "gaussian", {"bc_weight": 1})]
SIZE = 3
SEQUENCES = ("actions", "observations")


def member(rank, folder):
    """Each process first computes every case alone, and then its share of the same batch with the others."""
    learners, expected = [], []
    for method, actor, more in CASES:
        learners.append(learner := new_learner(method, TINY | ACTORS[actor] | more | {"batch_size": 12}))
        learner.update()
        batch, state = learner.update.draw(), learner.update.state()
        learner.update.draw = lambda batch=batch: batch
        learner.update()
        expected.append((gradients(learner), learner.update.state()))
        learner.update.restore(state)
        own = {name: value.chunk(SIZE, int(name.startswith(SEQUENCES)))[rank] for name, value in batch.items()}
        learner.update.draw = lambda own=own: own
    team.join(torch.distributed.FileStore(f"{folder}/store", SIZE), rank, SIZE, gpu=False)
    errors = {}
    for case, learner, (alone, state) in zip(CASES, learners, expected, strict=True):
        learner.update()
        together, after = gradients(learner), learner.update.state()
        errors[repr(case)] = {name: float((together[name] - alone[name]).norm() / alone[name].norm()) for name in alone}
        for name in state.keys() & {"moment", "mean", "metric_sums"}:
            errors[repr(case)][name] = float((after[name] - state[name]).norm() / state[name].norm())
    draws = learners[0].agent.new_batch(learners[0].buffer)
    compiled = torch.compile(learners[0].agent.batch_losses, fullgraph=True, backend="aot_eager")
    traced = [compiled(draws).total, learners[0].agent.batch_losses(draws).total]
    traced[0].backward()
    torch.save((errors, draws, traced), f"{folder}/{rank}.pt")


def gradients(learner):
    return {
        name: torch.cat([weight.grad.flatten() for weight in learner.agent.get_submodule(name).parameters()])
        for name in learner.agent.rates
    }


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    code = "import sys, test_learners; test_learners.member(int(sys.argv[1]), sys.argv[2])"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    commands = ([sys.executable, "-c", code, str(rank), folder] for rank in range(SIZE))
    processes = [subprocess.Popen(command, cwd=Path(__file__).parent, env=environment) for command in commands]
    try:
        wait_until(lambda: any(each.poll() for each in processes) or all(each.poll() == 0 for each in processes), 600)
    finally:
        for each in processes:
            each.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(SIZE)]


@pytest.mark.xdist_group("team")
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_three_learners_get_the_gradient_of_one_on_the_same_batch(members, case):
    errors = [each[0][repr(case)] for each in members]
    assert errors[0] == errors[1] == errors[2]
    assert {name: error for name, error in errors[0].items() if not error < 1e-3} == {}


@pytest.mark.xdist_group("team")
def test_they_draw_their_own_noise_pair_rows_across_the_whole_batch_and_compile(members):
    draws = [each[1] for each in members]
    assert sorted(torch.cat([each["z_permutation"] for each in draws]).tolist()) == list(range(12))
    assert len(torch.cat([each["z_noise"] for each in draws]).unique(dim=0)) == 12
    torch.testing.assert_close(*members[0][2])


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(2, 5))
def test_shards_are_equal_and_hold_each_transition_once(lengths, learners):
    def rows(fragments):
        return [
            row
            for start, count in zip(fragments.start, fragments.count, strict=True)
            for row in range(start, start + count)
        ]

    whole = Fragments.of_episodes(np.array(lengths))
    shards = [rows(whole.shard(rank, learners, 4)) for rank in range(learners)]
    assert sorted(row for shard in shards for row in shard) == rows(whole)
    assert max(map(len, shards)) - min(map(len, shards)) <= 4


@pytest.mark.slow
def test_a_run_survives_one_of_two_learners_and_continues_with_one(cheetah_data, tmp_path, caplog):
    settings = tiny() | {"checkpoint_every": 50, "eval_every": 0, "held_out": 0.1}
    with ThreadPoolExecutor() as threads:
        training = threads.submit(tdj.train, cheetah_data, tmp_path, steps=200, learners=2, set=settings)
        wait_until(lambda: training.done() or (tmp_path / "checkpoints" / "000000050").exists())
        first, second = actors("LearnerActor")
        listening = {
            each.laddr.ip
            for each in (*first.net_connections(), *second.net_connections())
            if each.status == psutil.CONN_LISTEN
        }
        assert set() < listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        second.kill()
        training.result()
    assert "The learner died" in caplog.text
    tdj.train(cheetah_data, tmp_path, steps=220)
    metrics = lines(tmp_path / "metrics.jsonl")
    assert [line["step"] for line in metrics] == list(range(10, 221, 10))
    assert metrics[-1]["ortho"] == pytest.approx(metrics[-3]["ortho"], abs=1)
