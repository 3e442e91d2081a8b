PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
SAMPLE := build/sample.png

.PHONY: run test lint bench setup

# Answer a question about a picture that the project draws itself.
run: setup
	@mkdir -p $(dir $(SAMPLE))
	$(BIN)/python -m vlmcli.sample $(SAMPLE)
	$(BIN)/vlmcli run $(SAMPLE) -p "What does the sign say?"

test: lint
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks.speed

# Create .venv, build the engine and install everything. Does nothing when that is up to date.
setup:
	@$(PYTHON) .ci/setup_env.py
