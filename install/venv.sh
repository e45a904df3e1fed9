#!/usr/bin/env bash
# Installs this checkout into its .venv, at the pinned versions. It gets uv first, and uv finds or downloads Python.
#
#   install/venv.sh [EXTRAS]
#
# PYTHON names an interpreter to use instead of the one in .python-version.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD

read -r _ version _ < <(build/uv/bin/uv --version 2>/dev/null) || version=none
if ! grep -qxF "uv==$version" constraints.txt; then
  # From outside the checkout, where pyenv would insist on .python-version.
  (cd / && python3 -m venv --clear "$root/build/uv")
  build/uv/bin/python -m pip install --quiet --constraint constraints.txt uv
fi

# A .venv of an older Python is replaced. --seed adds pip, for packages of the user's own.
if ! .venv/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null; then
  build/uv/bin/uv venv --quiet --clear --seed --python "${PYTHON:-$(<.python-version)}" .venv
fi
build/uv/bin/uv pip install --quiet --python .venv --constraint constraints.txt --editable ".${1:+[$1]}"
