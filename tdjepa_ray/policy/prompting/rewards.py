"""The user's own rewards: Python functions, functions in a file, and columns of the data."""

import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tdjepa_ray.digests import function_digest
from tdjepa_ray.errors import UserError, unknown
from tdjepa_ray.runs.config import DataFacts

RewardFunction = Callable[[Mapping[str, np.ndarray]], ArrayLike]
Asked = RewardFunction | str  # the text is FILE.py:NAME or a column's name
Rewards = Asked | Sequence[Asked] | Mapping[str, Asked]


class ZeroReward(UserError):
    pass


@dataclass(frozen=True)
class Reward:
    name: str
    function: RewardFunction
    source: str  # as the user would ask for it again
    digest: str = ""  # of its code, taken where that can be read
    entries: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # where each imported column now lies

    @classmethod
    def of(cls, asked: Asked, name: str | None = None) -> Reward:
        if isinstance(asked, Reward):
            return asked
        if callable(asked):
            own = getattr(asked, "__name__", "<>")
            name = name or ("function" if own.startswith("<") else own)
            return cls(name, asked, "a Python function", function_digest(asked))
        if not isinstance(asked, str):
            raise UserError(f"A reward must be a function, FILE.py:NAME or a column, not {type(asked).__name__}.")
        file, colon, inner = asked.strip().rpartition(":")
        if colon and file.endswith(".py"):
            function = _from_file(Path(file).expanduser(), inner)
            return cls(name or inner, function, asked, function_digest(function))
        if asked.strip().endswith(".py"):
            raise UserError(f"--reward {asked} names no function. Write it as {asked}:NAME.")
        return cls(name or asked, itemgetter(asked), asked)

    def on(self, data: DataFacts) -> Self:
        """Finding each column that `data` was imported from under its own name."""
        names = {
            column: data.source.entry_names(column, len(data.names(column))) for column in ("action", "observation")
        }
        return replace(self, entries={name: (key, k) for key in names for k, name in enumerate(names[key] or ())})

    def __call__(self, arrivals: Mapping[str, np.ndarray], where: str = "the data") -> np.ndarray:
        """One finite float64 for each state."""
        return checked_reward(self.unchecked(arrivals, where), len(arrivals["action"]), self.name)

    def unchecked(self, arrivals: Mapping[str, np.ndarray], where: str = "the data") -> ArrayLike:
        """The function gets copies, so it may change them."""
        batch = dict(arrivals)
        batch |= {
            name: batch[key][:, k] for name, (key, k) in self.entries.items() if key in batch and name not in batch
        }
        try:
            with redirect_stdout(sys.stderr):
                return self.function({name: column.copy() for name, column in batch.items()})
        except KeyError as error:
            columns = ", ".join(batch)
            raise UserError(f"The reward {self.name} reads {error}, but {where} has only: {columns}.") from error
        except Exception as error:
            raise UserError(f"The reward {self.name} raised {_one_line(error)}") from error


def own_rewards(asked: Rewards | None) -> list[Reward]:
    if isinstance(asked, Mapping):
        return [Reward.of(each, name) for name, each in asked.items()]
    return [Reward.of(each) for each in (asked if isinstance(asked, list | tuple) else [asked]) if each is not None]  # type: ignore[arg-type]


def checked_reward(values: object, count: int, name: str) -> np.ndarray:
    """`count` finite numbers, as float64."""
    try:
        reward = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"The reward {name} must be numbers: {error}.") from None
    if reward.shape not in ((count,), (count, 1)):
        raise UserError(f"The reward {name} has the shape {list(reward.shape)}. It must be [{count}], one per state.")
    if not np.isfinite(reward).all():
        raise UserError(f"The reward {name} is NaN or infinite on {(~np.isfinite(reward)).sum()} of {count} states.")
    return reward.reshape(count)


def not_all_zero(reward: np.ndarray, name: str) -> np.ndarray:
    if not reward.any():
        raise ZeroReward(
            f"The reward {name} is zero on all {len(reward):,} sampled states, so nothing tells the agent what to do. "
            "Choose another task, or use data that reaches this one."
        )
    return reward


def _from_file(file: Path, name: str) -> RewardFunction:
    """The file becomes no importable module, so its functions travel whole to workers that cannot see it."""
    if not file.is_file():
        raise UserError(f"{file} does not exist. Name a reward as FILE.py:NAME.")
    try:
        with redirect_stdout(sys.stderr):
            found = runpy.run_path(str(file))
    except Exception as error:
        raise UserError(f"Running {file} raised {_one_line(error)}") from error
    if not callable(found.get(name)):
        raise unknown(f"function of {file}", name, [key for key, value in found.items() if callable(value)])
    return found[name]


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}."
