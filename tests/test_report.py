"""`tdjepa report`, on folders whose scores are written by the tests."""

import csv
import hashlib
import io
import json
import shutil
from functools import cache
from itertools import product

import imageio.v3 as iio
import numpy as np
import pytest
from browser import visit
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import tdjepa_ray as tdj
from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.datasets.manifest import Origin
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.importing.fetching.published import PUBLISHED
from tdjepa_ray.methods import method_class
from tdjepa_ray.reporting.findings import Findings
from tdjepa_ray.reporting.pages import documents, videos
from tdjepa_ray.reporting.reading import read_results
from tdjepa_ray.reporting.statistics import paper
from tdjepa_ray.runs.config import DataFacts, RunConfig
from tdjepa_ray.runs.run import Run
from tdjepa_ray.runs.sweep import Listing, Trial, TrialStatus
from tdjepa_ray.storage import Location

MARKUP = "<b>x</b>"
DOCUMENTS = ("report.csv", "report.md", "report.tex")


def write_run(folder, history, *, dataset="walker", domain="walker", fetched=None, settings=(), tasks=None, **config):
    """`history` holds each step's score: one for all tasks, or one for each."""
    source = Origin(kind="test", self_collected=fetched is None, domain=domain, details=fetched or {})
    data = DataFacts(
        location=f"/data/{dataset}",
        content_hash=hashlib.sha256(dataset.encode()).hexdigest(),
        source=source,
        observation_size=1,
        action_low=[-1],
        action_high=[1],
    )
    settings = {"seed": 0, "steps": 100, "eval_every": 50} | dict(settings)
    config = {"method": "td-jepa", "preset": "small", "versions": {"torch": "2.13"}} | config
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(
        RunConfig(settings=settings, tasks=tasks, data=data, **config).model_dump_json()
    )
    with (folder / "evaluations.jsonl").open("w") as log:
        for step, score in history.items():
            scores = score if isinstance(score, dict) else dict.fromkeys(tasks or DOMAINS[domain].tasks, score)
            print(json.dumps({"step": step, "tasks": scores}), file=log)


class Sweep:
    def __init__(self, folder, title="A sweep"):
        self.folder, self.title, self.trials = folder, title, []
        folder.mkdir(exist_ok=True)

    def add(self, *outcomes, method="td-jepa", point=(), task=None, finetunes=False, settings=(), status=None, **run):
        """A trial for each seed: with a last score, with a whole history, or not begun."""
        settings = {"steps": 100} | dict(settings) | dict(point)
        place = {"dataset": run.get("dataset", "walker"), "pixels": False, "method": method, "point": dict(point)}
        for seed, outcome in enumerate(outcomes):
            name, steps = f"t{len(self.trials)}", settings["steps"]
            self.trials.append(Trial(name=name, task=task, finetunes=finetunes, seed=seed, steps=steps, **place))
            if outcome is not None:
                history = outcome if isinstance(outcome, dict) else {0: 0, steps // 2: outcome / 2, steps: outcome}
                made = {"method": "finetune" if finetunes else method, "tasks": task and [task]} | run
                write_run(self.run(name), history, settings=settings | {"seed": seed}, **made)
            if status:
                (self.folder / "endings").mkdir(exist_ok=True)
                (self.folder / "endings" / f"{name}.json").write_text(status.model_dump_json())

    def run(self, name):
        return self.folder / "trials" / name

    def listed(self):
        (self.folder / "sweep.json").write_text(Listing(title=self.title, trials=self.trials).model_dump_json())
        return self.folder

    def findings(self):
        return Findings(*read_results(Location.of(self.listed())))

    def report(self):
        return tdj.report(self.listed())


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "sweep")


def record(found, **wanted):
    [only] = [each for each in found["scores"] if wanted.items() <= each.items()]
    return only


def fill_small(sweep):
    random = np.random.default_rng(0)
    for dataset, method, discount in product(["walker", "cheetah"], ["td-jepa", "fb", "hilp"], [0.98, 0.99]):
        scores = random.uniform(300, 700, 2).tolist()
        sweep.add(*scores, method=method, point={"discount": discount}, dataset=dataset, domain=dataset)


def record_video(run, step=100):
    (run / "videos").mkdir()
    (run / "videos" / f"clip-{step}.mp4").write_bytes(clip())


@cache
def clip():
    return iio.imwrite("<bytes>", np.zeros((3, 32, 32, 3), np.uint8), extension=".mp4", plugin="FFMPEG")


def test_a_table_worked_by_hand(sweep, tdjepa):
    sweep.add(900, 100, 200, point={"rate": 1})
    sweep.add(300, 300, 300, point={"rate": 2})
    sweep.add(200, 250, 300, method="fb")
    sweep.add(10, 20, 30, method="hilp")
    sweep.add(500, 600, 700, point={"rate": 2}, dataset="cheetah", domain="cheetah")
    sweep.add(100, 100, 100, method="fb", dataset="cheetah", domain="cheetah")
    found = json.loads(tdjepa("report", sweep.listed(), "--json").out)

    best = record(found, dataset="walker", method="td-jepa", chosen=True)
    assert (best["point"], best["mean"], best["seeds"], best["cross_validated_mean"]) == ("rate=1", 400, 3, 200)
    assert (best["content_hash"], best["versions"]) == (hashlib.sha256(b"walker").hexdigest(), "torch 2.13")
    assert [each["method"] for each in found["scores"] if each["kind"] == "average"] == ["fb", "td-jepa"]
    assert record(found, kind="average", method="td-jepa")["mean"] == 500
    assert {each["method"]: each["mean"]["value"] for each in found["normalised"]} == pytest.approx(
        {"fb": 0.175, "td-jepa": 0.5}
    )
    chances = {(each["method"], each["over"]): (each["value"], each["datasets"]) for each in found["improvement"]}
    assert chances["td-jepa", "fb"] == pytest.approx(((3.5 / 9 + 1) / 2, 2))
    assert chances["hilp", "td-jepa"] == (0, 1)
    leads = [each["difference"] for each in found["differences"] if each["over"] == "fb"]
    assert leads == pytest.approx([0.5] * 4 + [0.15] * 4)
    line = "| walker (self-collected) | 20.0 ± 5.8 (3) | **250.0 ± 28.9 (3)** | **400.0 ± 251.7 (3)** |"
    assert line in (sweep.folder / "report.md").read_text()
    assert r"& 20.0 $\pm$ 5.8 (3) & \textbf{250.0 $\pm$ 28.9 (3)} &" in (sweep.folder / "report.tex").read_text()
    assert "*400.0 ± 251.7 (3)" in tdjepa("report", sweep.folder).out


def test_only_finished_trials_count(sweep):
    sweep.add(100, 200, {0: 0, 50: 999}, None, {100: float("nan")}, 999, {100: 300, 150: 999})
    (sweep.run("t5") / "config.json").write_text("{")
    sweep.add({0: 0}, method="fb", status=TrialStatus(state="stopped", message="Behind its rivals."))
    sweep.add(None, 400, method="hilp", status=TrialStatus(state="failed", message="Out of memory."))
    found = sweep.report()
    assert found["trials"] == {"finished": 4, "waiting": 1, "unfinished": 1, "stopped": 1, "unreadable": 1, "failed": 2}
    assert found["tables"][0]["rows"] == [
        ["walker (self-collected)", "400.0 (1/2)†", "– (0/1)†", "200.0 ± 57.7 (3/7)†"]
    ]
    page = (sweep.folder / "report.html").read_text()
    assert all(text in page for text in ("Out of memory.", "Behind its rivals.", "at 50 of 100", "not a finite number"))


def test_a_sweep_that_has_not_begun(sweep):
    sweep.add(None, None)
    sweep.add(None, task="run", finetunes=True)
    found = sweep.report()
    assert found["trials"] == {"waiting": 3}
    assert [each["mean"] for each in found["scores"]] == [None, None]


@pytest.mark.parametrize(
    ("every", "history", "checkpoint", "state"),
    [(0, {}, 100, "unscored"), (0, {}, 50, "unfinished"), (50, {}, 100, "unscored"), (50, {0: 1}, 100, "unfinished")],
)
def test_a_run_without_a_last_score(sweep, every, history, checkpoint, state):
    sweep.add(history, settings={"eval_every": every})
    Run.open(sweep.run("t0")).checkpoints.write(checkpoint, {})
    assert sweep.report()["trials"] == {state: 1}


def test_a_point_with_fewer_seeds_does_not_win(sweep):
    sweep.add(900, None, point={"rate": 1})
    sweep.add(100, 200, point={"rate": 2})
    found = sweep.report()
    assert record(found, chosen=True)["point"] == "rate=2"
    assert found["warnings"] == [
        "For td-jepa on walker from states, a higher mean on fewer seeds was not chosen: rate=1."
    ]


def test_td3_is_averaged_over_its_tasks_and_is_no_rival(sweep):
    for number, task in enumerate(DOMAINS["walker"].tasks):
        sweep.add(600 + 100 * number, 800, None if number else 1000, method="td3", task=task)
    sweep.add(900, 900, method="td3", task="run", dataset="cheetah", domain="cheetah")
    for dataset in ("walker", "cheetah"):
        sweep.add(100, 110, dataset=dataset, domain=dataset)
        sweep.add(10, 20, method="fb", dataset=dataset, domain=dataset)
    found = sweep.report()
    [table] = found["tables"]
    assert [row[-1] for row in table["rows"]] == ["–†", "900.0 ± 0.0 (2)‡", "775.0 ± 25.0 (2/3)†"]
    assert table["header"][-1] == "td3 (task-specific)"
    assert table["bold"][-1] == [False, False, True, False]
    assert "their seed lacks a task: 1" in found["warnings"][0]


def paper_run(name, method="td-jepa", fetched=(), settings=(), **changes):
    dataset = PUBLISHED[name]
    preset = method_class(method).resolve(situation_of("paper", dataset.domain), {}).model_dump(mode="json")
    exorl = dataset.exorl_folder is not None
    details = {"dataset": name, "replayed": exorl, "episodes": 5000 if exorl else 1000} | dict(fetched)
    run = {"dataset": name, "domain": dataset.domain, "method": method, "preset": "paper"}
    return run | {"fetched": details, "settings": preset | dict(settings)} | changes


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"settings": {"ortho_weight": 0.01, "task_learning_rate": 1e-5, "log_every": 7}}, None),
        ({"fetched": {"episodes": 10_000}, "settings": {"episodes": 5000}}, None),
        ({"fetched": {"episodes": 10_000}}, "10000 episodes"),
        ({"fetched": {"replayed": False}}, "not replayed"),
        ({"fetched": {"dataset": None}}, "data fetch"),
        ({"preset": "small"}, "preset is small"),
        ({"settings": {"steps": 1000}}, "steps is 1000"),
        ({"settings": {"ortho_weight": 0.5}}, "ortho_weight is 0.5"),
        ({"settings": {"eval_episodes": 1}}, "eval_episodes is 1"),
        ({"tasks": ["run"]}, "all of the domain's tasks"),
        ({"method": "cpc"}, "no cpc"),
    ],
)
def test_the_papers_figure_needs_the_papers_protocol(sweep, changes, reason):
    sweep.add(700, 710, **paper_run("walker", **changes))
    [row] = sweep.findings().rows
    [cell] = row.cells.values()
    if reason:
        assert reason in cell.departure
        assert row.paper_scores == {}
    else:
        assert row.paper_scores == {"td-jepa": (785.2, 6.7, 0)}


def test_the_papers_figures_are_labelled_and_its_average_needs_the_whole_suite(sweep):
    for name in list(PUBLISHED)[:-1]:
        sweep.add(0.5, **paper_run(name))
    sweep.add(0.5, **paper_run("scene-play-v0") | {"fetched": None, "dataset": "my-scene"})
    found = sweep.report()
    averages = {each["suite"]: each["paper_mean"] for each in found["scores"] if each["kind"] == "average"}
    assert averages == {"dmc": 661.2, "ogbench": None}
    assert found["tables"][1]["rows"][-3:] == [
        ["scene-play-v0", "50.00 (1)"],
        ["paper", "38.44 ± 1.37"],
        ["my-scene (self-collected)", "50.00 (1)"],
    ]
    assert any("were not measured here" in note for note in found["notes"])


def test_every_default_lies_on_the_papers_grid():
    for method, domain, pixels in product(paper.METHODS, ["walker", "antmaze-large", "scene"], [False, True]):
        situation = situation_of("paper", domain, pixels)
        settings = method_class(method).resolve(situation, {})
        assert all(getattr(settings, key) in values for key, values in paper.grid(method, situation).items())


def test_an_ablation_shows_every_point(sweep):
    for depth, dataset in product([10, 2, 0], ["cheetah", "walker"]):
        sweep.add(100 + depth, point={"state_depth": depth}, dataset=dataset, domain=dataset)
    assert [each["point"] for each in sweep.report()["scores"] if each["dataset"] == "walker"] == [
        f"state_depth={depth}" for depth in (0, 2, 10)
    ]
    assert (sweep.folder / "report.html").read_text().count("</i>td-jepa: state_depth=2<") == 2  # in both legends


def test_fine_tuning_has_its_own_section_and_axis(sweep):
    tuned = {"task": "run", "finetunes": True, "settings": {"warmup_steps": 1000, "updates_per_step": 0.5}}
    for mode in ("offline", "online"):
        sweep.add({0: 10, 50: 20, 100: 30}, {0: 10, 50: 40, 100: 70}, point={"mode": mode, "variant": "full"}, **tuned)
    sweep.add(None, point={"mode": "online", "variant": "scratch"}, **tuned)
    findings = sweep.findings()
    offline, online = findings.panels
    assert findings.blocks == []
    assert list(offline.curve(offline.points[0])) == [0, 50, 100]
    assert online.curve(online.points[0]) == {
        0: (10, 0, 2),
        1100: pytest.approx((30, 10, 2)),
        1200: pytest.approx((50, 20, 2)),
    }
    assert sweep.report()["tables"][1]["rows"] == [
        ["td-jepa: variant=full", "10.0 ± 0.0 (2)", "50.0 ± 20.0 (2)"],
        ["td-jepa: variant=scratch", "–", "– (0/1)†"],
    ]


def test_a_folder_of_runs(tmp_path):
    write_run(tmp_path / "a", {100: 100}, settings={"discount": 0.9})
    write_run(tmp_path / "b" / "deeper", {100: 300}, settings={"discount": 0.9, "seed": 1, "eval_every": 10})
    write_run(tmp_path / "c", {100: 50}, settings={"discount": 0.5})
    write_run(tmp_path / "d", {100: 900}, tasks=["stand"])
    write_run(tmp_path / "e", {100: {"cool": -0.25}}, dataset="logs/walker", domain=None, env="Plant-v0", fetched={})
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    found = tdj.report(tmp_path)
    assert found["trials"] == {"finished": 5, "repeated": 1}
    ours, other = (hashlib.sha256(name).hexdigest()[:8] for name in (b"walker", b"logs/walker"))
    assert [(each["dataset"], each["point"], each["mean"]) for each in found["scores"] if each["dataset"]] == [
        (f"walker {ours}", "discount=0.5", 50),
        (f"walker {ours}", "discount=0.9", 200),
        (f"walker {ours} (stand)", "", 900),
        (f"walker {other} (in Plant-v0)", "", -0.25),
    ]
    assert tdj.report(tmp_path / "c")["tables"][0]["rows"] == [["walker (self-collected)", "50.0 (1)"]]


def test_runs_that_infer_z_differently_are_not_repeats(tmp_path):
    for inference, score in (("paper", 100), ("weighted", 300)):
        write_run(tmp_path / inference, {100: score}, settings={"inference": inference})
    found = [(each["point"], each["mean"]) for each in tdj.report(tmp_path)["scores"] if each["dataset"]]
    assert found == [("inference=paper", 100), ("inference=weighted", 300)]


def test_equal_results_give_equal_bytes_anywhere(sweep):
    fill_small(sweep)
    sweep.report()
    sweep.trials.reverse()
    remote = Location.of(f"fsspec+memory://{sweep.listed()}/elsewhere")
    for file in sweep.folder.rglob("*.json*"):
        (remote / str(file.relative_to(sweep.folder))).write(file.read_bytes())
    tdj.report(str(remote))
    for name in DOCUMENTS:
        assert (remote / name).read() == (sweep.folder / name).read_bytes()


def test_videos_go_best_first_within_a_limit(sweep, monkeypatch):
    sweep.add(100, 200, method="fb")
    sweep.add(300, 400, 500)
    sweep.add(5, dataset="cheetah", domain="cheetah")
    for name in ("t0", "t1", "t2", "t3", "t5"):
        record_video(sweep.run(name))
    for room, expected in [(3, (["t5", "t3", "t1"], 0)), (2, (["t5", "t3"], 1))]:
        monkeypatch.setattr(videos, "MOST_BYTES", room * len(clip()))
        taken, left_out = videos.videos(Location.of(sweep.folder), sweep.findings())
        assert ([video.result.trial.name for video in taken], left_out) == expected


def test_the_page_is_whole_and_names_stay_text(tmp_path):
    sweep = Sweep(tmp_path / "sweep", MARKUP)
    odd = {"dataset": f'"{MARKUP}$\\x$', "point": {MARKUP: MARKUP}}
    for method in ("td-jepa", MARKUP):
        sweep.add(*({0: {MARKUP: 0}, 100: {MARKUP: score}} for score in (1, 2)), method=method, **odd)
    sweep.add(None, dataset=odd["dataset"], status=TrialStatus(state="failed", message=MARKUP))
    sweep.add(1, 2, task=MARKUP, finetunes=True, settings={"mode": "offline"}, **odd)
    record_video(sweep.run("t1"))
    write_run(tmp_path / "runs" / MARKUP, {0: 0, 100: 1})
    (tmp_path / "runs" / MARKUP / "metrics.jsonl").write_text('{"step": 100, "loss": 1}\n')
    sweep.report()
    tdj.report(tmp_path / "runs")

    urls = [(tmp_path / name / "report.html").as_uri() for name in ("sweep", "runs")]
    planted = "[...document.querySelectorAll('b')].filter(each => each.textContent == 'x').length"
    with visit(urls[0]) as (page, errors, requests):
        assert page.title() == page.inner_text("h1") == MARKUP
        assert page.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 3
        assert page.evaluate("[...document.links].every(each => document.querySelector(each.hash))")
        assert page.evaluate("document.querySelector('video').play().then(() => true)")
        assert page.get_attribute(".bars span", "title").startswith(f"{odd['dataset']}, {MARKUP}")
        assert page.evaluate(planted) == 0
        page.goto(urls[1])
        assert page.evaluate("document.querySelector('#training img').naturalWidth > 0")
        assert page.text_content("#trials code") == MARKUP
        assert page.evaluate(planted) == 0
    assert (errors, requests) == ([], urls)


def test_names_stay_text_in_the_documents(sweep, tdjepa):
    name = "=1+2|[red]\\input{a}_%&#$\n\x1b<b>"
    sweep.add(1, dataset=name)
    printed = tdjepa("report", sweep.listed()).out
    assert "=1+2|[red]\\input{a}_%&#$  <b>" in printed
    table, markdown, latex = ((sweep.folder / each).read_text() for each in DOCUMENTS)
    assert [row["dataset"] for row in csv.DictReader(io.StringIO(table))] == ["'=1+2|[red]\\input{a}_%&#$  <b>"]
    cell = "<td>=1+2|[red]\\input{a}_%&amp;#$  &lt;b&gt; (self-collected)</td>"
    assert cell in MarkdownIt().enable("table").render(markdown)
    assert r"=1+2\textbar{}{[}red{]}\textbackslash{}input\{a\}\_\%\&\#\$  \textless{}b\textgreater{}" in latex


@given(st.text("ab_*`[]()<>&;#\\|~!:/\n ", max_size=12))
def test_markdown_shows_any_text_as_it_is(text):
    [inline] = MarkdownIt().enable("strikethrough").parseInline(documents._markdown(f"a{text}a"))
    assert [(each.type, each.content) for each in inline.children] == [("text", documents.one_line(f"a{text}a"))]


def test_bad_input_is_explained(tmp_path, tdjepa):
    tdjepa("report", tmp_path / "nothing").assert_refused("nothing does not exist")
    tdjepa("report", tmp_path).assert_refused("no sweep.json", "config.json")
    write_run(run := tmp_path / "run", {100: 1})
    tdjepa("report", run / "config.json").assert_refused("is a file")
    (run / "report.md").write_text("My notes")
    tdjepa("report", run).assert_refused("report.md", "did not write it")
    assert ((run / "report.md").read_text(), (run / "report.html").exists()) == ("My notes", False)
    (run / "evaluations.jsonl").write_text('{"step": 1}\n')
    tdjepa("report", run).assert_refused("Line 1", "evaluations.jsonl")
    tdjepa("report", Sweep(tmp_path).listed()).assert_refused("lists no trials")
    (tmp_path / "sweep.json").write_text('{"version": 9}')
    tdjepa("report", tmp_path).assert_refused("sweep.json", "Upgrade")
