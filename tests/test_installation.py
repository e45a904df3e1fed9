"""The README's ways to install, each from the last commit into a new environment. They download packages."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("processes")]
ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
COMMANDS = re.findall(r"^uv .*\btool install .*", (ROOT / "README.md").read_text(), re.MULTILINE)


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    return tmp_path / "clone"


def shell(command, folder, **variables):
    """As in a user's shell: without this venv, and without the shared cluster's token."""
    inherited = {name: value for name, value in os.environ.items() if not re.match("RAY_|VIRTUAL_ENV|MAKE", name)}
    inherited["PATH"] = os.pathsep.join(each for each in os.get_exec_path() if Path(each) != BIN)
    done = subprocess.run(
        ["bash", "-ec", command], cwd=folder, env=inherited | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["git+URL", ".whl"])
def test_an_installed_command_works_outside_the_checkout(source, clone, tmp_path):
    [command] = [each for each in COMMANDS if source in each]
    command = command.replace("git+URL", f"git+{clone.as_uri()}").replace("uv ", f"{BIN}/uv ")
    shell(command, clone, UV_TOOL_DIR=str(tmp_path / "tools"), UV_TOOL_BIN_DIR=str(tmp_path / "bin"))
    clone.rename(tmp_path / "gone")
    assert "DMC and OGBench step" in shell("bin/tdjepa doctor", tmp_path)


def test_make_gets_uv_and_replaces_a_venv_that_cannot_be_used(clone):
    (clone / ".venv" / "bin").mkdir(parents=True)
    (clone / ".venv" / "pyvenv.cfg").write_text("version = 3.12.1\n")
    shell("make install", clone)
    version = (clone / ".python-version").read_text().strip()
    assert shell(".venv/bin/python --version", clone).startswith(f"Python {version}.")
    installed = shell(
        ".venv/bin/uv pip freeze --python .venv --exclude-editable --exclude labmaze --exclude pip", clone
    )
    assert set() < set(installed.split()) <= set((clone / "constraints.txt").read_text().split())
