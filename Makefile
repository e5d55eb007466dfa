PYTHON ?= python3
VENV ?= .venv
PEERS := .venv-peers
BEFORE := .venv-0.1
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
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q lensfm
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

# Version 0.1, from this repository's history, for the table of what has become faster.
$(BEFORE)/installed:
	$(PYTHON) -m venv $(BEFORE)
	$(BEFORE)/bin/python -m pip install --quiet --constraint requirements.txt "git+file://$(CURDIR)@3f24360"
	touch $@

bench: setup $(PEERS)/installed $(PEERS)-ranking/installed $(BEFORE)/installed
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) --before $(BEFORE) $(ARGS)

results: setup $(PEERS)/installed $(PEERS)-ranking/installed
	$(BIN)/python -m benchmarks.accuracy --peers $(PEERS) $(ARGS)

scale: setup
	$(BIN)/python -m benchmarks.scale $(ARGS)
