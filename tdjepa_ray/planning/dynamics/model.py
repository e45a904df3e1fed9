"""A run's predictors, with what is needed to imagine episodes and how far they can be believed."""

from collections.abc import Callable
from typing import Self

import safetensors.torch
import torch
from torch import Tensor, nn

from tdjepa_ray.networks import Standardiser
from tdjepa_ray.planning.dynamics.history import History
from tdjepa_ray.planning.dynamics.predictors import Predictors
from tdjepa_ray.planning.dynamics.regression import choose_history, excitation, steady_actions
from tdjepa_ray.planning.dynamics.trajectories import Trajectories, spaced

HORIZONS = (1, 10, 50)  # at which errors are shown
_STARTS, _FEWEST_EPISODES, _CHECKED = 256, 8, 512
_MOST_RESIDUALS, _RESIDUAL_NUMBERS, _WILD = 5000, 100_000, 6.0
_BELIEVED = 0.7  # a prediction's error, as a share of that of guessing the mean or no change, whichever is less
_QUIET_WINDOW = 30
_PILOT = 6  # one update in so many goes to a first fit without history, which history must improve on


class WorldModel(nn.Module):
    starts: Tensor  # [·, history]: where the logged episodes began
    histories: Tensor  # [·, history]: from all over the data
    residuals: Tensor  # [members, ·, state]: consecutive held-out errors, which stand in for noise and disturbances
    errors: Tensor  # [predictors | linear | nothing changes, steps ahead, state]: held out, as root mean squares
    steady: Tensor  # [state + 1, action]: from a state to the action that keeps it there
    excitation: Tensor  # [action]
    chatter: Tensor  # [action]: the mean change of a logged action, in the log's quieter stretches
    usual_disagreement: Tensor
    episode_length: Tensor

    def __init__(self, predictors: Predictors, standardise: Standardiser, facts: dict[str, Tensor]) -> None:
        super().__init__()
        self.predictors, self.standardise, self.layout = predictors, standardise, predictors.layout
        for name, value in facts.items():
            self.register_buffer(name, value.contiguous())
        self.requires_grad_(False)

    @classmethod
    @torch.no_grad()
    def fit(cls, data: Trajectories, updates: int, seed: int, tell: Callable[[int], None] = lambda done: None) -> Self:
        random = torch.Generator().manual_seed(seed)
        pilot, spent = Predictors(History(data.states.shape[1], data.actions.shape[1]), random), updates // _PILOT
        pilot.fit(data, spent, random, tell)
        predictors = Predictors(layout := choose_history(data, lambda *rows: pilot.each(*rows).mean(0)), random)
        predictors.fit(data, updates - spent, random, lambda done: tell(spent + done))
        anywhere = spaced(data.rows(False, layout.rows), _STARTS)
        firsts = spaced(data.firsts[data.after[data.firsts] > 0], _STARTS)
        steady = steady_actions(data, layout)
        begun = data.states[firsts]
        histories = data.histories(anywhere, layout)
        facts = {
            "starts": layout.at_rest(begun, _affine(begun, steady)) if len(firsts) >= _FEWEST_EPISODES else histories,
            "histories": histories.clone(),
            "residuals": _residuals(predictors, data),
            "errors": _errors(predictors, data),
            "steady": steady,
            "excitation": torch.tensor(excitation(data)),
            "chatter": _chatter(data),
            "usual_disagreement": torch.tensor(1.0),
            "episode_length": (data.before + data.after).median(),
        }
        model, answers = cls(predictors, data.standardise, facts), predictors.each(histories, data.actions[anywhere])
        model.usual_disagreement = model.disagreement(answers, answers.roll(1, 0)).quantile(0.95).clamp_min(1e-3)
        return model

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        state = safetensors.torch.load(content)
        layout = History(*state.pop("layout").tolist())
        facts = {name: value for name, value in state.items() if "." not in name}
        model = cls(Predictors(layout, torch.Generator()), Standardiser(layout.state_size), facts)
        model.load_state_dict(state)
        return model

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(self.state_dict() | {"layout": torch.tensor([*vars(self.layout).values()])})

    def raw(self, state: Tensor) -> Tensor:
        """A standardised state in the data's units."""
        return torch.addcmul(self.standardise.mean, state, self.standardise.deviation)

    def steady_action(self, state: Tensor) -> Tensor:
        return _affine(state, self.steady)

    def disagreement(self, state: Tensor, other: Tensor) -> Tensor:
        """Between two members' predictions. On logged steps it is seldom above 1."""
        return ((state - other).abs() / self.typical_step.clamp_min(1e-3)).mean(-1) / self.usual_disagreement

    @property
    def typical_step(self) -> Tensor:
        return self.errors[-1, 0]

    @property
    def noise(self) -> Tensor:
        """[state]: the typical one-step error, which no controller can remove."""
        return self.residuals.abs().mean((0, 1))

    @property
    def believed_steps(self) -> int:
        """How far ahead held-out rollouts stay clearly better than guessing."""
        own, _, unchanged = self.errors
        varies = unchanged[-1] > 1e-6
        good = (own / unchanged.clamp(1e-9, 1))[:, varies].mean(1) < _BELIEVED
        # Sensor noise can be all of the first steps' error, so it is the last good step that counts.
        return int((good * torch.arange(1, len(good) + 1)).max().clamp_min(1))


def _affine(state: Tensor, coefficients: Tensor) -> Tensor:
    return (state @ coefficients[:-1] + coefficients[-1]).clamp(-1, 1)


def _residuals(predictors: Predictors, data: Trajectories) -> Tensor:
    layout = predictors.layout
    rows, most = data.rows(True, layout.rows), min(_MOST_RESIDUALS, _RESIDUAL_NUMBERS // layout.state_size + 1)
    blocks = data.blocks[rows].unique()
    rows = rows[torch.isin(data.blocks[rows], spaced(blocks, max(1, most * len(blocks) // len(rows))))]
    errors = data.states[rows + 1] - predictors.each(data.histories(rows, layout), data.actions[rows])
    # A collision's error belongs to the place where it happened, and must not be replayed elsewhere.
    largest = _WILD * errors.abs().median(1, keepdim=True).values
    return errors.clamp(-largest, largest)


def _errors(predictors: Predictors, data: Trajectories) -> Tensor:
    layout = predictors.layout
    steps = min(HORIZONS[-1], max(1, int(data.after[data.rows(True, layout.rows)].median())))
    rows = spaced(data.rows(True, layout.rows, steps), _CHECKED)
    truth = data.states[rows + torch.arange(1, steps + 1)[:, None]]

    def rolled_out(linear: bool) -> Tensor:
        history, states = data.histories(rows, layout), []
        for k in range(steps):
            states.append(predictors.each(history, action := data.actions[rows + k], linear).mean(0))
            history = layout.advanced(history, action, states[-1])
        return torch.stack(states)

    guesses = rolled_out(False), rolled_out(True), data.states[rows]
    return torch.stack([(guess - truth).square().mean(1).sqrt() for guess in guesses])


def _chatter(data: Trajectories) -> Tensor:
    rows = (data.after > 1).nonzero()[:, 0]
    moves = (data.actions[rows + 1] - data.actions[rows]).abs()
    if len(moves) < _QUIET_WINDOW:
        return torch.zeros(moves.shape[1])
    return moves.unfold(0, _QUIET_WINDOW, _QUIET_WINDOW).mean(-1).quantile(0.25, 0)
