"""How long `tdjepa data import` takes, and in how much memory, at sizes ten times apart."""

import io
import shutil
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import tdjepa_ray as tdj
from benchmarks.processes import tdjepa
from benchmarks.suite import Bench, Table
from tdjepa_ray.datasets.rows import Rows, numbering, to_table

_STEPS = 1000


def importing(bench: Bench) -> Table:
    """`tdjepa data import` of walker episodes, from the command to its exit"""
    episodes = walker_episodes(8)
    for name, write in WRITERS.items():
        for count in (5, 500, 5000):
            (folder := bench.scratch / f"{name}-{count}").mkdir(parents=True)
            write(folder / name, [episodes[k % len(episodes)] for k in range(count)])
            measured = tdjepa("data", "import", folder / name, "--out", folder / "data", memory=True)
            row = {"input": name, "episodes": count, "MB": f"{(folder / name).stat().st_size / 1e6:.0f}"}
            shutil.rmtree(folder)
            yield row | {"seconds": f"{measured.seconds:.1f}", "peak GB": f"{measured.peak_bytes / 1e9:.1f}"}


def walker_episodes(count: int) -> list[Rows]:
    """Simulated, so that they compress as real ones do."""
    walker = tdj.domain("walker")
    simulator, observations, states = walker.simulator(range(count)), [], []
    actions = np.random.default_rng(0).uniform(-1, 1, (_STEPS + 1, count, walker.action_size)).astype(np.float32)
    for action in actions:
        observations.append(simulator.observation().copy())
        states.append(simulator.physics().copy())
        simulator.step(action)
    columns = {"observation": np.array(observations), "action": actions, "physics": np.array(states)}
    return [{name: values[:, k] for name, values in columns.items()} for k in range(count)]


def _exorl(file: Path, episodes: list[Rows]) -> None:
    packed: dict[int, bytes] = {}
    ones = np.ones((_STEPS + 1, 1), np.float32)
    with zipfile.ZipFile(file, "w") as archive:
        for number, episode in enumerate(episodes):
            if id(episode) not in packed:
                arrays = episode | {"action": np.pad(episode["action"][:-1], ((1, 0), (0, 0)))}
                np.savez_compressed(content := io.BytesIO(), reward=ones, discount=ones, **arrays)
                packed[id(episode)] = content.getvalue()
            archive.writestr(f"buffer/episode_{number:06d}_{_STEPS}.npz", packed[id(episode)])


def _logs(episodes: list[Rows]) -> Iterator[Rows]:
    for number, episode in enumerate(episodes):
        yield numbering(np.array([_STEPS + 1]), number) | {"obs": episode["observation"], "action": episode["action"]}


def _parquet(file: Path, episodes: list[Rows]) -> None:
    tables = list(map(to_table, _logs(episodes)))
    pq.write_table(pa.concat_tables(tables), file, use_dictionary=False)


def _csv(file: Path, episodes: list[Rows]) -> None:
    with file.open("wb") as stream:
        for number, log in enumerate(_logs(episodes)):
            entries = {f"{name}_{k}": entry for name in ("obs", "action") for k, entry in enumerate(log.pop(name).T)}
            pa.csv.write_csv(pa.table(log | entries), stream, pa.csv.WriteOptions(include_header=not number))


WRITERS: dict[str, Callable[[Path, list[Rows]], None]] = {"exorl.zip": _exorl, "log.parquet": _parquet, "log.csv": _csv}
