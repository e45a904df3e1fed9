"""Locations on a real S3 server, which listens on loopback."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import GcsFileSystem
from s3 import CREDENTIALS, KEY, SECRET, Minio, free_port, uri
from support import exorl_episode, tiny, write_exorl

import tdjepa_ray as tdj
from tdjepa_ray.importing.archives import open_archive
from tdjepa_ray.runs.run import Run
from tdjepa_ray.storage import Location, leases
from tdjepa_ray.storage.outages import Outage
from tdjepa_ray.storage.uris import Uri

# Set while the tests are collected, so that the workers of the shared Ray inherit them.
os.environ.update(CREDENTIALS)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Gives the URI of a path on the server."""
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server.uri


@pytest.fixture(params=["s3", "fsspec", "file"])
def folder(request, tmp_path):
    if request.param == "s3":
        return Location.of(request.getfixturevalue("s3")(f"bucket/{tmp_path.name}/my data/"))
    return Location.of(
        {"fsspec": f"fsspec+memory://{tmp_path}", "file": f"file://{tmp_path}"}[request.param] + "/my data"
    )


def test_files_behave_alike_on_every_filesystem(folder):
    assert (folder.exists(), folder.children(), folder.name) == (False, [], "my data")
    with folder.claim(("marker",), "dataset"):
        (file := folder / "deep" / "100% é#1.gz").write(b"old")
        file.write(b"new content")
        (folder / "marker").write(b"")
        with pytest.raises(tdj.UserError, match="Another process is writing"), folder.claim(("marker",), "dataset"):
            pass
    shown = [child for child in folder.children(recursive=True) if child.name != ".lock"]
    assert [child.name for child in shown] == ["deep", "100% é#1.gz", "marker"]
    assert (file.size(), file.parent.is_folder(), str(file.parent.parent)) == (11, True, str(folder))
    assert pickle.loads(pickle.dumps(file)).read() == Location.of(str(shown[1])).read() == b"new content"
    with pytest.raises(tdj.UserError, match="already holds deep"), folder.claim(("other",), "run"):
        pass
    file.remove()
    assert not file.exists()
    with pytest.raises(tdj.UserError, match="Cannot read"):
        file.read()


def test_only_a_local_file_is_appended_to(s3, tmp_path):
    local, remote = Location.of(f"file://{tmp_path}/log"), Location.of(s3("bucket/log"))
    assert (local.is_local, str(local), remote.is_local) == (True, f"{tmp_path}/log", False)
    local.append(b"a")
    local.append(b"b")
    assert local.read() == b"ab"
    with pytest.raises(tdj.UserError, match="Cannot append"):
        remote.append(b"a")


def test_a_store_that_fails_in_mid_read_is_not_taken_for_a_corrupt_archive(s3, tmp_path):
    np.savez(tmp_path / "a.npz", observation=np.zeros(9))
    (file := Location.of(s3("bucket/vanishing.npz"))).write((tmp_path / "a.npz").read_bytes())
    with pytest.raises(tdj.TdjepaError, match="Cannot read"), file.open() as stream, open_archive(stream, file) as zip_:
        file.remove()
        zip_.read("observation.npy")


def test_ctrl_c_in_an_upload_leaves_a_whole_object(s3, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    (file := Location.of(s3("bucket/interrupted"))).write(b"old")

    def interrupted(*arguments, **options):
        stream = file.filesystem.open_output_stream(*arguments, **options)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        return stream

    with pytest.raises(KeyboardInterrupt):
        replace(file, filesystem=SimpleNamespace(type_name="s3", open_output_stream=interrupted)).write(b"new")
    assert file.read() == b"new"
    file.move(moved := file.parent / "aside" / "interrupted")
    assert (file.exists(), moved.read()) == (False, b"new")


@pytest.mark.parametrize(("status", "passing"), [(503, True), (500, True), (429, True), (None, True), (403, False)])
def test_an_outage_of_google_cloud_storage_is_told_from_a_refusal(status, passing):
    class Failing(BaseHTTPRequestHandler):
        def do_GET(self):
            if status:  # or else the connection is dropped
                self.send_error(status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = {"endpoint_override": f"127.0.0.1:{server.server_port}", "scheme": "http"}
        store = GcsFileSystem(anonymous=True, retry_time_limit=timedelta(milliseconds=1), **options)
        with pytest.raises(tdj.TdjepaError) as caught:
            Location(store, "bucket/file", Uri.parse("gs://bucket/file")).read()
        server.shutdown()
    assert isinstance(caught.value, Outage) == passing


def test_a_claim_that_wrote_nothing_leaves_nothing(s3):
    with (folder := Location.of(s3("bucket/unused"))).claim(("marker",), "dataset"):
        assert folder.exists()
    assert not folder.exists()


HOLD = """
import sys, time
from tdjepa_ray.runs.run import Run
from tdjepa_ray.storage import Location, leases
leases.SECONDS = 3.0
with Location.of(sys.argv[1]).claim((), "dataset"):
    print(flush=True)
    time.sleep(100)
"""


def test_a_live_writer_keeps_its_lease_and_a_killed_one_loses_it(s3, monkeypatch):
    monkeypatch.setattr(leases, "SECONDS", 3.0)
    folder = Location.of(s3("bucket/leased"))
    with subprocess.Popen([sys.executable, "-c", HOLD, str(folder)], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            with pytest.raises(tdj.UserError, match="Another process is writing"), folder.claim((), "dataset"):
                pass
        finally:
            writer.kill()
    [left] = folder.children()
    renewed = float(left.read())
    with folder.claim((), "dataset"):
        assert time.time() >= renewed + 3
        assert not left.exists()


def test_a_writer_that_slept_past_its_lease_goes_on_unless_another_took_over(s3, monkeypatch):
    folder, now = Location.of(s3("bucket/lapsed")), time.time
    threads = threading.active_count()
    with folder.claim((), "dataset"):
        (folder / "a").write(b"in time")
        monkeypatch.setattr(time, "time", lambda: now() + leases.SECONDS)
        (folder / "a").write(b"late, but no other writer has come")
        next(child for child in folder.children() if child.name.endswith(leases.SUFFIX)).remove()  # as one would
        monkeypatch.setattr(time, "time", lambda: now() + 2 * leases.SECONDS)
        for change in ((folder / "a").remove, lambda: (folder / "deep" / "b").write(b"late")):
            with pytest.raises(tdj.TdjepaError, match="could not be renewed"):
                change()
    assert [child.name for child in folder.children()] == ["a"]
    assert threading.active_count() <= threads


@pytest.mark.parametrize("text", [f"{KEY}:{SECRET}@bucket/data", f"{KEY}:secret@bucket/data"])
def test_a_uri_with_a_secret_is_refused_without_showing_it(tdjepa, s3, text):
    refused = tdjepa("data", "info", s3(text))
    refused.assert_refused("AWS_SECRET_ACCESS_KEY")
    assert "secret+" not in refused.err
    assert KEY not in refused.err


def test_a_store_that_cannot_be_used_is_explained(tdjepa, s3, monkeypatch):
    def collect(out):
        return tdjepa("data", "collect", "pointmass", "--episodes", 1, "--out", out)

    collect(s3("buckte/data")).assert_refused("bucket 'buckte'", "does not exist")
    collect(s3("bucket/data") + "&regoin=x").assert_refused("regoin")
    collect("s4://bucket/data").assert_refused("Unrecognized filesystem")
    tdjepa("data", "info", s3("bucket/nothing")).assert_refused("s3://bucket/nothing?", "does not exist")
    collect(uri(f"127.0.0.1:{free_port()}", "bucket/data")).assert_refused("does not answer", "endpoint")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    collect(s3("bucket/data")).assert_refused("access is denied", "credentials")


def test_a_dataset_goes_from_s3_to_s3_and_trains_from_there(cluster, tdjepa, s3, tmp_path):
    buffer = write_exorl(tmp_path / "buffer", [exorl_episode(20, seed, sizes=(3, 2, 1)) for seed in range(3)])
    Location.of(s3("bucket/rnd.zip")).write(Path(shutil.make_archive(tmp_path / "rnd", "zip", buffer)).read_bytes())
    made = tdj.data.import_(s3("bucket/rnd.zip"), s3("bucket/imported"))
    assert (made["path"], made["transitions"]) == (s3("bucket/imported"), 60)
    assert pq.read_table(made["path"]).num_rows == 63
    assert json.loads(tdjepa("data", "info", made["path"], "--json").out)["content_hash"] == made["content_hash"]

    run = s3("bucket/run")
    assert tdj.train(made["path"], run, steps=10, set=tiny()).run == run
    assert tdj.train(made["path"], run, steps=20).step == tdj.load(run).step == 20
    assert [line["step"] for line in Run.open(run).metrics.read()] == [10, 20]
    assert tdjepa("report", run).status == 0
    assert (Location.of(run) / "report.html").exists()
    config = (Location.of(run) / "config.json").read().decode()
    assert json.loads(config)["data"]["location"] == made["path"]
    assert SECRET not in config + (Location.of(made["path"]) / "_manifest.json").read().decode()


@pytest.mark.slow
def test_every_command_takes_a_run_on_s3(cheetah_data, tdjepa, s3):
    run, tuned = s3("bucket/zero-shot"), s3("bucket/tuned")
    scores = tdj.train(cheetah_data, run, steps=10, set=tiny()).evaluation
    assert tdj.eval(run)["tasks"] == scores["tasks"]
    assert tdjepa("prompt", run, "--task", "run", "--force", "--out", s3("bucket/run.onnx")).status == 0
    assert Location.of(s3("bucket/run.onnx")).size() > 1000
    for steps in (20, 40):
        result = tdj.finetune(run, tuned, task="run", mode="online", steps=steps, set={"warmup_steps": 20})
        assert tdj.data.info(result.collected)["transitions"] == 20 + steps
