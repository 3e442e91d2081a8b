name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: .ci/constraints.txt
      # Hosted runners differ in their CPUs, and the engine is built for one. The key includes the CPU's features.
      - id: engine
        run: echo "key=$(python .ci/setup_env.py --engine-key)" >> "$GITHUB_OUTPUT"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/vlmcli/engine
          key: engine-${{ steps.engine.outputs.key }}
      - uses: actions/cache@v4
        with:
          path: ~/.local/share/vlmcli/models
          key: models-${{ hashFiles('configs/catalogue.toml', 'vlmcli/models/convert/*.py') }}
      - run: make test
