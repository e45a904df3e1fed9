"""A real S3 server, MinIO, with one bucket named `bucket`."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support import need, wait_until

KEY, SECRET = "tdjepa-tests", "a/secret+of+the+tests"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": ""}
_OPEN_URL = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=5)"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def uri(endpoint, path):
    return f"s3://{path}?endpoint_override={endpoint}&scheme=http&region=us-east-1"


class Minio:
    """Serves `folder` for the length of a `with` block. `prefix` is a command that runs another somewhere else."""

    def __init__(self, folder, endpoint=None, prefix=()):
        self.folder, self.prefix = folder, prefix
        self.endpoint = endpoint or f"127.0.0.1:{free_port()}"

    def uri(self, path):
        return uri(self.endpoint, path)

    def __enter__(self):
        minio = shutil.which(Path(__file__).parents[1] / "build/minio/bin/minio") or shutil.which("minio")
        need(minio, "MinIO (see .ci/run)")
        settings = {"HOME": str(self.folder), "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "PATH": os.defpath}
        settings |= {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        objects = self.folder / "objects"
        subprocess.run([*self.prefix, "mkdir", "-p", objects / "bucket"], check=True)
        command = [*self.prefix, Path(minio).resolve(), "server", "--quiet", "--address", self.endpoint, objects]
        self._server = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL, start_new_session=True)
        try:
            wait_until(self._is_up)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()

    def _is_up(self):
        assert self._server.poll() is None
        probe = [*self.prefix, sys.executable, "-c", _OPEN_URL, f"http://{self.endpoint}/minio/health/cluster"]
        return subprocess.run(probe, env={"PATH": os.defpath}, stderr=subprocess.DEVNULL).returncode == 0
