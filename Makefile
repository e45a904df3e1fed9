# Every target sets up .venv first, if it has to.
PYTHON ?= $(shell for p in python3 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup
INSTALLED := .venv/.installed

.PHONY: install quickstart test test-slow test-faults lint format bench bench-methods bench-gpu

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11 or 3.12 is needed. Name one with: make PYTHON=/path/to/python"; exit 2; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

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
	$(BIN)/pytest tests/test_acceleration.py
	$(MAKE) bench ONLY='update pixel-update compilation method-updates ray sharing precision'

bench-methods: install
	$(BIN)/python -m benchmarks methods
