# What `.ci/run` does not cover: the slow tests, tomorrow's PyTorch, older ones, and other operating systems.
name: Platforms

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  slow:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update
      - run: sudo apt-get install -y clang g++-mingw-w64-x86-64-posix wine g++-aarch64-linux-gnu qemu-user
      - run: make test-slow

  systems:
    name: ${{ matrix.os }}, ${{ matrix.pytorch }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-latest
            pytorch: nightly
            install: --pre torch torchvision --index-url https://download.pytorch.org/whl/nightly/cpu
          - os: windows-latest
            pytorch: stable
            install: torch
          - os: macos-latest
            pytorch: stable
            install: torch
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install ${{ matrix.install }}
      - run: python -m pip install -e ".[all,test]"
      - run: python -m stylegan_cli doctor
      - run: python -m pytest -m "not slow"

  releases:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/matrix
