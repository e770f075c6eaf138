name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # the compatibility checks build the released commits
      # The guests' kernels come from Debian 12. The tests make cgroups and
      # namespaces, so the container is privileged and sees the runner's cgroups.
      - name: Run every check
        run: >-
          docker run --rm --init --privileged --cgroupns=host
          --volume "$PWD:/src" --workdir /src --env CI=true --env GOFLAGS=-buildvcs=false
          golang:1.26-bookworm bash .ci/run

  # A driver's author tests on the fakes, often where there is no Linux.
  fakes:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # the tests compare files byte for byte
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Test the fakes
        run: go test ./procs/procstest ./cgroupslib/cgrouptest ./cpuset/cpusettest ./netnsutil/netnstest
      - name: Test the reference driver on them
        run: |
          go test -v ./examples/driver | tee driver.log
          grep -q '^--- PASS: Test' driver.log
