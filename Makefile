PYTHON ?= python3
READY := .venv/.ready
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro test test-slow lint bench gpu-check setup pin

# Outside a git checkout, such as an unpacked tarball, DVC must be told not to look for one.
repro: $(READY)
	@test -e .git || .venv/bin/dvc config --local core.no_scm true
	.venv/bin/dvc repro

test: $(READY)
	.venv/bin/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: $(READY)
	.venv/bin/pytest -n 2 --dist worksteal -m slow

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Options go in BENCH, such as BENCH='text --data data/raw/mine'. The encoders are timed on real
# data, so they need DATA: a folder with banking77/ and trashnet/.
bench: $(READY)
	.venv/bin/python -m benchmarks.speed $(BENCH)
	$(if $(DATA),.venv/bin/python -m benchmarks.encoders --data '$(DATA)')

gpu-check: $(READY)
	.venv/bin/python -m benchmarks.gpu_check --output .stagework/gpu-check.md

# TORCH=gpu or TORCH=cpu chooses torch's build on Linux. By default nvidia-smi's presence does.
setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) install.py
	touch $@

# Records the versions now in .venv. A build's suffix, such as +cpu, is left to the machine.
pin:
	.venv/bin/pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' | sed 's/+.*//' > constraints.txt
