"""Results, on standard output."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from tdjepa_ray.cli.forecasts import show_accuracy
from tdjepa_ray.datasets.manifest import Origin

if TYPE_CHECKING:
    from tdjepa_ray.api.doctor import Finding
    from tdjepa_ray.api.running import TrainResult

_IMPROVED = {"plan": "with planning", "refine": "refined"}
_NO_WRAPPING = 10_000  # columns: rich would otherwise cut figures short to fit
_SELF_COLLECTED = "self-collected, so scores do not compare with the paper's"


def show_json(value: Any) -> None:
    print(json.dumps(value))


def show_training(result: TrainResult) -> None:
    if result.evaluation:
        label = "self-collected data" if result.self_collected else "data"
        beside = result.data_scores.keys() == result.evaluation["tasks"].keys()
        first = result.first_evaluation
        others = {"at step 0": first["tasks"]} if first and not result.zero_shot else {}
        others |= {label: result.data_scores} if beside else {}
        _show_scores(result.evaluation, result.score_name, result.zero_shot, others)
    else:
        names = {"held_out_td": "Held-out TD error", "td": "Training TD error", "measure": "Training TD error"}
        names["feature_rank"] = "Feature rank"
        show_facts({label: f"{result.metrics[key]:.4g}" for key, label in names.items() if key in result.metrics})
    if result.prediction:
        show_accuracy(result.prediction)
    facts = {"Data": _SELF_COLLECTED * result.self_collected, "Run": f"{result.run} (step {result.step:,})"}
    show_facts(facts | {"Curve": result.curve, "Clip": result.clip, "Collected": result.collected})
    for warning in result.warnings:
        print(f"Warning: {warning}")


def show_evaluation(line: Mapping[str, Any]) -> None:
    search = line.get("search")
    beside = {f"after {search['searched_episodes']} episodes of search": search["tasks"]} if search else {}
    beside |= {label: line[way]["tasks"] for way, label in _IMPROVED.items() if way in line}
    _show_scores(line, line["score_name"], line.get("zero_shot", True), beside)
    show_facts({"Data": _SELF_COLLECTED * line["self_collected"], "Video": line.get("video")})


def show_dataset(info: Mapping[str, Any], more: Mapping[str, str | None] | None = None) -> None:
    source, length = info["source"], info["episode_length"]
    details = ", ".join(f"{key} {value}" for key, value in source["details"].items())
    columns = [f"{name} {column['dtype']}{column['shape'] or ''}" for name, column in info["columns"].items()]
    steps = f"{length['min']:,}" if length["min"] == length["max"] else f"{length['min']:,} to {length['max']:,}"
    show_facts(
        {
            "Dataset": info["path"],
            "Domain": info["domain"] or "none",
            "Source": f"{'self-collected' if source['self_collected'] else source['kind'] + ' format'} ({details})",
            "Episodes": f"{info['episodes']:,}, of {steps} transitions",
            "Transitions": f"{info['transitions']:,}",
            "Columns": ", ".join(columns),
            "Discrete": _discrete(info),
            "Size": f"{info['bytes'] / 1e6:,.1f} MB in {info['files']:,} Parquet file{'s' * (info['files'] > 1)}",
            "Content hash": info["content_hash"],
            "Drift": _drift(info["drift"]) if info.get("drift") else None,
            **(more or {}),
        }
    )


def _discrete(info: Mapping[str, Any]) -> str:
    levels = info["action_levels"]
    names = Origin.model_validate(info["source"]).names("action", len(levels))
    shown = ((name, ", ".join(f"{value:g}" for value in values)) for name, values in zip(names, levels, strict=True))
    return "; ".join(f"{name} is one of {values}" for name, values in shown if values)


def _drift(drift: Mapping[str, Any]) -> str:
    if drift["median"] is None:
        return f"the simulator diverges on all {drift['steps']} sampled steps"
    distances = f"{drift['median']:.1e} (median) and up to {drift['largest']:.1e}"
    diverged = f"; it diverges on {drift['diverged']}" * bool(drift["diverged"])
    return f"{drift['steps']} sampled steps end {distances} from today's simulator{diverged}"


def show_findings(findings: Iterable[Finding]) -> None:
    for each in findings:
        print(f"{each.subject:<11}{each.status:<9}{each.detail}")
        if each.remedy:
            print(f"{'':<20}{each.remedy}")


def _show_scores(
    line: Mapping[str, Any], score_name: str, zero_shot: bool, beside: Mapping[str, Mapping[str, float]]
) -> None:
    def shown(score: float) -> str:
        return format(score, ".1%" if score_name == "success" else ".0f" if abs(score) >= 10 else ".2g")

    columns = {"zero-shot " * zero_shot + score_name: line["tasks"], **beside}
    rows = [[task, *(shown(scores[task]) for scores in columns.values())] for task in line["tasks"]]
    means = ["mean", *(shown(statistics.mean(scores.values())) for scores in columns.values())]
    episodes = len(next(iter(line["episodes"].values())))
    print(f"\nStep {line['step']:,}, mean of {episodes} episode{'s' * (episodes > 1)} per task")
    show_table(["task", *columns], rows, means)


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], footer: Sequence[str] = (), marks: bool = False
) -> None:
    """With `marks`, a cell that begins with a star is bold, and the columns lie closer."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headings = enumerate(zip_longest(header, footer, fillvalue=""))
    columns = [Column(*texts, justify="right" if k else "left") for k, texts in headings]
    table = Table(*columns, box=box.SIMPLE, show_footer=bool(footer), padding=(0, 0 if marks else 1, 0, 1))
    for row in rows:
        table.add_row(*(Text(cell, "bold" if marks and cell.startswith("*") else "") for cell in row))
    Console(markup=False, highlight=False, width=_NO_WRAPPING).print(table)


def show_facts(facts: Mapping[str, str | None]) -> None:
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        if value:
            print(f"{name:<{width}}{value}")
