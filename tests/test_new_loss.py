"""docs/new-loss.md, followed to the letter."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import need

DOCS = Path(__file__).parents[1] / "docs"
BLOCKS = re.findall(r"(?:Save this as `([\w.]+)`:\s+)?```(\w+)\n(.*?)```", (DOCS / "new-loss.md").read_text(), re.S)


def test_the_page_shows_the_example_file():
    assert BLOCKS[0] == ("mine.py", "python", (DOCS / "example-method" / "mine.py").read_text())
    assert [name for name, _, _ in BLOCKS if name] == ["mine.py", "compare.yaml", "paper.tex"]


@pytest.mark.slow
def test_an_empty_folder_becomes_a_table(tmp_path):
    need(shutil.which("pdflatex"), "pdflatex")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for name, language, text in BLOCKS:
        if name:
            (tmp_path / name).write_text(text)
        else:
            subprocess.run([language, *["-e"] * (language == "sh"), "-c", text], cwd=tmp_path, env=env, check=True)
    latex = (tmp_path / "compare" / "report.tex").read_text()
    assert r"dataset & MyJepa & fb & td-jepa \\" in latex
    assert "slowness\\_weight=0.1" in latex and "differ in shared settings" not in latex
    assert (tmp_path / "paper.pdf").stat().st_size
