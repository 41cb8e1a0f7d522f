PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: install train test test-all lint gpu

install: $(READY)

# torch goes first and alone: asked for by exact version, pip takes a CPU build where it has one.
# Bytecode is made on all cores, where pip would use one. A few shipped files never compile.
$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	touch $@

train: $(READY)
	$(BIN)/rqiqn train $(ARGS)

test: $(READY)
	$(PYTEST) -m 'not slow' $(ARGS)

test-all: $(READY)
	$(PYTEST) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: $(READY)
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch sees no GPU"'
	$(PYTEST) -m cuda
	$(BIN)/python scripts/gpu_timings.py
