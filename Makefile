PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint package bench

demo: $(VENV)/.has-lineal
	$(BIN)/lineal fit examples/penguins.csv -y body_mass_g -x flipper_length_mm,species,sex

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses auto

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

package:
	PYTHON=$(PYTHON) bash .ci/check-package

bench: $(VENV)/.has-bench
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/run.py $(SUITES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-lineal: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
