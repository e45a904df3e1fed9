"""The commands as jobs on real nodes: through the Jobs API, the cluster launcher and Slurm."""

import re
import shlex
import shutil
import sys
import time
from pathlib import Path

import pytest
import yaml
from nodes import DASHBOARD, FRUGAL, HOME, ROOT, Network
from s3 import CREDENTIALS
from support import as_options, lines, need, tiny, wait_until

CHECKOUT = HOME / "checkout"
LEFT_OUT = ("data", "runs", ".venv")
TRAIN = ["--steps", 20, "--eval-every", 0, *as_options(tiny())]


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as network:
        yield network


@pytest.fixture
def data(network, cheetah_data):
    store = network.store()
    store.upload(cheetah_data, "bucket/data")
    return store.uri("bucket/data")


def check_out(folder, data):
    """A user's copy of the project, with a sweep of their own and the folders that must not be uploaded."""
    for name in ("tdjepa_ray", "cluster", "install"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "constraints.txt", ".python-version", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in LEFT_OUT:
        (folder / name).mkdir()
        (folder / name / "bulk").write_text("stays at home")
    sweep = {"datasets": [data], "methods": ["td-jepa"], "seeds": [0, 1], "set": tiny() | {"steps": 20}}
    (folder / "tune_configs").mkdir()
    (folder / "tune_configs" / "mine.yaml").write_text(yaml.safe_dump(sweep))
    return folder


def assert_uploaded(folder):
    assert (folder / "tdjepa_ray" / "api" / "data" / "collecting.py").exists()
    assert not [name for name in LEFT_OUT if (folder / name / "bulk").exists()]


def poll(condition):
    """For conditions that are costly to check."""
    wait_until(lambda: condition() or time.sleep(1), seconds=600)


def last_step(run):
    return lines(run / "metrics.jsonl")[-1]["step"]


def assert_all_commands_work(submit, head, data, sweep_file):
    """`submit` starts a command, which writes on the head's own disk."""
    submit("train", "--data", data, "--out", HOME / "run", *TRAIN).succeed()
    assert last_step(head.home / "run") == 20

    submit("sweep", sweep_file, "--out", HOME / "sweep").succeed()
    assert [last_step(log.parent) for log in (head.home / "sweep").rglob("metrics.jsonl")] == [20, 20]

    options = ["--task", "run", "--mode", "offline", "--steps", 10, "--eval-every", 0]
    submit("finetune", HOME / "run", "--out", HOME / "tuned", *options).succeed()
    assert last_step(head.home / "tuned") == 10


def job_submitter(node):
    submit = ["ray", "job", "submit", "--address", DASHBOARD, "--working-dir", ".", "--", "tdjepa"]
    return lambda *words: node.start(*submit, *words, folder=CHECKOUT, RAY_ADDRESS=DASHBOARD)


@pytest.mark.slow
def test_a_job_trains_on_another_node_and_fails_with_its_command(network, data):
    head, worker = network.cluster({"CPU": 0}, {"CPU": 1}, dashboard=True)
    check_out(head.home / CHECKOUT.name, data)
    submit = job_submitter(head)
    failing = submit("train", "--data", "nowhere", "--out", HOME / "failed")
    log = submit("train", "--data", data, "--out", HOME / "run", *TRAIN).succeed()

    assert last_step(head.home / "run") == 20
    assert not (worker.home / "run").exists()
    [uploaded] = worker.disk.glob("ray/session_2*/runtime_resources/working_dir_files/*/")
    assert_uploaded(uploaded)
    assert re.search(r"^Training: 20/20 ", log, re.MULTILINE)
    assert not re.search(r"[\r\x1b]|Traceback", log[log.index("Running entrypoint") : log.index("Training: 20/20")])
    assert failing.wait() == 1
    assert re.search(r"^Error: .*nowhere", failing.output, re.MULTILINE)


@pytest.mark.slow
def test_the_jobs_api_runs_every_command(network, data):
    head, _ = network.cluster({"CPU": 0}, {"CPU": 2}, dashboard=True)
    check_out(head.home / CHECKOUT.name, data)
    assert_all_commands_work(job_submitter(head), head, data, "tune_configs/mine.yaml")


def start_sshd(node, public_key):
    """Its sessions get the store's credentials, and nothing that the launcher's own files should provide."""
    node.token_file.unlink()
    (node.home / "authorized_keys").write_text(public_key)
    # uv cannot see the lent packages, so it must neither look for them nor build in isolation from them.
    (node.home / "uv.toml").write_text("offline = true\n[pip]\nno-deps = true\nno-build-isolation = true\n")
    offline = {"UV_CONFIG_FILE": HOME / "uv.toml", "AWS_EC2_METADATA_DISABLED": "true"}
    settings = " ".join(f"{name}={value}" for name, value in (offline | FRUGAL | CREDENTIALS).items())
    (node.home / "sshd_config").write_text(
        f"HostKey {HOME}/host_key\nAuthorizedKeysFile {HOME}/authorized_keys\nStrictModes no\nSetEnv {settings}\n"
    )
    node.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host_key")
    node.run("mkdir", "/run/sshd")
    node.run("/usr/sbin/sshd", "-f", HOME / "sshd_config")


def lend_packages(node, venv):
    """uv, and a venv that sees every dependency, since the node cannot download them."""
    node.run("python", "-m", "venv", "--without-pip", venv)
    seen = node.home / venv.relative_to(HOME)
    [site] = seen.glob("lib/*/site-packages")
    (site / "lent.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    script = Path(shutil.copy(Path(sys.executable).with_name("ray"), seen / "bin"))
    script.write_text(f"#!{venv}/bin/python\n" + script.read_text().partition("\n")[2])
    (tools := seen.parent / "build" / "uv" / "bin").mkdir(parents=True)
    (tools / "uv").symlink_to(Path(sys.executable).with_name("uv"))


@pytest.mark.slow
def test_the_launcher_sets_up_machines_and_runs_every_command(network, data):
    need(Path("/usr/sbin/sshd").exists() and shutil.which("rsync"), "openssh-server and rsync")
    laptop, head, worker = (network.node(name) for name in ("laptop", "head", "worker"))
    laptop.run("sh", "-c", "mkdir .ssh && ssh-keygen -q -t ed25519 -N '' -f .ssh/tdjepa")
    for node in (head, worker):
        start_sshd(node, (laptop.home / ".ssh" / "tdjepa.pub").read_text())
        lend_packages(node, HOME / "tdjepa-ray" / ".venv")
    config = check_out(laptop.home / CHECKOUT.name, data) / "cluster" / "on-premises.yaml"
    for blank, value in {"HEAD_IP": head.address, "WORKER_IPS": worker.address, "USER": "root"}.items():
        config.write_text(config.read_text().replace(f"YOUR_{blank}", value))

    def launcher(command, *words):
        return laptop.start("ray", command, "cluster/on-premises.yaml", *words, folder=CHECKOUT)

    def submit(*words):  # the head's shell reads the words again
        return launcher("submit", "tdjepa_ray/__main__.py", "--", *(shlex.quote(str(word)) for word in words))

    launcher("up", "--yes", "--disable-usage-stats").succeed()
    poll(lambda: worker.processes("raylet"))
    for node in (head, worker):
        assert_uploaded(node.home / "tdjepa-ray")
        assert node.token_file.read_text() == network.token
        assert node.processes("raylet")[0].environ()["RAY_AUTH_MODE"] == "token"
    assert head.processes("raylet")[0].environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    assert re.findall(r"\S+:8265", head.run("ss", "-ltn")) == ["127.0.0.1:8265"]

    assert_all_commands_work(submit, head, data, "tdjepa-ray/tune_configs/mine.yaml")
    assert submit("train", "--data", "nowhere", "--out", "failed").wait() == 1

    launcher("dashboard")
    poll(lambda: ":8265" in laptop.run("ss", "-ltn"))
    assert "Transitions" in job_submitter(laptop)("data", "info", data).succeed()
    jobs = head.run("python", "-c", LIST_JOBS, DASHBOARD)
    assert {"train", "sweep", "finetune"} <= set(jobs.split())  # so none of them started a Ray of its own

    launcher("down", "--yes").succeed()
    poll(lambda: not head.processes("raylet") + worker.processes("raylet"))


LIST_JOBS = """
import sys
from ray.job_submission import JobSubmissionClient
print(*(job.entrypoint for job in JobSubmissionClient(sys.argv[1]).list_jobs()))
"""

SLURM_CONF = """
ClusterName=tests
SlurmctldHost=head
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
StateSaveLocation=/tmp/slurmctld
SlurmdSpoolDir=/tmp/slurmd
SlurmdParameters=config_overrides
NodeName=head,worker CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.mark.slow
def test_slurm_runs_a_command_on_two_nodes_and_continues_it_after_the_time_limit(cheetah_data, tmp_path):
    need(Path("/usr/sbin/slurmctld").exists(), "slurm-wlm")
    shared = tmp_path / "shared"
    data = shutil.copytree(cheetah_data, shared / "data")
    checkout = check_out(shared / "checkout", str(data))
    shutil.rmtree(checkout / ".venv")
    (checkout / ".venv").symlink_to(Path(sys.prefix).resolve())
    (shared / "slurm.conf").write_text(SLURM_CONF)
    with Network(tmp_path, [shared], SLURM_CONF=shared / "slurm.conf", HOME=shared) as network:
        # The script must turn this on by itself.
        del network.environment["RAY_AUTH_MODE"]
        head, worker = network.node("head"), network.node("worker")
        head.start("slurmctld", "-D")
        for node in (head, worker):
            node.start("slurmd", "-D")
        poll(lambda: head.start("sinfo", "--noheader", "--format=%D %t").succeed().strip() == "2 idle")

        def state(job):
            return dict(re.findall(r"(\w+)=(\S*)", head.run("scontrol", "show", "job", job)))

        def sbatch(*words):
            return head.run("sbatch", "--parsable", "--nodes=2", "cluster/slurm.sh", *words, folder=checkout).strip()

        run = shared / "run"
        job = sbatch("train", "--data", data, "--out", run, *TRAIN, "--steps", 1500)
        log = checkout / f"slurm-{job}.out"
        poll(
            lambda: any(file.stat().st_size for file in run.glob("metrics.jsonl")) or state(job)["JobState"] == "FAILED"
        )
        assert worker.processes("raylet"), log.read_text()
        head.run("scancel", "--batch", "--signal=USR1", job)
        poll(lambda: state(job)["JobState"] == "PENDING")
        assert "Stopped at step" in log.read_text()
        head.run("scontrol", "update", f"job={job}", "StartTime=now")
        poll(lambda: state(job)["JobState"] in ("COMPLETED", "FAILED"))
        assert (state(job)["JobState"], last_step(run)) == ("COMPLETED", 1500), log.read_text()

        job = sbatch("train", "--data", "nowhere", "--out", shared / "failed")
        poll(lambda: state(job)["JobState"] in ("COMPLETED", "FAILED"))
        assert state(job)["ExitCode"] == "2:0"
