PYTHON ?= python3
BIN := .venv/bin

MINIMUM := .venv-minimum
EXTRAS ?= cluster,lightning,onnx,transformers
TESTS ?= -n 2 --dist loadfile

.PHONY: demo test test-minimum lint docs

demo: .venv/.installed
	$(BIN)/fitdoctor demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile

# The tests, with each dependency at the oldest version that pyproject.toml allows.
test-minimum:
	$(PYTHON) -m venv --clear $(MINIMUM)
	grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' | sort -u > $(MINIMUM)/pins.txt
	$(MINIMUM)/bin/pip install --quiet -c $(MINIMUM)/pins.txt --editable ".[test,$(EXTRAS)]" tensorboard
	NUMBA_CACHE_DIR=$(MINIMUM)/numba $(MINIMUM)/bin/pytest -q $(TESTS)

docs: .venv/.installed-dev
	$(BIN)/python docs/reference.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
