"""`data fetch`, against a server on loopback that has the layout of the real hosts."""

import hashlib
import io
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import exorl_episode, need_rendering

import tdjepa_ray as tdj
from tdjepa_ray.collection.replay import replayed
from tdjepa_ray.datasets.rows import from_table, join_episodes
from tdjepa_ray.datasets.writer import WriteJob
from tdjepa_ray.importing.fetching import published
from tdjepa_ray.importing.fetching.download import Download
from tdjepa_ray.importing.fetching.excerpts import first_episodes
from tdjepa_ray.storage import cache_folder

CONTENT = np.random.default_rng(0).bytes(600_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, asked = self.server, self.headers["Range"]
        host.requests.append((self.path, asked))
        content, limit = host.files.get(self.path.partition("?")[0]), host.limits.pop(0) if host.limits else None
        start = int(asked.removeprefix("bytes=").rstrip("-")) if asked and host.ranges else 0
        if content is None or limit == 0 or start >= len(content):
            return self.send_error(404 if content is None else 503 if limit == 0 else 416)
        self.send_response(206 if asked and host.ranges else 200)
        if asked and host.ranges:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        if host.etags:
            self.send_header("ETag", f'"{hashlib.md5(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start:][:limit])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves `files`. Each of `limits` breaks one response off after that many bytes, and 0 refuses one."""
    monkeypatch.setenv("TDJEPA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tdjepa_ray.importing.fetching.download.RETRIES", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={}, requests=[], limits=[], ranges=True, etags=True)
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}", lambda *arguments: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(tdjepa, host, tmp_path):
    """The command, which never runs without --from."""
    return lambda name, *options, source=host.url, out=tmp_path / "data": tdjepa(
        "data", "fetch", name, "--out", out, "--from", source, *options
    )


def download(host):
    return Download(f"{host.url}/a.zip", "a.zip").get(lambda *sizes: None).read()


def interrupted(host):
    host.files["/a.zip"], host.limits = CONTENT, [2**18, 0]
    with pytest.raises(tdj.TdjepaError, match=r"503.*same command"):
        download(host)
    host.requests.clear()


def saved(**arrays):
    np.savez_compressed(content := io.BytesIO(), **arrays)
    return content.getvalue()


def exorl_zip(episodes):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for k, episode in enumerate(episodes):
            archive.writestr(f"buffer/episode_{k:06d}_{len(episode['action']) - 1}.npz", saved(**episode))
        archive.writestr("video/0.mp4", b"not needed")
    return content.getvalue()


def pointmass_episodes(count, steps=5):
    episodes = [exorl_episode(steps, seed, sizes=(4, 2, 4)) for seed in range(count)]
    for episode in episodes:
        episode["physics"][0], episode["reward"] = (-0.2, 0.2, 0, 0), np.tile(episode["reward"], 4)
    return episodes


def ant_arrays(episodes=3, steps=4):
    random, rows = np.random.default_rng(0), episodes * (steps + 1)
    state = (tdj.domain("antmaze-large").simulator([0]).physics() + random.normal(0, 0.01, (rows, 29))).astype("f")
    actions, last = random.uniform(-1, 1, (rows, 8)).astype("f"), np.arange(rows) % (steps + 1) == steps
    return {"observations": state, "actions": actions, "terminals": last, "qpos": state[:, :15], "qvel": state[:, 15:]}


def rows_of(folder):
    return from_table(pq.read_table(folder))


def test_the_13_datasets_have_their_published_addresses():
    addresses = {name: f"{each.hosts[0]}/{each.archive(False)}" for name, each in published.PUBLISHED.items()}
    assert len(set(addresses.values())) == 13
    assert addresses["pointmass"] == "https://dl.fbaipublicfiles.com/exorl/point_mass_maze/rnd.zip"
    assert addresses["scene-play-v0"] == "https://rail.eecs.berkeley.edu/datasets/ogbench/scene-play-v0.npz"
    assert published.published("Scene").archive(True) == "visual-scene-play-v0.npz"
    assert published.published("point_mass_maze").archive(True) == "point_mass_maze/rnd.zip"
    assert {each.domain for each in published.PUBLISHED.values()} == set(tdj.domains.DOMAINS)


@pytest.mark.parametrize("etags", [True, False])
def test_an_interrupted_download_continues_and_a_finished_one_is_kept(host, etags):
    host.etags = etags
    interrupted(host)
    host.limits = [2**18]  # which breaks it off once more
    assert download(host) == download(host) == CONTENT
    assert [asked for _, asked in host.requests] == [f"bytes={3 * 2**16}-", f"bytes={6 * 2**16}-"]


@pytest.mark.parametrize(
    ("ranges", "etags", "changed"),
    [
        (False, True, CONTENT),
        (True, True, b"x" + CONTENT[1:]),
        (True, False, CONTENT[::-1]),
        (True, False, b"x" + CONTENT[1:] + b"longer"),
        (True, False, b"shorter"),
    ],
    ids=["no ranges", "new tag", "other bytes", "longer", "shorter"],
)
def test_a_download_that_cannot_continue_starts_again(host, ranges, etags, changed):
    host.ranges, host.etags = ranges, etags
    interrupted(host)
    host.files["/a.zip"] = changed
    assert download(host) == changed


def test_a_download_waits_ever_longer_but_not_for_a_missing_file(host, monkeypatch):
    pauses = []
    monkeypatch.setattr("tdjepa_ray.importing.fetching.download.RETRIES", 3)
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=pauses.append))
    with pytest.raises(tdj.UserError, match="404"):
        download(host)
    host.files["/a.zip"], host.limits = CONTENT, [0, 0, 0, 0, 0, 0, 2**18, 0]
    with pytest.raises(tdj.TdjepaError, match="503"):
        download(host)
    assert (download(host), pauses) == (CONTENT, [1, 2, 4, 1, 2, 1])


def test_a_mirror_stands_in_for_a_host_that_is_down(host, tmp_path, monkeypatch):
    monkeypatch.setattr(published, "_OGBENCH", tuple(f"{host.url}/{name}" for name in ("own", "few", "all")))
    host.files, host.limits = {f"/{name}/cube-double-play-v0.npz": b"other" for name in ("own", "all")}, [0]
    with pytest.raises(tdj.UserError, match=r"/all/cube-double.*SHA-256.*a73d1a33"):
        tdj.data.fetch("cube-double", tmp_path / "data")
    assert [path.split("/")[1] for path, _ in host.requests] == ["own", "few", "all"]
    with pytest.raises(tdj.UserError, match=r"/own/scene.*404"):
        tdj.data.fetch("scene", tmp_path / "data")


def test_a_replay_follows_the_simulator_with_the_quadrupeds_action_mapping():
    domain, random, episodes = tdj.domain("quadruped"), np.random.default_rng(0), []
    for seed, steps in enumerate([6, 3, 6]):
        simulator, actions, states = domain.simulator([seed]), random.uniform(-1, 1, (steps + 1, 12)).astype("f"), []
        for action in actions:
            states.append((simulator.observation()[0], simulator.physics()[0]))
            simulator.step(action[None])
        observation, physics = map(np.array, zip(*states, strict=True))
        episodes.append({"observation": observation, "physics": physics, "action": actions})
    true = join_episodes(episodes, 5)
    stale = {"observation": 0 * true["observation"], "physics": true["physics"] * (true["step"] == 0)[:, None]}
    found = replayed(domain, true | stale | {"reward": np.ones(18)})
    assert list(found) == list(true)
    for name in true:
        assert found[name] == pytest.approx(true[name], abs=1e-5)


@pytest.mark.parametrize("count", range(1, 10))
def test_jobs_are_cut_off_after_any_episode(count):
    shards = [{"episode": np.repeat(numbers, 2)} for numbers in ([0, 1], [2, 3, 4], [5], [6, 7], [8, 9])]
    jobs = [WriteJob(range(a, b), lambda a=a, b=b: shards[a:b]) for a, b in ((0, 1), (1, 4), (4, 5))]
    made = [pair for job in first_episodes(jobs, count) for pair in zip(job.shards, job.produce(), strict=True)]
    assert [index for index, rows in made if len(rows["episode"])] == list(range(len(made)))
    assert np.concatenate([rows["episode"] for _, rows in made]).tolist() == np.repeat(range(count), 2).tolist()


def test_exorl_is_replayed_unless_told_not_to_and_is_downloaded_once(cluster, fetch, host, tmp_path):
    episodes = pointmass_episodes(3)
    host.files["/point_mass_maze/rnd.zip"] = exorl_zip(episodes)
    first = fetch("pointmass")
    assert (first.status, "replayed True" in first.out, "from today's simulator" in first.out) == (0, True, True)
    assert "not the published 10,000" in first.err
    info = tdj.data.fetch("pointmass", tmp_path / "stored", from_=host.url, replay=False, episodes=2)
    assert (info["episodes"], info["source"]["details"]["replayed"], info["drift"]["median"] > 0.1) == (2, False, True)
    stored, played = rows_of(tmp_path / "stored"), rows_of(tmp_path / "data")
    assert np.array_equal(stored["physics"][6:], episodes[1]["physics"])
    assert np.array_equal(stored["reward"][6:], episodes[1]["reward"])
    assert np.array_equal(played["action"][:12], stored["action"])
    assert "reward" not in played

    shutil.rmtree(cache_folder().path)
    info = tdj.data.fetch("pointmass", tmp_path / "data", from_=host.url)
    assert (info["transitions"], info["source"]["self_collected"], info["drift"]["largest"] < 1e-12) == (
        15,
        False,
        True,
    )
    fetch("pointmass", "--no-replay").assert_refused("replayed=True, not False")
    fetch("pointmass", "--pixels").assert_refused("pixels=False, not True")
    fetch("pointmass", out=tmp_path / "stored").assert_refused("replayed=False")
    fetch("pointmass", "--no-replay", out=tmp_path / "stored").assert_refused("episodes=2, not 3")
    fetch("walker").assert_refused("dataset=pointmass, not walker")
    assert host.requests == [("/point_mass_maze/rnd.zip", None)]


def test_exorl_with_pixels_is_drawn_from_the_replay(cluster, fetch, host, tmp_path):
    need_rendering()
    (file := tmp_path / "any name").write_bytes(exorl_zip(pointmass_episodes(2, steps=2)))
    for _ in range(2):
        assert fetch("pointmass", "--pixels", "--episodes", 1, source=file).status == 0
    rows = rows_of(tmp_path / "data")
    assert rows["pixels"].shape == (3, 64, 64, 3)
    assert rows["physics"][:, :2] == pytest.approx(np.tile([-0.2, 0.2], (3, 1)), abs=0.01)
    assert np.ptp(rows["pixels"]) > 100


def test_ogbench_is_taken_as_published_from_states_or_pixels(cluster, fetch, host, tmp_path):
    arrays = ant_arrays()
    frames = np.random.default_rng(0).integers(0, 256, (15, 64, 64, 3), np.uint8)
    (tmp_path / "antmaze-large-stitch-v0.npz").write_bytes(saved(**arrays))
    host.files["/visual-antmaze-large-stitch-v0.npz"] = saved(**arrays | {"observations": frames})
    info = tdj.data.fetch("antmaze-large-stitch", tmp_path / "states", from_=tmp_path)
    assert (info["domain"], info["source"]["details"]["replayed"]) == ("antmaze-large", False)
    assert np.array_equal(rows_of(tmp_path / "states")["observation"], arrays["observations"])
    assert fetch("antmaze-large-stitch", "--pixels", "--episodes", 2).status == 0
    assert np.array_equal(rows_of(tmp_path / "data")["pixels"], frames[:10])


def test_a_bad_download_is_named_and_dropped_but_the_users_file_is_kept(fetch, host, tmp_path, monkeypatch):
    host.files = {"/walker/rnd.zip": b"<html>Log in</html>", "/cube-single-play-v0.npz": b"other"}
    host.files["/cheetah/rnd.zip"] = exorl_zip([exorl_episode()])
    fetch("walker").assert_refused("not an archive", "was deleted")
    fetch("cheetah").assert_refused("observation has 24 entries", "17")
    fetch("cube-single").assert_refused("SHA-256", hashlib.sha256(b"other").hexdigest(), "80f3b6fd")
    assert [file.name for file in (tmp_path / "cache").rglob("*.[zn][ip][pz]")] == []
    (mine := tmp_path / "cube.npz").write_bytes(b"other")
    fetch("cube-single", source=mine).assert_refused("SHA-256")
    monkeypatch.setitem(published.SHA256, "cube-single-play-v0.npz", hashlib.sha256(b"other").hexdigest())
    fetch("cube-single", source=mine).assert_refused("not an archive")
    assert mine.read_bytes() == b"other"
    assert not (tmp_path / "data").exists()


def test_bad_requests_are_refused_before_any_download(fetch, host, tmp_path):
    fetch("waker").assert_refused("Did you mean 'walker'")
    fetch("walker", "--episodes", 10_001).assert_refused("from 1 to 10,000")
    fetch("walker", source=tmp_path).assert_refused("walker/rnd.zip does not exist")
    fetch("walker", source="http://").assert_refused("not a valid address")
    (tmp_path / "thesis.tex").write_text("mine")
    fetch("walker", out=tmp_path).assert_refused("is not a dataset")
    assert host.requests == []


def test_a_failed_download_names_the_cause_but_no_secret(fetch, host):
    source = host.url.replace("//", "//me:hunter2@") + "/mirror/?signature=hunter2"
    (missing := fetch("walker", source=source)).assert_refused(f"{host.url}/mirror/walker/rnd.zip", "404", "--from")
    host.shutdown()
    host.server_close()
    dead = fetch("walker", source=source)
    assert (dead.status, "Connection refused" in dead.err) == (1, True)
    assert "hunter2" not in missing.err + dead.err


@pytest.mark.parametrize(("free", "fix"), [(500_000, "TDJEPA_CACHE"), (1_000_000, "--out")])
def test_a_full_disk_is_found_out_before_the_download(fetch, host, tmp_path, monkeypatch, free, fix):
    host.files["/walker/rnd.zip"] = CONTENT
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    fetch("walker").assert_refused("GB free", fix)
    assert not list(tmp_path.rglob("*.part"))
