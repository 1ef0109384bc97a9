# `make run` and `make test` are all that a new clone needs.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
SHELL := /bin/bash

# For `make install`: where to get another build of PyTorch, such as the one for CPUs alone.
TORCH_INDEX ?=

# For `make gate`: the pipeline to run, and the metrics.json to judge it against.
PIPELINE ?= .
BASELINE ?= baseline.json

# For `make benchmark`: a script of benchmarks/, without its ending, and its arguments.
NAME =
ARGS =
BENCHMARKS = $(shell grep -l __main__ benchmarks/*.py)

.PHONY: run test test-slow lint install install-dev gate gpu bench benchmark screenshots recipes reference

# A kill can leave DVC's lock file empty, and DVC then refuses to run.
run: install .git
	@[ -s .dvc/tmp/rwlock ] || rm -f .dvc/tmp/rwlock
	@dvc repro

test: install-dev
	OMP_NUM_THREADS=1 pytest -m "not slow" --numprocesses 2 --dist loadfile

test-slow: install-dev
	pytest -m slow

lint: install-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports

install: .venv/installed

# With the tools for tests and lint.
install-dev: .venv/installed-dev

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/install.py diffusion --torch-index "$(TORCH_INDEX)"
	@touch $@

# An extra of pyproject.toml.
.venv/installed-%: .venv/installed
	@$(PYTHON) scripts/install.py $*
	@touch $@

# DVC needs a git repository, and a ZIP download has none.
.git:
	git init --quiet

# Progress goes to stderr, so stdout is the Markdown for a job summary.
gate: install .git
	@cd "$(PIPELINE)" && dvc repro >&2
	@latentry selfcheck
	@latentry gate --baseline "$(BASELINE)" --candidate "$(PIPELINE)/reports/metrics.json"

# No install and no network: docs/scale.md lists the few packages that this needs.
gpu:
	@PYTHONPATH=src $(PYTHON) benchmarks/gpu.py --check
	$(PYTHON) -m pytest -q tests/gpu
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py

bench: .venv/installed-bench
	python benchmarks/speed.py
	python benchmarks/replay.py

# Without a NAME, it lists the scripts, each with the first line of its docstring.
ifeq ($(filter benchmarks/$(NAME).py,$(BENCHMARKS)),)
benchmark:
	@echo 'Run one of these with: make benchmark NAME=... ARGS="..."'
	@for script in $(BENCHMARKS); do printf '%-14s %s\n' "$$(basename $$script .py)" "$$(head -1 $$script | tr -d '"')"; done
	@[ -z "$(NAME)" ] || { echo "There is no benchmark $(NAME)." >&2; exit 1; }
else
benchmark: .venv/installed-bench
	python benchmarks/$(NAME).py $(ARGS)
endif

screenshots: install-dev
	python scripts/screenshots.py

# After a change to src/latentry/project/templates.
recipes: install-dev
	python scripts/refresh_recipes.py

# After a change to a param, a built-in component or a command.
reference: install-dev
	python scripts/refresh_reference.py
