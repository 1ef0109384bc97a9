name: Full MNIST

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

# PyTorch's CPU build, since a runner has no GPU, and little room for CUDA's libraries.
env:
  TORCH_INDEX: https://download.pytorch.org/whl/cpu

defaults:
  run:
    shell: bash

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0  # the upgrade tests run earlier releases, from git's history
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make lint test
      - name: Run the reference recipe, and judge it against its committed results
        env:
          RECIPE: pipelines/reference
        run: |
          cp "$RECIPE/reports/metrics.json" "$RUNNER_TEMP/baseline.json"
          make gate PIPELINE="$RECIPE" BASELINE="$RUNNER_TEMP/baseline.json" | tee -a "$GITHUB_STEP_SUMMARY"
