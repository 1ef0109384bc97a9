name: latentry

on:
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: |
          if ! grep -q '^latentry' requirements.txt; then
            echo "::error::Put the git address of latentry in requirements.txt."
            exit 1
          fi
          # PyTorch's CPU build, since a runner has no GPU, and little room for CUDA's libraries.
          pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
          pip install -r requirements.txt
      # Images of your own must be here too: commit them, or add a step that gets them.
      - name: Run the pipeline
        run: dvc repro
      - name: Judge it against the target branch's baseline
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          latentry selfcheck | tee -a "$GITHUB_STEP_SUMMARY"
          git show "$BASE:baseline.json" > "$RUNNER_TEMP/baseline.json" || {
            echo "::error::The target branch has no baseline.json. Run 'latentry gate --accept' there, and commit it."
            exit 2
          }
          latentry gate --baseline "$RUNNER_TEMP/baseline.json" 2>&1 | tee -a "$GITHUB_STEP_SUMMARY"
