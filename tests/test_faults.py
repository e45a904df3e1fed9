"""A head, two workers and a store, each a node of its own, that fail in turn. `make test-faults` runs them."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from nodes import DASHBOARD, Network
from s3 import CREDENTIALS, Minio
from support import as_options, lines, need, outcome, tiny, wait_until

import tdjepa_ray as tdj
from tdjepa_ray.storage import Location, leases, outages

INTERVAL = 200
SETTINGS = tiny() | {"eval_every": 400, "checkpoint_every": INTERVAL}
# Ray's own limits, shortened so that a dead node is noticed in seconds.
IMPATIENT = {
    "RAY_health_check_period_ms": 1000,
    "RAY_health_check_timeout_ms": 4000,
    "RAY_health_check_initial_delay_ms": 1000,
}
PROGRESS = """
import sys, time
from pyarrow import fs
store, path = fs.FileSystem.from_uri(sys.argv[1])
while store.get_file_info(f"{path}/checkpoints/{int(sys.argv[2]):09d}/complete.json").type != fs.FileType.File:
    time.sleep(0.1)
"""


def assert_whole(run, steps):
    assert [line["step"] for line in lines(run / "metrics.jsonl")] == list(range(10, steps + 1, 10))
    assert [line["step"] for line in lines(run / "evaluations.jsonl")] == list(range(0, steps + 1, 400))
    assert tdj.load(run).step == steps


@pytest.mark.slow
def test_a_run_outlasts_its_learners_node_its_evaluators_node_the_store_and_the_head(tmp_path):
    with Network(tmp_path, **IMPATIENT) as network:
        # A worker has room for the learner or for the evaluators, so that each node's death takes one of them.
        head, *workers = network.cluster({"CPU": 0}, {"CPU": 1}, {"CPU": 1}, dashboard=True)
        store = network.store()
        data, run = store.uri("bucket/data"), store.uri("bucket/run")
        head.run("tdjepa", "data", "collect", "cheetah", "--episodes", 6, "--out", data)
        train = ["tdjepa", "train", "--data", data, "--out", run, *as_options(SETTINGS)]

        def submit(steps):
            return head.start(
                "ray", "job", "submit", "--address", DASHBOARD, "--", *train, "--steps", steps, PYTHONUNBUFFERED=1
            )

        def checkpointed(step):
            waiting = store.node.start("python", "-c", PROGRESS, run, step)
            wait_until(lambda: waiting.status is not None or job.status is not None, 600)
            assert waiting.status == 0, job.output

        def node_of(actor):
            return wait_until(lambda: [node for node in workers if node.processes(f"ray::{actor}")])[0]

        def saved():
            return max(
                int(file.parent.name) for file in store.download("bucket/run").glob("checkpoints/*/complete.json")
            )

        job = submit(10**6)  # the last submission sets an end
        checkpointed(200)
        assert node_of("LearnerActor") is not node_of("EvaluatorActor")
        node_of("LearnerActor").restart()
        wait_until(lambda: "The learner died" in job.output, 300)
        lost_at = int(job.output.partition("from the ")[2].split()[0])
        assert lost_at >= 200

        checkpointed(lost_at + INTERVAL)
        restarts = job.output.count("Continuing from")
        store.node.cut_link()
        time.sleep(60)
        store.node.restore_link()
        checkpointed(saved() + INTERVAL)
        assert job.output.count("Continuing from") == restarts  # the outage cost no update

        node_of("EvaluatorActor").restart()
        wait_until(lambda: "An evaluator died" in job.output, 300)

        head.kill()
        before = saved()
        head.restart()
        for worker in workers:
            worker.restart()
        output = submit(before + 1200 - before % 400).succeed()
        assert f"Continuing from step {before}" in output
        assert_whole(store.download("bucket/run"), before + 1200 - before % 400)


@pytest.mark.slow
def test_local_paths_work_although_only_the_head_sees_them(tmp_path):
    with Network(tmp_path) as network:
        head, *workers = network.cluster({"CPU": 0}, {"CPU": 1}, {"CPU": 1})
        head.run("tdjepa", "data", "collect", "cheetah", "--episodes", 2, "--out", "data")
        head.run(
            "tdjepa", "train", "--data", "data", "--out", "run", "--steps", 400, "--learners", 2, *as_options(SETTINGS)
        )
        assert_whole(head.home / "run", 400)

        (head.home / "sweep.yaml").write_text(f"datasets: data\nseeds: [0, 1]\nset: {SETTINGS | {'steps': 400}}")
        head.run("tdjepa", "sweep", "sweep.yaml", "--out", "sweep")
        first, second = (head.home / "sweep" / "trials").iterdir()
        assert_whole(first, 400), assert_whole(second, 400)
        assert not any((worker.home / name).exists() for worker in workers for name in ("data", "run", "sweep"))

        (head.home / "log.csv").write_text("observation,action\n0,0\n1,1\n2,0\n")
        refused = head.start("tdjepa", "data", "import", "log.csv", "--out", "logged")  # the head has no CPU for it
        assert refused.wait() == 2
        assert "put that on S3 or a shared disk" in refused.output


@pytest.mark.slow
def test_a_sweep_on_s3_outlasts_a_worker_node(tmp_path):
    with Network(tmp_path, **IMPATIENT) as network:
        head, *workers = network.cluster({"CPU": 0}, {"CPU": 1}, {"CPU": 1})
        store = network.store()
        (head.home / "sweep.yaml").write_text(
            f"collect: {{cheetah: {{episodes: 2}}}}\nseeds: [0, 1]\nset: {SETTINGS | {'steps': 1200}}"
        )
        sweep = head.start("tdjepa", "sweep", "sweep.yaml", "--out", store.uri("bucket/sweep"))
        wait_until(lambda: sweep.status is not None or workers[0].processes("ray::LearnerActor.advance"), 400)
        workers[0].kill()
        assert "is tried again" in sweep.succeed()
        head.run("tdjepa", "report", store.uri("bucket/sweep"))
        copy = store.download("bucket/sweep")
        first, second = (copy / "trials").iterdir()
        assert_whole(first, 1200), assert_whole(second, 1200)
        assert (copy / "report.html").exists()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    need(subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode == 0, "the right to mount")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk, leaving):
    with pytest.raises(OSError, match="No space"), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    subprocess.run(["truncate", "--size", f"-{leaving}", disk / "filler"], check=True)


@pytest.mark.slow
def test_a_run_waits_for_a_full_disk_and_ends_the_same(cheetah_data, cheetah_run, small_disk, caplog, monkeypatch):
    run, write = small_disk / "run", Location.write

    def filling(file, content):
        if file.path.endswith("000000040/training.safetensors") and "No space" not in caplog.text:
            fill(small_disk, leaving=8192)
        write(file, content)

    monkeypatch.setattr(Location, "write", filling)
    with ThreadPoolExecutor() as threads:
        training = threads.submit(
            tdj.train, cheetah_data, run, steps=60, eval_every=30, checkpoint_every=20, set=tiny()
        )
        wait_until(lambda: "No space left on device" in caplog.text or training.done())
        assert tdj.load(run).step == 20
        (small_disk / "filler").unlink()
        training.result()
    assert outcome(run) == outcome(cheetah_run)


def test_a_disk_that_stays_full_stops_the_writer_and_spoils_no_file(small_disk, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0)
    (file := Location.of(small_disk / "log")).write(b"whole\n")
    fill(small_disk, leaving=4096)
    for change in (file.append, file.write):
        with outages.waiting_out_outages(), pytest.raises(tdj.TdjepaError, match="No space"):
            change(bytes(20_000))
        assert file.read() == b"whole\n"
    assert {each.name for each in small_disk.iterdir()} == {"log", "filler"}


def test_a_writer_waits_for_a_store_that_restarts_and_regains_its_lease(tmp_path, monkeypatch, caplog):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(leases, "SECONDS", 1.0)

    def write():
        with outages.waiting_out_outages():
            (folder / "deep" / "file").write(b"kept")

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        server = stack.enter_context(Minio(tmp_path))
        with (folder := Location.of(server.uri("bucket/run"))).claim((), "run"):
            server.__exit__()
            writing = threads.submit(write)
            wait_until(lambda: "does not answer" in caplog.text or writing.done())
            server.__enter__()
            writing.result()
        assert (folder / "deep" / "file").read() == b"kept"
