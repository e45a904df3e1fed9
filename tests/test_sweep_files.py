"""Sweep files: their mistakes, their spellings, and the paper's. Nothing here starts Ray."""

import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest

import tdjepa_ray as tdj
from tdjepa_ray.api.configuring import situation_of
from tdjepa_ray.api.sweeps.checking import check
from tdjepa_ray.api.sweeps.trials import expand, listed
from tdjepa_ray.config.shared import SHARED
from tdjepa_ray.jobs import Request, Resources
from tdjepa_ray.methods import method_class
from tdjepa_ray.reporting.statistics import paper
from tdjepa_ray.runs.sweep import SweepFolder
from tdjepa_ray.runtime.cluster.nodes import NodeKind
from tdjepa_ray.runtime.tune.capacity import plan_capacity
from tdjepa_ray.storage import Location
from tdjepa_ray.sweeps.file import read_sweep
from tdjepa_ray.sweeps.inputs import Inputs

CONFIGS = Path(__file__).parents[1] / "tune_configs"
CLEAN = """\
datasets: [data/cheetah]
methods: [td-jepa, hilp]
seeds: [0]
set: {steps: 4000}
grid:
  learning_rate: [0.0001, 0.001]
  td-jepa: {ortho_weight: [0.1, 1.0]}
"""


def specs_of(file):
    return expand(read_sweep(file), Inputs(Location.of("/nowhere/out"), None))


@pytest.fixture
def write(tmp_path):
    def write(text, name="sweep.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def narrow_data(tmp_path):
    """Six episodes, whose actions follow from their states."""
    states = np.random.default_rng(0).uniform(-1, 1, (6, 50, 3)).cumsum(1).reshape(300, 3)
    log = {"observation": states, "action": states[:, :2] / 30, "episode": np.arange(300) // 50}
    tdj.data.import_(log, tmp_path / "narrow")


def test_a_grid_crosses_what_each_method_has(write, tmp_path):
    specs = specs_of(write(CLEAN))
    assert [(trial.method, *trial.point.values()) for trial in listed(specs)] == [
        *[("td-jepa", rate, weight) for rate in (1e-4, 1e-3) for weight in (0.1, 1)],
        *[("hilp", rate) for rate in (1e-4, 1e-3)],
    ]
    assert {(spec.data.folder.path, spec.point.resolved["steps"]) for spec in specs} == {
        (f"{tmp_path}/data/cheetah", 4000)
    }


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("0.0001", "1e-4").replace("1.0", "1").replace("4000", "4e3"),
        CLEAN.replace("[0]", "0").replace("[data/cheetah]", "./data/cheetah/"),
        CLEAN.replace("td-jepa", "TD_JEPA").replace("learning_rate", "Learning-Rate").replace("0.001]", "'0.001']"),
        CLEAN.replace("data/cheetah", r"data\cheetah").replace("\n", "  # note\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"# Größe\n{CLEAN}".encode("cp1252"),
        CLEAN.replace("4000", "9000") + "resources: {cpus: 2}\n",
        CLEAN.replace("  td-jepa: {ortho_weight: [0.1, 1.0]}", "  data/cheetah: {<<: {ortho_weight: [0.1, 1]}}"),
    ],
)
def test_other_spellings_and_more_steps_name_the_same_trials(write, text):
    assert [spec.name for spec in specs_of(write(text))] == [spec.name for spec in specs_of(write(CLEAN))]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("methods:", "metods:", ["line 2", "Did you mean 'methods'"]),
        ("hilp]", "hilb]", ["line 2", "Did you mean 'hilp'"]),
        ("learning_rate", "lerning_rate", ["line 6", "Did you mean 'learning_rate'"]),
        ("  td-jepa:", "  td-jepaa:", ["line 7", "Did you mean 'td-jepa'"]),
        ("  td-jepa:", "  hilp:", ["line 7", "Unknown setting 'ortho_weight'"]),
        ("0.001]", "-1]", ["line 6", "learning_rate=-1"]),
        ("[0]", "0, 1", ["line 3", "square brackets"]),
        ("[0]", "[]", ["line 3", "empty"]),
        ("4000", "[1, 2]", ["line 4", "Move it to `grid`"]),
        ("steps: 4000", "seed: 3", ["line 4", "`seeds:`"]),
        ("seeds: [0]", "methods: fb", ["line 3", "given twice"]),
        ("  learning", "\tlearning", ["line 6", "not valid YAML"]),
        ("seeds: [0]", "resources: {cpu: 1}", ["line 3", "Did you mean 'cpus'"]),
        ("seeds: [0]", "resources: {cpus: 999}", ["cannot be scheduled", "999"]),
        ("seeds: [0]", "resources: {trials_per_learner: 17}", ["trials_per_learner is 17", "at most 16"]),
        ("seeds: [0]", "collect:\n  cheetah:\n    episodes: many", ["line 5", "valid integer"]),
        ("seeds: [0]", "search:\n  asha:\n    reduction: 1", ["line 5", "greater than or equal to 2"]),
        ("seeds: [0]", "sweeps: sweep.yaml", ["line 3", "includes itself"]),
        ("seeds: [0]", "tasks: [runn]", ["line 3", "Did you mean 'run'"]),
        ("seeds: [0]", "finetune: {task: run, mode: onlin}", ["line 3", "mode=onlin"]),
        ("seeds: [0]", "finetune: {mode: online}", ["line 3", "Name the tasks"]),
        ("seeds: [0]", "search: {samples: 2, space: {discount: {uniform: [1, 0]}}}", ["line 3", "low is less"]),
        ("seeds: [0]", "seeds: &a [*a]", ["line 3", "nests too deeply"]),
        ("[data/cheetah]", "[a/cheetah, b/cheetah]", ["line 1", "same name"]),
        ("[0.0001, 0.001]", f"&a {list(range(1, 400))}\n  target_rate: *a", ["over 100,000"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_names_its_line(tdjepa, write, tmp_path, old, new, words):
    tdjepa("sweep", write(CLEAN.replace(old, new)), "--out", tmp_path / "out", "--dry-run").assert_refused(*words)


@pytest.mark.parametrize(("line", "words"), [("set: {episodes: 7}", "--episodes 7"), ("pixels: true", "no frames")])
def test_a_mistake_that_only_the_data_shows_names_its_line(write, narrow_data, tmp_path, line, words):
    with pytest.raises(tdj.UserError, match=f"line 3: .*{words}"):
        tdj.sweep(write(f"datasets: narrow\nmethods: [fb]\n{line}"), tmp_path / "out")


def test_equal_follows_the_defaults_of_the_data_and_keeps_the_names(write, narrow_data, tmp_path):
    text = "datasets: %s\nmethods: [td-jepa, fb, hilp]\nequal: td-jepa"
    specs, missing = (specs_of(write(text % path)) for path in ("narrow", "absent/narrow"))
    assert [spec.name for spec in specs] == [spec.name for spec in missing]
    model, *others = (trial.settings for trial in check(specs, SweepFolder(Location.of(tmp_path / "out")), 1, {}))
    assert model["actor"] == "flow"
    for settings in others:
        assert [key for key in SHARED & settings.keys() if settings[key] != model[key]] == []


def test_missing_data_is_listed_with_its_command_and_refused_before_anything_starts(tdjepa, write, tmp_path):
    file = write(
        "datasets: [walker-pixels, logs]\npixels: yes\nset: {episodes: 50}\ncollect: {cheetah: {episodes: 60}}"
    )
    plan = json.loads(tdjepa("sweep", file, "--out", tmp_path / "out", "--dry-run", "--json").out)
    assert plan["missing"] == {
        "walker-pixels": f"tdjepa data fetch walker --pixels --episodes 50 --out {tmp_path}/walker-pixels",
        "logs": f"tdjepa data import PATH --out {tmp_path}/logs",
        "cheetah": f"tdjepa data collect cheetah --episodes 60 --out {tmp_path}/out/data/cheetah",
    }
    assert [trial["state"] for trial in plan["trials"]] == ["new"] * 3
    assert plan["hours"] > 0
    tdjepa("sweep", file, "--out", tmp_path / "out").assert_refused("line 1", plan["missing"]["walker-pixels"])
    assert not (tmp_path / "out").exists()


def test_more_random_samples_only_add_trials(write):
    text = "datasets: cheetah\nsearch:\n  samples: %d\n  space:\n    learning_rate: {loguniform: [1e-5, 1e-2]}\n"
    text += "    task_size: {choice: [8, 16]}\n    task_depth: {randint: [1, 3]}\n"
    few, many = (specs_of(write(text % count)) for count in (3, 40))
    assert [spec.name for spec in many[:3]] == [spec.name for spec in few]
    rates = sorted(spec.point.values["learning_rate"] for spec in many)
    assert 1e-5 <= rates[0] < rates[5] < 1e-4 < 1e-3 < rates[-5] < rates[-1] <= 1e-2
    assert {(spec.point.values["task_size"], spec.point.values["task_depth"]) for spec in many} == {
        (8, 1),
        (8, 2),
        (16, 1),
        (16, 2),
    }


def test_td3_gets_a_trial_for_each_task(write):
    assert [spec.task for spec in specs_of(write("datasets: cheetah\nmethods: td3"))] == list(
        tdj.domain("cheetah").tasks
    )


def test_table_1_has_the_authors_grids_seeds_and_caps():
    cells = defaultdict(list)
    for spec in specs_of(CONFIGS / "table1.yaml"):
        cells[spec.data.domain, spec.data.published.name, spec.pixels, spec.method].append(spec)
    assert len(cells) == 13 * 2 * 8
    for (domain, _, pixels, method), specs in cells.items():
        situation = situation_of("paper", domain, pixels)
        seeds, points, cap = (10, 4, 1000) if situation.ogbench else (5, 6, 5000)
        assert Counter(spec.seed for spec in specs) == dict.fromkeys(range(seeds), points)
        grid = paper.grid(method, situation)
        assert {key: {spec.point.values[key] for spec in specs} for key in grid} == {k: set(v) for k, v in grid.items()}
        preset = method_class(method).resolve(situation, {"episodes": cap}).model_dump(mode="json")
        assert all(spec.point.resolved == preset | {key: spec.point.values[key] for key in grid} for spec in specs)


def test_the_other_files_hold_their_trials():
    files = {file.stem: specs_of(file) for file in CONFIGS.glob("*.yaml")}
    assert {name: len(specs) for name, specs in files.items()} == {
        "demo": 3 * 2 * 2,
        **dict.fromkeys(["dmc-state", "dmc-pixels"], 4 * 8 * 30),
        **dict.fromkeys(["ogbench-state", "ogbench-pixels"], 9 * 8 * 40),
        "table1": 2 * 8 * (4 * 30 + 9 * 40),
        "symmetric": 2 * 3 * (4 * 30 + 9 * 40),
        "encoders": 3 * 6 * (4 * 30 + 9 * 40),
        "figure4": 4 * 2 * (30 + 2 * 3 * 5),
        "sharing": 4 * (30 + 2 * 5 * 5),
    }
    table1 = {spec.name for spec in files["table1"]}
    for name in ("figure4", "sharing", "symmetric"):
        assert {spec.name for spec in files[name] if spec.method == "td-jepa" and not spec.finetunes} <= table1
    tuning = [spec for spec in files["figure4"] if spec.finetunes]
    assert {(spec.data.domain, spec.task, spec.pixels, spec.point.resolved["steps"]) for spec in tuning} == {
        (domain, "square" if domain == "pointmass" else "run", True, 500_000)
        for domain in ("walker", "cheetah", "quadruped", "pointmass")
    }
    assert len({trial.point["sharing"] for trial in listed(files["sharing"]) if trial.finetunes}) == 5
    walker = [spec.point.resolved for spec in files["encoders"] if spec.data.name == "walker"]
    shapes = {each["state_encoder"] and (each["state_depth"], each["state_size"]) for each in walker}
    assert shapes == {False, (0, 256), (2, 50)}


@pytest.mark.parametrize(
    ("resources", "nodes", "pixels", "at_once"),
    [
        (Resources(Request()), [(2, 0, 1)], False, 2),
        (Resources(Request(), evaluators=1), [(2, 0, 1)], False, 1),
        (Resources(Request(learners=2)), [(0, 0, 1), (1, 0, 5)], False, 2),
        (Resources(Request()), [(4, 0, 1), (8, 1, 10)], True, 10),
        (Resources(Request(), trials_per_learner=3), [(16, 2, 1)], True, 6),
        (Resources(Request(), concurrent=5), [(64, 8, 2)], False, 5),
    ],
)
def test_capacity(resources, nodes, pixels, at_once):
    assert plan_capacity(resources, True, False, pixels, [NodeKind(*each) for each in nodes]).count == at_once
