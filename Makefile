PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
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
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Each peer is installed apart, so that one that fails is only reported as missing.
$(PEERS)/installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	grep -v '^#' $< | while read -r peer; do \
		USER=$${USER:-lensfm} $(PEERS)/bin/python -m pip install --quiet $$peer || true; done
	touch $@

bench: setup $(PEERS)/installed
	$(BIN)/python -m benchmarks.speed --peers $(PEERS) $(ARGS)

results: setup $(PEERS)/installed
	$(BIN)/python -m benchmarks.accuracy --peers $(PEERS) $(ARGS)

scale: setup
	$(BIN)/python -m benchmarks.scale $(ARGS)
