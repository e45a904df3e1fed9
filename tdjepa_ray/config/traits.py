"""What a dataset is like, and the settings that follow from it. docs/training.md gives the reasons."""

import math
from dataclasses import dataclass

_NARROW_BELOW, _NARROW_WITHOUT_STATES = 0.3, 0.5
_GENTLE_PULL, _BROAD_FROM, _FADE = 0.05, 0.56, 0.04
_SHORTEST_HORIZON, _LONGEST_HORIZON, _HALF_LIVES = 50, 100, 8
_FEW_ACTIONS, _MANY_ACTIONS = 2, 6
_FEWEST_STEPS, _MOST_STEPS = 3000, 12_000


@dataclass(frozen=True)
class Traits:
    transitions: int
    width: int | None  # entries of a state and an action together. None: there are only frames.
    action_spread: float
    half_life: int | None
    episode_length: float
    terminal: bool  # it has terminal states
    actions: int

    @property
    def narrow(self) -> bool:
        """It tried few actions in each state."""
        return self.action_spread < (_NARROW_BELOW if self.width else _NARROW_WITHOUT_STATES)

    @property
    def gentle_pull(self) -> float:
        """The `bc_weight` for data that is not narrow. It fades where actions are as broad as noise, or few."""
        shares = (
            (_BROAD_FROM - self.action_spread) / _FADE,
            (self.actions - _FEW_ACTIONS) / (_MANY_ACTIONS - _FEW_ACTIONS),
        )
        return round(_GENTLE_PULL * math.prod(min(max(share, 0), 1) for share in shares), 3)

    @property
    def discount(self) -> float:
        horizon = min(max(_HALF_LIVES * (self.half_life or 0), _SHORTEST_HORIZON), _LONGEST_HORIZON)
        # Episodes that end by themselves are short under a poor policy, and say nothing of how long a task is.
        return round(1 - 1 / (horizon if self.terminal else min(horizon, max(self.episode_length / 2, 10))), 3)

    @property
    def steps(self) -> int:
        """For `small` from states."""
        wanted = int(round(4 * math.sqrt(self.transitions * (self.width or 0)), -3))
        return min(max(wanted, _FEWEST_STEPS), _MOST_STEPS)
