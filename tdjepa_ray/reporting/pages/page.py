"""report.html: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping
from typing import NamedTuple, get_args

import jinja2

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.pages import analysis, plots, tables
from tdjepa_ray.reporting.pages.curves import learning_curve
from tdjepa_ray.reporting.pages.documents import SIGNATURE
from tdjepa_ray.reporting.pages.plots import Pen
from tdjepa_ray.reporting.pages.videos import videos
from tdjepa_ray.reporting.results import State, suite_of
from tdjepa_ray.reporting.statistics.aggregates import Summary
from tdjepa_ray.reporting.statistics.finetuning import Panel
from tdjepa_ray.reporting.statistics.points import Curve, described, provenance
from tdjepa_ray.reporting.statistics.zero_shot import INPUTS, Row
from tdjepa_ray.storage import Location


class Chart(NamedTuple):
    svg: bytes
    legend: dict[str, Pen]


def as_html(findings: Findings, folder: Location) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "described": described}
    environment.globals |= {"tables": tables, "provenance": provenance, "suite_of": suite_of, "INPUTS": INPUTS}
    environment.filters["chosen_settings"] = analysis.settings
    pens = plots.pens(sorted(findings.methods, key=lambda method: method != findings.reference))
    variants = plots.pens([panel.label(point) for panel in findings.panels for point in panel.points])
    embedded, left_out = videos(folder, findings)
    return environment.get_template("report.html").render(
        signature=SIGNATURE,
        title=findings.title or folder.name,
        findings=findings,
        pens=pens,
        charts={row: _of_row(row, pens) for row in findings.rows},
        tuned=[(panel, _of_panel(panel, variants)) for panel in findings.panels],
        analysis=analysis,
        profiles=[_of_profiles(found, pens) for found in findings.summaries.values()],
        training=_training(findings),
        videos=embedded,
        videos_left_out=left_out,
        results=sorted(findings.results, key=lambda each: (get_args(State).index(each.state), each.trial.name)),
    )


def _training(findings: Findings) -> bytes | None:
    """A lone run's metrics, which are all there is to see of one that has no simulator."""
    result, *others = findings.results
    metrics = result.run.metrics.read() if result.run and not others else []
    return learning_curve("", "", [], metrics) if metrics else None


def _of_row(row: Row, pens: Mapping[str, Pen]) -> Chart | None:
    """A line for each method. With one method, a line for each grid point; with one point, for each task."""
    cell, *other_cells = row.cells.values()
    if other_cells:
        curves = {method: each.chosen.curve() for method, each in row.cells.items() if each.chosen}
    else:
        first, *others = cell.points
        curves = (
            {f"{point.method}: {point.label}": point.curve() for point in cell.points}
            if others
            else {task: first.curve([task]) for task in cell.tasks}
        )
        pens = plots.pens(list(curves))
    return _chart(curves, pens, "updates", row.suite.unit)


def _of_panel(panel: Panel, pens: Mapping[str, Pen]) -> Chart | None:
    curves = {panel.label(point): panel.curve(point) for point in panel.points}
    return _chart(curves, pens, panel.axis, panel.suite.unit)


def _of_profiles(summaries: Mapping[str, Summary], pens: Mapping[str, Pen]) -> Chart:
    profiles = {method: summary.profile for method, summary in summaries.items()}
    return Chart(plots.plot_profiles(profiles, pens), {method: pens[method] for method in profiles})


def _chart(curves: Mapping[str, Curve], pens: Mapping[str, Pen], axis: str, unit: str) -> Chart | None:
    plotted = {name: curve for name, curve in curves.items() if curve}
    return Chart(plots.plot(plotted, pens, axis, unit), {name: pens[name] for name in plotted}) if plotted else None
