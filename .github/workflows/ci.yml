name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    name: ${{ matrix.stage }}
    strategy:
      fail-fast: false
      matrix:
        stage: [test, python, lint]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # .ci/run installs the toolchain with it
      - run: .ci/run ${{ matrix.stage }}
        shell: bash -el {0}
