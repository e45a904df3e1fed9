"""Forecasts and prediction errors, as tables."""

from collections.abc import Mapping
from typing import Any

from tdjepa_ray.cli.columns import plain

_KINDS = {
    "zero-shot": "the zero-shot policy",
    "regulator": "a regulator, tuned in the model",
    "corrected": "the zero-shot policy, refined in the model",
    "planner": "planning in the model",
}


def describe(kind: str) -> str:
    return _KINDS[kind]


def show_forecast(forecast: Mapping[str, Any]) -> None:
    rows = [
        [
            f"{name}, {measure['unit']}" if measure["unit"] else name,
            _number(measure["mean"]),
            f"{_number(measure['low'])} to {_number(measure['high'])}",
            _number(measure["logged"]),
            _number(measure["nothing"]),
        ]
        for name, measure in forecast["measures"].items()
    ]
    print(f"\nForecast: {forecast['episodes']} episodes of {forecast['steps']:,} steps in the {forecast['source']}")
    print(plain(["", "this policy", "nine episodes in ten", "the log", "doing nothing"], rows), end="\n\n")


def show_accuracy(accuracy: Mapping[str, Any]) -> None:
    rows = [
        [
            f"{name}, {entry['unit']}" if entry["unit"] else name,
            *(
                f"{_number(own)} ({_number(idle)})"
                for own, idle in zip(entry["predictors"], entry["nothing_changes"], strict=True)
            ),
        ]
        for name, entry in accuracy["entries"].items()
    ]
    history = f", from {accuracy['history']} earlier rows" * bool(accuracy["history"])
    print(f"\nHeld-out prediction error{history}, and in brackets that of expecting no change")
    print(plain(["", *(f"{ahead} step{'s' * (ahead > 1)}" for ahead in accuracy["steps"])], rows), end="\n\n")


def _number(value: float | None) -> str:
    return "–" if value is None else format(value, ",.0f" if abs(value) >= 100 else ".3g")
