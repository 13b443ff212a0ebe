PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo ui test test-servers check bench

demo: .venv/.base  ## Write sample bundles to ./demo and materialize them through Dagster
	$(BIN)/prep-assets demo demo

ui: .venv/.base  ## Show that work in Dagster's UI
	test -f demo/prep.yaml || $(BIN)/prep-assets demo demo
	$(BIN)/prep-assets dev -c demo/prep.yaml

test: .venv/.all  ## The tests that need nothing but Python
	$(BIN)/pytest -n auto -m "not servers"

test-servers: .venv/.all  ## The tests against SeaweedFS, Postgres, Redis and Chromium
	$(BIN)/pytest -m servers

check: .venv/.all  ## Format, lint, types and import rules
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/.all  ## The main job beside its baseline; needs 20 GB of free disk
	$(BIN)/python -m benchmarks.tokens $(ARGS)

bench-%: .venv/.all  ## The others: loading, audio, text and orchestration
	$(INSTALL) --editable ".[bench]"
	$(BIN)/python -m benchmarks.$* $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[audio,torch,cluster,dev]"
	touch $@ .venv/.base
