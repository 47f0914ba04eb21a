PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)-lowest
SEED ?= 0
FAMILIES ?= 200
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4
BY_FILE := --dist loadfile --no-loadscope-reorder  # the tests of a file share their compiled programs

.PHONY: demo test test-all test-exhaustive test-others test-lowest audit lint benchmark clean

demo: $(VENV)/.demo
	$(BIN)/python -m experiments.demo

test: $(VENV)/.dev
	$(PYTEST) $(BY_FILE) -m "not slow"

test-all: $(VENV)/.dev
	$(PYTEST) $(BY_FILE)

# The two parts of test-all.
test-exhaustive: $(VENV)/.dev
	$(PYTEST) -m exhaustive

test-others: $(VENV)/.dev
	$(PYTEST) $(BY_FILE) -m "not exhaustive"

test-lowest: $(LOWEST)/.done
	$(LOWEST)/bin/python -m tests.smoke

audit: $(VENV)/.dev
	AUDIT_SEED=$(SEED) AUDIT_FAMILIES=$(FAMILIES) $(PYTEST) tests/certificates/test_random_problems.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev
	$(BIN)/python -m experiments.benchmarks.tables
	$(BIN)/python -m experiments.benchmarks.first_calls
	$(BIN)/python -m experiments.benchmarks.jobs
	$(BIN)/python -m experiments.benchmarks.custom
	$(BIN)/python -m experiments.benchmarks.models
	$(BIN)/python -m experiments.benchmarks.growth
	$(BIN)/python -m experiments.benchmarks.worst_cases
	$(BIN)/python -m experiments.benchmarks.launches
	$(BIN)/python -m experiments.benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[plot,pandas]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[dev]"
	-$(BIN)/python -m compileall -qq -j0 -x /tests/ $(VENV)/lib  # on all cores, where pip would take one
	touch $@

$(LOWEST)/.done: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python -m pip install --quiet --no-compile $$($(PYTHON) tests/lowest_versions.py)
	touch $@

clean:
	rm -rf $(VENV) $(LOWEST) $(VENV)-newest output build dist
