PYTHON ?= python3
PYTHONS ?= $(PYTHON)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint installs

demo: $(VENV)/.installed
	$(BIN)/python -m builder recipe=demo precision=int8 backend=rtx

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A wheel on each of PYTHONS, and the last commit by its git URL.
installs: $(VENV)/.installed-dev
	BUILDER_TEST_PYTHONS="$(PYTHONS)" $(BIN)/python -m pytest -q tests/test_installs.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@
