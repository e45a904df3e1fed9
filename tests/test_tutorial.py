"""Runs the code blocks of docs/tutorial.md."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from support import as_options, tiny

DOCS = Path(__file__).parents[1] / "docs"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)


@pytest.fixture
def follow(cluster, tdjepa, tmp_path, monkeypatch, capfd):
    """Follows the tutorial with further options for training. Returns the temperatures."""
    monkeypatch.chdir(shutil.copytree(DOCS / "example-oven", tmp_path / "oven"))
    monkeypatch.syspath_prepend(tmp_path / "oven")

    def run(*training):
        prompts = []
        for program, *words in map(shlex.split, "".join(blocks("sh")).replace("\\\n", "").splitlines()):
            if program == "python":
                runpy.run_path(*words, run_name="__main__")
                continue
            finished = tdjepa(*words, *training * (words[0] == "train"))
            assert finished.status == 0, finished
            prompts += [finished] * (words[0] == "prompt")
        holding, rewards, baking = blocks("python")
        assert rewards == Path("rewards.py").read_text()
        exec(holding + baking, {})
        assert [each.err.count("Do not deploy") for each in prompts] == [0, 0]
        return [float(degrees) for degrees in re.findall(r"holds ([\d.]+) °C", capfd.readouterr().out)]

    return run


@pytest.mark.parametrize(
    "training", [("--steps", 50, *as_options(tiny())), pytest.param((), marks=pytest.mark.slow)], ids=["short", "whole"]
)
def test_the_tutorials_oven_holds_the_temperatures_that_were_asked_for(follow, tdjepa, training):
    *held, baked = follow(*training)
    assert held == pytest.approx([180, 110], abs=0.1)
    assert baked == pytest.approx(180, abs=1)
    refused = tdjepa("prompt", "run", "--hold", "air=400", "--out", "hot.onnx")
    assert (refused.status, "outside the data" in refused.err, Path("hot.onnx").exists()) == (2, True, False)
