"""Several machines on this one: each node has its own network, processes, host name, /tmp and home.

    with Network(tmp_path) as network:
        head, worker = network.cluster({"CPU": 1}, {"CPU": 2})
        store = network.store()
        head.run("tdjepa", "data", "collect", "cheetah", "--episodes", 2, "--out", store.uri("bucket/data"))

The nodes meet at a bridge in a namespace of its own, so nothing leads out of the network, and the test reaches in only
by running commands. Each namespace ends when the pipe to its first process closes, so even a killed test leaves none.
"""

import itertools
import json
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import psutil
from s3 import CREDENTIALS, Minio
from support import STARTUP, need

ROOT = Path(__file__).resolve().parents[1]
HOME = Path("/tmp/home")  # as a node sees it; commands start there
DASHBOARD = "http://127.0.0.1:8265"  # as the head sees it
SUBNET = "192.0.2"  # reserved for documentation

_PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
# For nodes that share a few busy cores.
FRUGAL = {
    "OMP_NUM_THREADS": "1",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(200 * 2**20),
}
_ENVIRONMENT = {
    "PATH": _PATH,
    "HOME": str(HOME),
    "LANG": "C.UTF-8",
    "PYTHONPATH": f"{ROOT}:{STARTUP}",
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "AWS_EC2_METADATA_DISABLED": "true",
    **CREDENTIALS,
    **FRUGAL,
}
_UNSHARE = ["unshare", "--net", "--pid", "--uts", "--ipc", "--mount-proc", "--fork", "--kill-child"]
# Arguments: the node's name, its disk, and the folders to keep in sight although the disk covers /tmp.
_BOOT = """
echo "$1" >/proc/sys/kernel/hostname; disk=$2; shift 2
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /run
mount --bind "$disk/../hosts" /etc/hosts
mount --bind "$disk/../passwd" /etc/passwd
for folder; do mkdir -p "$disk/${folder#/tmp/}"; mount --bind "$folder" "$disk/${folder#/tmp/}"; done
mount --rbind "$disk" /tmp
"""


@cache
def _can_make_nodes():
    tools = all(shutil.which(tool, path=_PATH) for tool in ("unshare", "nsenter", "ip"))
    probe = [*_UNSHARE, "ip", "link", "add", "name", "switch", "type", "bridge"]
    return tools and subprocess.run(probe, env={"PATH": _PATH}, capture_output=True).returncode == 0


class _Namespaces:
    def __init__(self, script="", *arguments):
        # With SIGCHLD ignored, the first process reaps the daemons that it inherits.
        script += "\nip link set lo up; echo ready; exec env --ignore-signal=CHLD cat"
        self._holder = subprocess.Popen(
            [*_UNSHARE, "sh", "-ec", script, "sh", *arguments],
            env={"PATH": _PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        [self.first] = psutil.Process(self._holder.pid).children()
        self.enter = ["nsenter", f"--target={self.first.pid}", "--net", "--pid", "--uts", "--ipc", "--mount"]

    def ip(self, *commands):
        batch = ["nsenter", f"--target={self.first.pid}", "--net", "ip", "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), env={"PATH": _PATH}, text=True, check=True)

    def close(self):
        """When the first process ends, the kernel sends SIGKILL to all others."""
        self._holder.communicate()


class Process:
    """A command on a node. Its output goes to a file, since daemons that it starts would hold a pipe open."""

    def __init__(self, command, environment, log):
        self._log = log
        with log.open("wb") as file:
            self._entered = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
            )

    @property
    def output(self):
        return self._log.read_bytes().decode(errors="replace")

    @property
    def status(self):
        """None while it runs."""
        return self._entered.poll()

    def wait(self, seconds=600):
        with suppress(subprocess.TimeoutExpired):
            self._entered.wait(seconds)
        assert self.status is not None, f"gave up waiting:\n{self.output}"
        return self.status

    def succeed(self, seconds=600):
        """Wait for exit status 0, and return the output."""
        assert self.wait(seconds) == 0, self.output
        return self.output

    def send_signal(self, number):
        [command] = psutil.Process(self._entered.pid).children()
        command.send_signal(number)


class Node:
    """A machine. `home` is where the test finds its HOME, and `disk` its /tmp. Both outlast `kill`."""

    def __init__(self, network, name, number):
        self.name, self.address = name, f"{SUBNET}.{number}"
        self.disk = network.folder / name
        self.home = self.disk / HOME.name
        self.environment = dict(network.environment)
        self._network, self._number, self._namespaces, self._ray = network, number, None, None
        self.home.mkdir(parents=True)
        # Without this file, Ray asks the cloud metadata addresses which cloud it is on.
        (self.home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        self.token_file = self.home / ".ray" / "auth_token"
        self.token_file.parent.mkdir()
        self.token_file.touch(0o600)
        self.token_file.write_text(network.token)

    def boot(self):
        in_sight = [folder for folder in self._network.shared if folder.is_relative_to("/tmp")]
        self._namespaces = _Namespaces(_BOOT, self.name, self.disk, *in_sight)
        # The hardware address stays the same, as the other nodes remember it.
        card = f"name eth0 address 02:00:00:00:00:{self._number:02x}"
        self._network.hub.ip(
            f"link add name {self.name} type veth peer {card} netns {self._namespaces.first.pid}",
            f"link set {self.name} master switch up",
        )
        self._namespaces.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def start(self, *words, folder=HOME, **environment):
        command = [*self.prefix(folder), *map(str, words)]
        settings = self.environment | {name: str(value) for name, value in environment.items()}
        return self._network.launch(command, settings)

    def run(self, *words, **options):
        """Run a command that must succeed, and return its output."""
        return self.start(*words, **options).succeed()

    def prefix(self, folder=HOME):
        """The words that run a command on this node."""
        return [*self._namespaces.enter, "env", f"--chdir={folder}"]

    def start_ray(self, resources, *options, head=None):
        """Start a head, or join one. The process ends once Ray is up. Later commands on this node use that Ray."""
        self._ray = resources, options, head
        custom = {name: amount for name, amount in resources.items() if name not in ("CPU", "GPU")}
        self.environment["RAY_ADDRESS"] = f"{(head or self).address}:6379"
        return self.start(
            "ray", "start", f"--address={head.address}:6379" if head else "--head", f"--node-ip-address={self.address}",
            f"--num-cpus={resources.get('CPU', 0)}", f"--num-gpus={resources.get('GPU', 0)}",
            f"--resources={json.dumps(custom)}", *options,
        )  # fmt: skip

    def processes(self, name=None):
        """What runs on the node, as `psutil.Process` objects of the test's own."""
        namespace, found = Path(f"/proc/{self._namespaces.first.pid}/ns/pid").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.NoSuchProcess):
                here = Path(f"/proc/{process.pid}/ns/pid").readlink() == namespace
                if here and (name in (None, process.name()) or " ".join(process.cmdline()).startswith(name)):
                    found.append(process)
        return found

    def cut_link(self):
        self._network.hub.ip(f"link set {self.name} down")

    def restore_link(self):
        self._network.hub.ip(f"link set {self.name} up")

    def kill(self):
        """A power cut: the link goes first, so the other nodes hear nothing of it."""
        if namespaces := self._namespaces:
            self._namespaces = None
            try:
                self._network.hub.ip(f"link delete {self.name}")
            finally:
                namespaces.close()

    def restart(self):
        """Boot again with the same disk, and start Ray as before. The workers of a restarted head need this too."""
        self.kill()
        self.boot()
        if self._ray:
            resources, options, head = self._ray
            self.start_ray(resources, *options, head=head).succeed()


_COPY = """
import os, sys
from pyarrow import fs
source, target = sys.argv[1:]
if "://" in source:
    store, folder = fs.FileSystem.from_uri(source)
    for file in store.get_file_info(fs.FileSelector(folder, allow_not_found=True, recursive=True)):
        if file.is_file:
            os.makedirs(os.path.dirname(copy := target + file.path.removeprefix(folder)), exist_ok=True)
            try:
                fs.copy_files(file.path, copy, source_filesystem=store)
            except FileNotFoundError:  # a running writer removed it
                pass
else:
    fs.copy_files(source, target)
"""


class Store:
    """MinIO on a node of its own. The test can copy from it even while the node's link is cut."""

    def __init__(self, node, server):
        self.node, self.uri = node, server.uri

    def download(self, path):
        """A fresh copy of a folder, such as `bucket/run`. It is empty if there is no such folder."""
        copy = Path(tempfile.mkdtemp(dir=self.node.home))
        self.node.run("python", "-c", _COPY, self.uri(path), HOME / copy.name)
        return copy

    def upload(self, folder, path):
        """Copy the files of one of the test's folders to `path`, over any of the same name."""
        copy = Path(tempfile.mkdtemp(dir=self.node.home))
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        self.node.run("python", "-c", _COPY, HOME / copy.name, self.uri(path))


class Network:
    """Its nodes keep their disks under `folder`, and all see the `shared` folders at the test's own paths."""

    def __init__(self, folder, shared=(), **environment):
        need(_can_make_nodes(), "root, namespaces and iproute2")
        self.folder = Path(tempfile.mkdtemp(prefix="network-", dir=folder))
        programs = (ROOT, Path(sys.prefix), Path(sys.base_prefix))
        self.shared = sorted({Path(each).resolve() for each in (*programs, *shared)})
        self.environment = _ENVIRONMENT | {name: str(value) for name, value in environment.items()}
        self.token = secrets.token_hex(32)
        self._node_numbers, self._log_numbers = itertools.count(1), itertools.count()
        self._processes, self._stack = [], ExitStack()

    def __enter__(self):
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n")
        # sshd takes a user's home from this file.
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        (self.folder / "passwd").write_text("\n".join([f"root:*:0:0::{HOME}:/bin/bash", *others, ""]))
        self.hub = _Namespaces("ip link add name switch type bridge; ip link set switch up")
        self._stack.callback(lambda: [process.wait() for process in self._processes])
        self._stack.callback(self.hub.close)
        return self

    def __exit__(self, *_):
        self._stack.close()

    def node(self, name):
        """A machine on which nothing runs yet."""
        node = Node(self, name, next(self._node_numbers))
        with (self.folder / "hosts").open("a") as hosts:
            hosts.write(f"{node.address} {name}\n")
        self._stack.callback(node.kill)
        node.boot()
        return node

    def cluster(self, head_resources, *worker_resources, dashboard=False):
        """The nodes `head`, `worker1` and so on, with Ray running. Jobs need the dashboard, which is slow to start."""
        head = self.node("head")
        head.start_ray(head_resources, f"--include-dashboard={dashboard}").succeed()
        workers = [self.node(f"worker{k + 1}") for k in range(len(worker_resources))]
        for starting in [node.start_ray(has, head=head) for node, has in zip(workers, worker_resources, strict=True)]:
            starting.succeed()
        return [head, *workers]

    def store(self):
        node = self.node("store")
        return Store(node, self._stack.enter_context(Minio(HOME, f"{node.address}:9000", node.prefix())))

    def launch(self, command, environment):
        self._processes.append(Process(command, environment, self.folder / f"{next(self._log_numbers)}.log"))
        return self._processes[-1]
