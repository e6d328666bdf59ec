PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test lint schemas

demo: .venv/ready
	rm -rf build/demo && mkdir -p build/demo
	cd build/demo && $(BIN)/eve example demo && $(BIN)/eve run demo.toml --store .eve
	$(BIN)/eve-store verify runs/demo/original --store build/demo/.eve

# Idle threads sleep, so that the test processes do not spin against each other.
test: .venv/ready
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/ready
	$(BIN)/python schemas/generate.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q eve_store eve_plugins eve_runner
	touch $@
