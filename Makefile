# Every target sets up .venv first, if it has to.
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
INSTALLED := .venv/.installed
# uv compiles no bytecode, so without a cache every process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install upgrade quickstart test test-slow test-faults lint format bench bench-methods bench-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	install/venv.sh dev
	touch $@

# Moves every pin to the latest release.
upgrade: install
	$(BIN)/uv pip compile --quiet --upgrade --extra dev --no-annotate --no-emit-package labmaze \
		--custom-compile-command 'make upgrade' --output-file constraints.txt pyproject.toml

quickstart: install
	$(BIN)/tdjepa quickstart

test: lint
	$(PYTEST)

test-slow: install
	$(PYTEST) -m slow

# Those of the quick and the slow tests that kill nodes and take storage away.
test-faults: install
	$(BIN)/pytest -m '' tests/test_faults.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# PEER: a command that times the authors' code (see docs/performance.md). ONLY: the benchmarks to run.
bench: install
	$(BIN)/python -m benchmarks $(if $(PEER),--peer '$(PEER)') $(ONLY)

bench-gpu: install
	$(BIN)/python -c 'import torch; raise SystemExit(0 if torch.cuda.is_available() else "torch sees no GPU.")'
	$(BIN)/pytest -m '' tests/test_acceleration.py
	$(MAKE) bench ONLY='update pixel-update compilation method-updates ray sharing precision'

bench-methods: install
	$(BIN)/python -m benchmarks methods
