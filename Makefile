PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
SAMPLE := build/sample.png

.PHONY: run test lint bench setup dist test-gpu test-windows

# Answer a question about a picture that the project draws itself. WHEELS=FOLDER_OR_URL compiles nothing.
run:
	@$(PYTHON) .ci/setup_env.py --for-use
	@mkdir -p $(dir $(SAMPLE))
	$(BIN)/python -m vlmcli.sample $(SAMPLE)
	$(BIN)/vlmcli run $(SAMPLE) -p "What does the sign say?"

test: lint
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(wildcard native/*.[ch] native/*/*.[ch])
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	@$(PYTHON) .ci/setup_env.py --peers
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.kernels

# Create .venv, build the engine and install everything. Does nothing when that is up to date.
setup:
	@$(PYTHON) .ci/setup_env.py

# Wheels that install with no compiler, on any CPU of this architecture.
dist:
	@$(PYTHON) .ci/dist.py

# STEPS picks some of: fetch build install answer tests memory peers speed. .ci/test_gpu.py names the other variables.
test-gpu:
	@$(PYTHON) .ci/test_gpu.py $(STEPS)

# Build for Windows, and run the tests under Wine. TESTS holds pytest's arguments, such as "tests/cli -k json".
TESTS ?= -n 2 --dist loadfile
test-windows:
	@$(PYTHON) .ci/test_windows.py $(TESTS)
