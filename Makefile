# Every target sets up .venv first. PYTHON names the interpreter to make it from: 3.11 or newer.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/.base
	$(BIN)/python train.py --cfg=demo --outdir=training-runs/demo
	$(BIN)/python generate.py --seeds=0-63 --grid --outdir=out/demo \
		--network="$$(ls -t training-runs/demo/*/network-snapshot-*.pkl | head -n 1)"

test: .venv/.dev
	$(BIN)/python -m pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.base
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/.base
