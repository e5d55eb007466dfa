PYTHON ?= python3
VENV ?= .venv
PEERS := .venv-peers
# The stages call `python`, so the environment must come first, as when it is activated.
export PATH := $(abspath $(VENV))/bin:$(PATH)
BIN := $(VENV)/bin

.PHONY: run setup test lint bench results scale

run: setup
	@test -e .git || git init --quiet
	$(BIN)/dvc repro
	@$(BIN)/lensfm metrics

setup: $(VENV)/installed

$(VENV)/installed: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --only-binary :all: --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q lensfm stages
	touch $@

test: setup
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Each peer is installed apart, so that one that fails is only reported as missing.
.venv-%/installed: benchmarks/%.txt
	$(PYTHON) -m venv $(@D)
	grep -v '^#' $< | while read -r peer; do \
		USER=$${USER:-lensfm} $(@D)/bin/python -m pip install --quiet $$peer || true; done
	touch $@

bench: setup $(PEERS)/installed $(PEERS)-ranking/installed
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(ARGS)

results: setup $(PEERS)/installed $(PEERS)-ranking/installed
	$(BIN)/python -m benchmarks.accuracy --peers $(PEERS) $(ARGS)

scale: setup
	$(BIN)/python -m benchmarks.scale $(ARGS)
