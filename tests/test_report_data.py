"""A report's results as data, its aggregates, its LaTeX, and fair comparisons."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import need
from test_report import Sweep, fill_small
from test_sweep_files import specs_of

import tdjepa_ray as tdj
from tdjepa_ray.config.shared import SHARED
from tdjepa_ray.domains import DOMAINS
from tdjepa_ray.methods import BUILT_IN
from tdjepa_ray.reporting.statistics import estimates


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "sweep")


def compile_latex(folder):
    need(shutil.which("pdflatex"), "pdflatex")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (folder / "paper.tex").write_text(preamble + r"\begin{document}\input{report}\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=folder, capture_output=True, input=b"")
    assert (done.returncode, b"Float too large" in done.stdout) == (0, False), done.stdout[-2000:]


def test_the_tidy_table_has_every_score_and_setting(sweep):
    sweep.add(100, {0: 0, 50: 7}, point={"rate": 1})
    sweep.add(300, None, method="fb", settings={"width": 8, "rate": "auto", "score": 3})
    found = sweep.report()
    pd.testing.assert_frame_equal(table := found.table, pd.read_parquet(found["files"]["parquet"]))
    assert len(table) == 4 * (3 + 2 + 3) == len(table.drop_duplicates(["run", "task", "step"]))
    assert table.query("final").groupby("method")["score"].mean().to_dict() == {"fb": 300, "td-jepa": 100}
    assert table.query("score == 7")[["state", "chosen", "seed"]].values.tolist() == [["unfinished", False, 1]] * 4
    assert table.groupby("method")["width"].count().to_dict() == {"fb": 12, "td-jepa": 0}
    assert set(table["setting_score"].dropna()) == {3}


def test_the_aggregates_are_rliables_of_the_matrix(sweep):
    random = np.random.default_rng(0)
    scores = {name: random.uniform(0, 1000, (3, len(DOMAINS[name].tasks))) for name in ("pointmass", "walker")}
    for name, rows in scores.items():
        sweep.add(*({100: dict(zip(DOMAINS[name].tasks, row, strict=True))} for row in rows), dataset=name, domain=name)
    found = sweep.report()
    [matrix], [summary] = found.matrices().values(), found["aggregates"]
    np.testing.assert_allclose(matrix, np.hstack(list(scores.values())) / 1000)
    assert found.tasks() == [(name, task) for name in scores for task in DOMAINS[name].tasks]
    expected = np.median(matrix.mean(0)), stats.trim_mean(matrix, 0.25, axis=None), matrix.mean(), 1 - matrix.mean()
    for name, value in zip(estimates.AGGREGATES, expected, strict=True):
        assert summary[name]["low"] <= summary[name]["value"] == pytest.approx(value)
    for point in summary["profile"]:
        assert point["value"] == pytest.approx((matrix > point["threshold"]).mean())
    with pytest.raises(tdj.UserError, match="suite='dmc', input='states'"):
        found.matrices("ogbench")


def test_a_runs_tasks_are_resampled_together():
    assert estimates.aggregates([np.array([[0.0, 1.0]] * 50)])["mean"] == (0.5, 0, 1)


def test_a_report_centres_on_a_method_and_says_what_is_unequal(sweep, tdjepa):
    sweep.add(100, 200, settings={"inference": "weighted", "ortho_weight": 1, "task_size": 8})
    sweep.add(300, 400, method="Mine", settings={"inference": "paper", "ortho_weight": 2, "task_size": 8})
    found = tdj.report(sweep.listed(), against="mine.py:Mine")
    main, rivals = found["tables"]
    assert main["header"] == ["dataset", "Mine", "td-jepa"]
    assert rivals["rows"] == [["td-jepa", "1.00 [1.00, 1.00]", "+0.200", "4 of 4"]]
    assert [(each["setting"], each["values"]) for each in found["unequal_settings"]] == [
        ("inference", {"td-jepa": "weighted", "Mine": "paper"})
    ]
    said = "not only in their losses: inference."
    captions = [line for line in (sweep.folder / "report.tex").read_text().splitlines() if "caption" in line]
    assert len(captions) == 5 and all(said in caption for caption in captions)
    assert said in (sweep.folder / "report.html").read_text() and said in tdjepa("report", sweep.folder).out
    tdjepa("report", sweep.folder, "--against", "mina").assert_refused("Choose from: td-jepa, Mine")


def test_one_key_makes_shared_settings_equal(tmp_path):
    text = f"datasets: cheetah\nmethods: {list(BUILT_IN)}\nset:\n  td-jepa: {{learning_rate: 0.007, ortho_weight: 7}}\n"
    (tmp_path / "apart.yaml").write_text(text)
    (tmp_path / "equal.yaml").write_text(text + "  hilp: {batch_size: 7}\nequal: td-jepa")
    apart, equal = ({spec.method: spec for spec in specs_of(tmp_path / f"{name}.yaml")} for name in ("apart", "equal"))
    model = equal["td-jepa"].point.resolved
    for method, spec in equal.items():
        if method in ("td-jepa", "td3"):
            assert spec.name == apart[method].name
        else:
            unequal = [key for key, value in spec.point.resolved.items() if key in SHARED and value != model[key]]
            assert unequal == ["batch_size"] * (method == "hilp")
            assert spec.point.resolved.get("ortho_weight") == apart[method].point.resolved.get("ortho_weight")


def test_the_latex_compiles(sweep):
    fill_small(sweep)
    for rate in range(45):
        sweep.add(5, 6, method="φ_größe & [λ]*^~%#", point={"rate": rate})
    sweep.add(1, 2, finetunes=True, task="run", point={"mode": "offline", "variant": "full"})
    sweep.report()
    latex = (sweep.folder / "report.tex").read_text()
    assert all(rf"\caption{{{name}: " in latex for name in ("Task by task", "Ablations", "Chosen settings"))
    compile_latex(sweep.folder)
