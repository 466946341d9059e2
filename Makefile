# Each target sets up what it needs in .venv. Only Python 3.14 or later and make are assumed.
PYTHON ?= python3
STREAMDET_DATA ?= $(wildcard ../shared/data)
BIN := .venv/bin
PLUGINS := $(wildcard plugins/*/pyproject.toml)

# Many containers set this. The tests start hundreds of processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lowest bench soak fuzz

demo: .venv/core
	$(BIN)/streamdet demo

test: .venv/dev
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lowest: .venv/core
	$(BIN)/pip install -q uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install -q --python .venv/lowest --resolution lowest-direct -e .
	.venv/lowest/bin/streamdet demo --seconds 0
	.venv/lowest/bin/python -m tests.tour

bench: .venv/bench
	STREAMDET_DATA=$(STREAMDET_DATA) $(BIN)/python -m benchmarks $(ONLY)

soak: .venv/dev
	STREAMDET_SOAK=1 $(BIN)/pytest tests/safety tests/bridges -m soak
	STREAMDET_SOAK=1 $(BIN)/pytest tests/faults/test_resources.py tests/stream/test_archive.py
	$(BIN)/python -m tests.soak memory
	$(BIN)/python -m tests.soak scale

fuzz: .venv/dev
	$(BIN)/pip install -q atheris
	$(BIN)/python -m tests.fuzz

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/core $(PLUGINS)
	$(BIN)/pip install -q -e ".[dev]" $(addprefix -e ,$(dir $(PLUGINS)))
	touch $@

.venv/bench: .venv/dev
	$(BIN)/pip install -q -e ".[bench]"
	touch $@
