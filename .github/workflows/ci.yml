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
