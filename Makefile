PYTHON ?= python3
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
WORKERS ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)

# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# The tests that go through every dependency but the optional ones for training and clusters.
CORE := $(addprefix prep_assets_tests/,audio browse/test_server.py cli/test_commands.py cli/test_help.py defs/test_takedowns.py \
	defs/test_internals.py inputs kinds/test_tokens_golden.py maintenance/test_every_kind.py release test_stored_versions.py)
# Those that go through torch, transformers, Accelerate and Lightning.
MODELS := $(addprefix prep_assets_tests/,codecs loading/test_huggingface.py loading/test_lightning.py)
CORE_TOOLS := hypothesis pytest pytest-timeout pytest-xdist

.PHONY: demo ui test test-servers test-faults test-lowest test-newest check reference bench bench-scale

demo: .venv/.base  ## Write sample bundles to ./demo and materialize them through Dagster
	$(BIN)/prep-assets demo demo

ui: .venv/.base  ## Show that work in Dagster's UI
	test -f demo/prep.yaml || $(BIN)/prep-assets demo demo
	$(BIN)/prep-assets dev -c demo/prep.yaml

test: .venv/.all  ## The tests that need nothing but Python
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not servers"

# More workers than cores, since many of these tests spend their time waiting for a daemon.
# Tests that share a deployment or a browser have an `xdist_group`, which keeps them on one worker and in order.
test-servers: .venv/.all  ## The slow tests, and those against servers, a browser and real models
	$(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder -m "servers and not exhaustive"

test-faults: .venv/.all  ## A fault at every storage operation of a build. The two targets above take every 13th
	$(BIN)/pytest -n 6 -m exhaustive prep_assets_tests/faults
	$(PYTHON) .ci/stamp.py write faults

test-lowest:  ## The core tests and those of codecs and trainers, with each dependency at its lower bound
	$(PYTHON) -m venv .venvs/lowest
	grep -oE '"[a-z.0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > .venvs/lowest/bounds.txt
	.venvs/lowest/bin/pip install --quiet --constraint .venvs/lowest/bounds.txt $(CORE_TOOLS) \
		--editable ".[codec,huggingface,torch]"
	.venvs/lowest/bin/pytest -n auto -m "not servers" $(CORE) $(MODELS)
	$(PYTHON) .ci/stamp.py write lowest

test-newest:  ## The core tests, on the newest Python that Dagster supports, and the newest of each dependency
	$(NEWEST_PYTHON) -c 'import sys; assert sys.version_info >= (3, 14), "NEWEST_PYTHON is older than 3.14"'
	$(NEWEST_PYTHON) -m venv .venvs/newest
	.venvs/newest/bin/pip install --quiet --upgrade --editable ".[audio]" $(CORE_TOOLS)
	.venvs/newest/bin/pytest -n auto -m "not servers" $(CORE)
	$(PYTHON) .ci/stamp.py write newest

check: .venv/.all  ## Format, lint, types and import rules
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

reference: .venv/.all  ## Write the reference of commands, settings and the API from the code
	$(BIN)/python -m reference

bench: .venv/.all  ## The main job beside its baseline; needs 20 GB of free disk
	$(BIN)/python -m benchmarks.tokens $(ARGS)

bench-scale: .venv/.all  ## Memory, and the cost of a change, on a large corpus; ARGS=--help lists its options
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-%: .venv/.all  ## The others: s3, loading, audio, codec, speech, corpora, text, similar, similar_mimi, browse and orchestration
	$(INSTALL) --editable ".[bench]"
	$(BIN)/python -m benchmarks.$* $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[audio]"
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[speech,torch,huggingface,cluster,dev]"
	touch $@ .venv/.base
