name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install the CPU build of torch, which spares Linux several GB of CUDA
        if: runner.os == 'Linux'
        run: python3 -m venv .venv && .venv/bin/pip install torch --index-url https://download.pytorch.org/whl/cpu
      - name: The README's test command
        if: runner.os != 'Windows'
        run: python3 -m venv .venv && .venv/bin/pip install -e ".[dev]" && .venv/bin/pytest
      - name: The README's test command, as Windows spells it
        if: runner.os == 'Windows'
        shell: cmd
        run: python -m venv .venv && .venv\Scripts\pip install -e ".[dev]" && .venv\Scripts\pytest
      - name: Build a room with the default encoder, from empty caches
        if: runner.os == 'Linux'
        run: .venv/bin/python .ci/check_default_encoder.py
