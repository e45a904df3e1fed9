"""Which runs' videos go into the page."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.reading import in_threads
from tdjepa_ray.reporting.results import Result
from tdjepa_ray.reporting.statistics.points import Point
from tdjepa_ray.storage import Location

MOST_BYTES = 12_000_000
MOST_VIDEOS = 32  # browsers limit the players in a page


class Video(NamedTuple):
    result: Result
    content: bytes


def videos(folder: Location, findings: Findings) -> tuple[list[Video], int]:
    """The best seed with a video, of each chosen or fine-tuned point, and how many more did not fit.

    Every dataset's best point comes before any dataset's second, since scores compare only within a dataset.
    """
    groups = [[cell.chosen for cell in row.cells.values() if cell.chosen] for row in findings.rows]
    groups += [panel.points for panel in findings.panels]
    ranked = [point for rank in zip_longest(*map(_best_first, groups)) for point in rank if point]
    with_video = [found for found in in_threads(folder, _best_with_video, ranked) if found]
    taken: list[Video] = []
    room = MOST_BYTES
    for result, file in with_video:
        if len(taken) < MOST_VIDEOS and (size := file.size()) <= room:
            taken.append(Video(result, file.read()))
            room -= size
    return taken, len(with_video) - len(taken)


def _best_first(points: Sequence[Point]) -> list[Point]:
    means = {point: point.estimate.mean for point in points if point.estimate}
    return sorted(means, key=lambda point: -means[point])


def _best_with_video(point: Point) -> tuple[Result, Location] | None:
    for result in sorted(point.counted, key=lambda result: -result.evaluations[-1].mean):
        if run := result.run:
            steps = result.trial.steps
            for file in (run.clip_file(steps), run.video_file(steps, result.trial.seed, [])):
                if file.exists():
                    return result, file
    return None
