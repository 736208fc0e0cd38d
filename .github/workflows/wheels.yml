name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        # Each wheel is built on its own kind of machine, so that it can be tested there.
        os:
          - ubuntu-24.04
          - ubuntu-24.04-arm
          - macos-15-intel
          - macos-15
          - windows-2025
          - windows-11-arm
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: dtolnay/rust-toolchain@stable
      - name: Test the kernels on this processor
        run: cargo test --locked
      - name: Install the build tools
        run: python -m pip install 'maturin>=1.9.4,<2' abi3audit lief
      - name: Build for an old glibc
        if: runner.os == 'Linux'
        run: |
          python -m pip install ziglang
          maturin build --release --locked --zig --compatibility manylinux2014 --out dist
      - name: Build
        if: runner.os != 'Linux'
        run: maturin build --release --locked --out dist
      - name: Check that only the stable ABI is used
        run: abi3audit --strict --summary dist/*.whl
      - name: Check that only the system's own libraries are needed
        run: python .ci/inspect_wheel.py dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl
          if-no-files-found: error
      - name: Test the built wheel
        run: |
          rm -r python
          python -m pip install "$(echo dist/*.whl)[test]"
          python examples/quickstart.py
          python -m pytest

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: dtolnay/rust-toolchain@stable
      - name: Build, install and test the source distribution
        run: WHEEL_WORK="$RUNNER_TEMP/check" .ci/wheel sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: ${{ runner.temp }}/check/source/*.tar.gz
          if-no-files-found: error
