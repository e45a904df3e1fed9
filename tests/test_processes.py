"""The command as a process of its own, with its own cluster: signals, leftovers, privacy and packaging."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil
import pytest
from support import as_options, lines, need, outcome, tiny, wait_until

import tdjepa_ray as tdj

pytestmark = pytest.mark.xdist_group("processes")
ROOT = Path(__file__).parents[1]
TDJEPA = [sys.executable, "-m", "tdjepa_ray"]
SETTINGS = tiny() | {"steps": 1500, "eval_every": 500, "checkpoint_every": 200}


class Command:
    """A process whose descendants can be found even once it is gone, by a mark in their environment."""

    def __init__(self, *words, **environment):
        self.mark = uuid.uuid4().hex
        # The shared cluster's token must not reach it. Ray's process titles would overwrite the mark.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.process = subprocess.Popen(
            [str(word) for word in words],
            env=inherited | {"TEST_MARK": self.mark, "SPT_NOENV": "1"} | {k: str(v) for k, v in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
        )

    def wait(self):
        output = self.process.communicate(timeout=400)[0]
        return self.process.returncode, output

    def descendants(self):
        found = psutil.process_iter(["environ", "cmdline"])
        return [each.info["cmdline"] for each in found if (each.info["environ"] or {}).get("TEST_MARK") == self.mark]


def train(data, run):
    return Command(*TDJEPA, "train", "--data", data, "--out", run, *as_options(SETTINGS))


@pytest.fixture(scope="module")
def cheetah_data(tmp_path_factory):
    """Made without the shared cluster, so that these tests run beside those that queue for it."""
    folder = tmp_path_factory.mktemp("cheetah") / "data"
    assert Command(*TDJEPA, "data", "collect", "cheetah", "--episodes", 6, "--out", folder).wait()[0] == 0
    return folder


@pytest.fixture(scope="module")
def cheetah_run(cheetah_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed") / "run"
    assert train(cheetah_data, run).wait()[0] == 0
    return run


@pytest.fixture(scope="module")
def undisturbed(cheetah_run):
    return outcome(cheetah_run)


def logged(run):
    log = run / "metrics.jsonl"
    return 10 * log.read_text().count("\n") if log.exists() else 0


@pytest.mark.slow
def test_ctrl_c_sigterm_and_kill_lose_nothing(cheetah_data, undisturbed, tmp_path):
    run = tmp_path / "run"
    for stop, status in [(lambda pid: os.killpg(pid, signal.SIGINT), 130), (lambda pid: os.kill(pid, 15), 143)]:
        goal = logged(run) + 130
        command = train(cheetah_data, run)
        wait_until(lambda: logged(run) >= goal)  # noqa: B023
        assert len(command.descendants()) > 5
        stop(command.process.pid)
        code, output = command.wait()
        assert code == status
        assert int(re.search(r"Stopped at step (\d+)", output)[1]) == tdj.load(run).step >= goal
        assert "Traceback" not in output
        assert command.descendants() == []

    goal = logged(run) + 330
    killed = train(cheetah_data, run)
    wait_until(lambda: logged(run) >= goal)
    killed.process.kill()
    killed_at = time.monotonic()
    last = train(cheetah_data, run)
    code, output = last.wait()
    assert code == 0, output
    assert last.descendants() == []
    assert outcome(run) == undisturbed
    assert not re.search(r"INFO|WARNING|Warning|raylet|pid=", output)
    wait_until(lambda: not killed.descendants(), seconds=max(0, 90 - (time.monotonic() - killed_at)))


@pytest.mark.slow
def test_a_run_stopped_at_random_moments_ends_the_same(cheetah_data, undisturbed, tmp_path):
    dice = random.Random(0)
    for number in [signal.SIGKILL, signal.SIGINT, signal.SIGTERM] * 2:  # while it starts
        command = train(cheetah_data, tmp_path / "run")
        time.sleep(dice.uniform(2, 16))
        command.process.send_signal(number)
        assert "Traceback" not in command.wait()[1]
        assert number == signal.SIGKILL or command.descendants() == []
    for _ in range(3):  # while it trains
        goal = min(logged(tmp_path / "run") + dice.randrange(50, 400), SETTINGS["steps"])
        command = train(cheetah_data, tmp_path / "run")
        wait_until(lambda: logged(tmp_path / "run") >= goal)  # noqa: B023
        command.process.kill()
    assert train(cheetah_data, tmp_path / "run").wait()[0] == 0
    assert outcome(tmp_path / "run") == undisturbed


INSIDE = """
import pathlib, re, sys, urllib.error, urllib.request, logging, io, os, psutil, ray
import tdjepa_ray as tdj
from tdjepa_ray.runtime.cluster.connection import connect

logging.basicConfig(stream=(notes := io.StringIO()), level="INFO")
before = dict(os.environ)
with connect(dashboard=True):
    tdj.data.collect("pointmass", 1, sys.argv[1])
    url, token = re.search(r"(http://\\S+) .*token in (\\S+)\\)", notes.getvalue()).groups()
    for headers in ({}, {"Authorization": "Bearer " + pathlib.Path(token).read_text()}):
        try:
            print("status", urllib.request.urlopen(urllib.request.Request(url + "/api/jobs/", headers=headers)).status)
        except urllib.error.HTTPError as error:
            print("status", error.code)
    print("listening", *{each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"})
    print("worker home", ray.get(ray.remote(lambda: os.environ["HOME"]).remote()))
print("changed", [name for name in before if os.environ.get(name) != before[name]])
"""
# A network with an address besides loopback, to be tempted by, and no route out.
ISOLATED = [
    *("unshare", "--net", "--map-root-user", "sh", "-c"),
    "ip link set lo up && ip link add name v0 type veth peer name v1 && ip address add 192.0.2.1/32 dev v0"
    ' && ip link set v0 up && ip link set v1 up && exec "$@"',
    "sh",
]


def test_the_private_cluster_stays_on_loopback_behind_a_token_and_out_of_home(tmp_path):
    works = all(map(shutil.which, ("unshare", "strace"))) and subprocess.run([*ISOLATED, "true"]).returncode == 0
    need(works, "network namespaces, iproute2 and strace")
    (home := tmp_path / "home").mkdir()
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-s", "0", "-o"]
    command = Command(
        *ISOLATED, *watch, tmp_path / "calls", sys.executable, "-c", INSIDE, tmp_path / "data",
        HOME=home, RAY_AUTH_MODE="disabled", RAY_USAGE_STATS_ENABLED=1,
    )  # fmt: skip
    code, output = command.wait()
    assert code == 0, output
    assert re.findall(r"status (\d+)", output) == ["401", "200"]
    loopback = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert set() < set(re.search(r"listening (.*)", output)[1].split()) <= loopback
    calls = (tmp_path / "calls").read_text()
    assert set() < set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', calls)) <= loopback
    assert "htons(53)" not in calls  # no name was looked up either
    assert f"worker home {home}" in output
    assert "changed []" in output
    assert list(home.iterdir()) == []


def test_an_export_opens_no_connection_and_leaves_nothing_at_home(cheetah_run, tmp_path):
    need(
        shutil.which("strace") and subprocess.run([*ISOLATED, "true"]).returncode == 0, "network namespaces and strace"
    )
    (home := tmp_path / "home").mkdir()
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", tmp_path / "calls"]
    prompt = ["prompt", cheetah_run, "--task", "run", "--force", "--out", tmp_path / "run.onnx"]
    fonts = f"MPLCONFIGDIR={tmp_path / 'matplotlib'}"  # its list of fonts, for the forecast's picture
    code, output = Command(
        *ISOLATED, *watch, "env", "-u", "ORT_DISABLE_TELEMETRY", fonts, *TDJEPA, *prompt, HOME=home
    ).wait()
    assert code == 0, output
    assert "AF_INET" not in (tmp_path / "calls").read_text()
    assert list(home.iterdir()) == []


def test_an_address_where_nothing_answers_is_refused(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        code, output = Command(*TDJEPA, "data", "collect", "cheetah", "--episodes", 1, "--out", tmp_path / "data",
                               RAY_ADDRESS=address).wait()  # fmt: skip
    assert (code, output.count("\n")) == (2, 1)
    assert f"No Ray cluster answers at {address}" in output


def test_a_log_and_a_few_episodes_need_neither_ray_nor_torch(tmp_path):
    (log := tmp_path / "log.csv").write_text("obs,action\n" + "".join(f"{k % 7 / 3},{k % 11 / 5}\n" for k in range(50)))
    for words in (["import", log], ["collect", "cheetah", "--episodes", 2]):
        timed = [sys.executable, "-X", "importtime", "-m", "tdjepa_ray"]
        code, output = Command(*timed, "data", *words, "--out", tmp_path / words[0]).wait()
        assert code == 0, output[-1000:]
        assert not re.search(r"\| +(torch|ray)$", output, re.MULTILINE)
    assert tdj.data.info(tmp_path / "import")["transitions"] == 49
    assert tdj.data.info(tmp_path / "collect")["transitions"] == 2000


def test_help_loads_nothing_heavy():
    code, output = Command(sys.executable, "-X", "importtime", "-m", "tdjepa_ray", "train", "--help").wait()
    assert (code, "--eval-every" in output) == (0, True)
    assert not re.search(r"\| +(torch|ray|mujoco|pyarrow)$", output, re.MULTILINE)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs taskset")
def test_a_method_from_another_package_trains_on_one_core_without_rendering(cheetah_data, tmp_path):
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, ROOT / "docs" / "example-method"], check=True)
    options = as_options(tiny("byol") | {"steps": 200, "clip": True, "inverse_weight": 2})
    code, output = Command(
        "taskset", "--cpu-list", min(os.sched_getaffinity(0)),
        *TDJEPA, "train", "--data", cheetah_data, "--out", tmp_path / "run", "--method", "inverse-dynamics", *options,
        PYTHONPATH=tmp_path / "site", MUJOCO_GL="disable",
    ).wait()  # fmt: skip
    assert code == 0, output
    metrics = lines(tmp_path / "run" / "metrics.jsonl")
    assert metrics[-1]["inverse"] < 0.8 * metrics[0]["inverse"]
    assert [line["step"] for line in lines(tmp_path / "run" / "evaluations.jsonl")] == [0, 200]
    assert len(re.findall(r"No clip\..*apt-get install", output)) == 1
    with pytest.raises(tdj.UserError, match="Unknown method 'inverse-dynamics'"):
        tdj.load(tmp_path / "run")


@pytest.mark.slow
def test_quickstart_learns_to_walk_and_run_both_ways(cluster, tmp_path):
    result = tdj.quickstart(tmp_path, set={"clip": False})
    assert result.evaluation["mean"] >= 550
    assert all(result.evaluation["tasks"][task] > 3 * own for task, own in result.data_scores.items())
