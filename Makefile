PYTHON ?= python3
BIN := .venv/bin
# Rebuilds the page if its sources have changed.
PAGE := $(BIN)/python web/build.py

.PHONY: demo test lint bench accuracy packing chaos proto

demo: .venv/demo
	$(PAGE)
	$(BIN)/xpu-extender demo $(ARGS)

test: .venv/dev
	$(PAGE)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(PAGE) check

bench: .venv/dev
	$(PAGE)
	$(BIN)/python -m benchmarks $(if $(HAMI),--hami "$(HAMI)") $(ARGS)

accuracy: .venv/dev
	@$(BIN)/python -m benchmarks.accuracy $(if $(RUNS),--runs "$(RUNS)") $(if $(OUT),--out "$(OUT)") $(ARGS)

packing: .venv/dev
	@$(BIN)/python -m benchmarks.packing $(if $(NODES),--nodes "$(NODES)") $(if $(PODS),--pods "$(PODS)") $(if $(SEED),--seed "$(SEED)") $(ARGS)

chaos: .venv/dev
	$(BIN)/python -m benchmarks.chaos $(ARGS)

proto: .venv/dev
	$(BIN)/python proto/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo .venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$(@F)]"
	@touch $@
