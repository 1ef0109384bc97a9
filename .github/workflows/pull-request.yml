name: Pull request

# `pull_request` runs for forks too, and nothing here needs a secret.
on:
  pull_request:

permissions:
  contents: read

# PyTorch's CPU build, since a runner has no GPU, and little room for CUDA's libraries.
env:
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

defaults:
  run:
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # the upgrade tests run earlier releases, from git's history
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Let the tests make namespaces and trace their own processes
        run: |
          sudo apt-get update && sudo apt-get install -y strace dataset-fashion-mnist
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make lint
      - run: make test
      - run: make test-slow
        env:
          CHROMIUM: /usr/bin/google-chrome

  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make install
      - name: Run the pipeline, and judge it against the target branch's baseline
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          git show "$BASE:baseline.json" > "$RUNNER_TEMP/baseline.json"
          make gate BASELINE="$RUNNER_TEMP/baseline.json" | tee -a "$GITHUB_STEP_SUMMARY"
