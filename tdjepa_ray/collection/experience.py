"""What an online run collects: an ordinary dataset of its ended episodes, and in each checkpoint the open ones."""

from collections.abc import Callable, Hashable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tdjepa_ray.datasets.dataset import MANIFEST, arrivals
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.datasets.rows import (
    Rows,
    check_finite,
    from_table,
    join_episodes,
    read_parquet,
    split_episodes,
    to_parquet,
)
from tdjepa_ray.datasets.writer import SHARD_BYTES, Summary, encode, manifest_of, read_summary
from tdjepa_ray.methods.finetune import FinetuneSettings
from tdjepa_ray.runs.checkpoints import OPEN_EPISODES
from tdjepa_ray.runs.run import Run
from tdjepa_ray.training.replay.recent import Piece


class Experience:
    """A shard is named after the checkpoint that precedes it, so the next checkpoint commits it."""

    def __init__(self, run: Run, domain: str, label: Callable[[Rows], np.ndarray]) -> None:
        settings = run.config.typed_settings()
        assert isinstance(settings, FinetuneSettings)
        self._folder, self._config, self._settings, self._label = run.collected, run.config, settings, label
        details = {"explorer": "finetune", "task": (run.config.tasks or [""])[0], "seed": settings.seed}
        self._origin = Origin(kind="collected", self_collected=True, domain=domain, details=details)
        self._shards: dict[str, Summary] = {}
        self._open: dict[Hashable, list[Rows]] = {}  # each fragment's first row repeats the last of the one before
        self._ended: list[Rows] = []
        self._committed = self.transitions = 0

    def rewind(self, step: int, checkpoint: dict[str, bytes] | None) -> None:
        """Go back to what `checkpoint` holds. The episodes that were open there are cut short."""
        self._committed = step
        files = [file for file in self._folder.children() if file.name.startswith("part-")]
        kept = [file for file in files if int(file.name.split("-")[1]) < step]
        self._shards = {file.name: read_summary(file) for file in kept}
        self._publish()
        for file in files[len(kept) :]:
            file.remove()
        if checkpoint and OPEN_EPISODES in checkpoint:
            rows = from_table(pq.read_table(pa.BufferReader(checkpoint[OPEN_EPISODES])))
            self._ended = split_episodes({name: values for name, values in rows.items() if name != "episode"})
        self.transitions = sum(each.transitions for each in self._shards.values())
        self.transitions += sum(len(episode["action"]) - 1 for episode in self._ended)

    def latest(self) -> Iterator[list[Piece]]:
        """After `rewind`: enough to fill the online buffer, oldest first."""
        names, count = [], 0
        for name in reversed(self._shards):
            if count < self._settings.online_size:
                names.append(name)
                count += self._shards[name].transitions
        stored = (split_episodes(read_parquet(self._folder / name)) for name in reversed(names))
        for episodes in chain(stored, [self._ended]):
            yield [piece for episode in episodes for piece in self._pieces(episode, 0)]

    def add(self, episode: Hashable, rows: Rows, ended: bool) -> list[Piece]:
        """Take in the next steps of an episode, and return them as the learner holds them."""
        fragments = self._open.setdefault(episode, [])
        fragments.append(rows)
        count = len(rows["action"]) - 1
        self.transitions += count
        lead = self._settings.stack + self._settings.horizon
        recent = _joined(fragments[-lead - 1 :])
        pieces = self._pieces(recent, len(recent["action"]) - 1 - count)
        if ended:
            self.end(lambda key: key == episode)
        return pieces

    def end(self, which: Callable[[Hashable], bool]) -> None:
        """Those episodes will get no more steps."""
        self._ended += [_joined(self._open.pop(key)) for key in list(self._open) if which(key)]
        if sum(values.nbytes for episode in self._ended for values in episode.values()) >= SHARD_BYTES:
            self._write_shard()

    def commit(self, step: int, write: Callable[[dict[str, bytes]], None]) -> None:
        """`write` makes the checkpoint of `step`, with these further files."""
        if step == self._settings.steps:
            self.end(lambda _: True)
        self._write_shard()
        episodes = [_joined(fragments) for fragments in self._open.values()]
        write({OPEN_EPISODES: to_parquet(join_episodes(episodes, 0))} if episodes else {})
        self._committed = step
        self._publish()

    def _pieces(self, rows: Rows, known: int) -> list[Piece]:
        """For the transitions after the first `known`. A sequence may begin among those, now that it has its end."""
        s, size = self._settings, len(rows["action"])
        arrived = arrivals({"episode": np.zeros(size, np.int64)} | rows)
        reward = np.append(np.float64(0), self._label({name: values[1:] for name, values in arrived.items()}))
        columns = {"observation": rows["pixels" if s.pixels else "observation"], "reward": reward}
        columns |= {name: rows[name] for name in ("action", "terminated")}
        pieces = []
        for new in range(known, size - 1, s.fragment_steps):
            start = max(0, new - s.horizon + 1)
            first = max(0, start - max(0, s.stack - 1))
            part = {name: values[first : new + s.fragment_steps + 1] for name, values in columns.items()}
            pieces.append(Piece(part, start - first))
        return pieces

    def _write_shard(self) -> None:
        if self._ended:
            rows = join_episodes(self._ended, sum(len(each.rows_by_episode()) for each in self._shards.values()))
            check_finite(rows, self._origin.domain)
            file = self._folder / f"part-{self._committed:09d}-{len(self._shards):06d}.parquet"
            file.write(encode(rows))
            self._shards[file.name], self._ended = read_summary(file), []

    def _publish(self) -> None:
        if self._shards:
            data = self._config.data
            manifest = manifest_of(self._shards, self._origin, data.action_bounds, data.action_levels)
            (self._folder / MANIFEST).write_model(manifest)
        else:
            (self._folder / MANIFEST).remove()


def _joined(fragments: list[Rows]) -> Rows:
    """A row that two fragments share has its action in the later one."""
    *earlier, last = fragments
    return {name: np.concatenate([*(each[name][:-1] for each in earlier), last[name]]) for name in last}
