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
    """Follows the tutorial with further options for training. Returns the prompts' results and the temperatures."""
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
        rewards, deployment = blocks("python")
        assert rewards == Path("rewards.py").read_text()
        exec(deployment, {})
        return prompts, [int(degrees) for degrees in re.findall(r"holds (\d+) °C", capfd.readouterr().out)]

    return run


def test_the_tutorial_runs(follow):
    prompts, temperatures = follow("--steps", 10, *as_options(tiny()))
    assert ["held-out R²" in each.out for each in prompts] == [True, True]
    assert [20 <= degrees <= 270 for degrees in temperatures] == [True, True]  # what 0 to 2 kW can hold


@pytest.mark.slow
def test_the_tutorials_oven_holds_the_temperatures_that_were_asked_for(follow, tdjepa):
    prompts, temperatures = follow()
    assert [each.err for each in prompts] == ["", ""]
    assert temperatures == pytest.approx([180, 110], abs=20)
    Path("hot.py").write_text(Path("rewards.py").read_text().replace("180", "400"))
    assert "Do not trust" in tdjepa("prompt", "run", "--reward", "hot.py:bake").err
