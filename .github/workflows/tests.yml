name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  readme:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, python: "3.13" }
          - { os: windows-latest, python: "3.12" }
          - { os: macos-latest, python: "3.11" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      # The README's commands, in each system's own shell. A step each, as PowerShell goes on after a failure.
      - run: python -m pip install ".[test]"
      - run: python -m pytest -n 2
        env:
          # Under CI a missing browser fails the browser tests. Only the Linux image has chromium on its path.
          CI: ${{ runner.os == 'Linux' && 'true' || '' }}

  floors:
    name: the oldest versions that pyproject.toml allows
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv pip install --system --no-cache --resolution lowest-direct --editable ".[test]"
      - run: python -m pytest -n 2 --ignore tests/browser
