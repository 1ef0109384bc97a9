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
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install
        run: |
          # PyTorch's CPU build, since a runner has no GPU, and little room for CUDA's libraries.
          pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
          pip install -r requirements.txt
          # DVC's plugin for each kind of remote in use.
          for kind in s3 gs azure gdrive oss ssh webdav webhdfs hdfs; do
            if grep -Eq "url *= *\"?${kind}s?://" .dvc/config; then pip install "dvc[$kind]"; fi
          done
      - name: Pull the images and the model
        env:
          # For a remote that needs credentials: a repository secret with the text of a .dvc/config.local.
          DVC_CONFIG_LOCAL: ${{ secrets.DVC_CONFIG_LOCAL }}
        run: |
          printf '%s\n' "$DVC_CONFIG_LOCAL" > .dvc/config.local
          if [ -n "$(dvc remote list)" ]; then dvc pull --allow-missing; fi
      - name: Evaluate the model that was pushed, or else train one
        run: |
          if [ -f models/vae/config.json ]; then
            dvc repro prepare
            dvc status --quiet tune train || {
              dvc status tune train
              echo "::error::The model that was pushed is not of this commit's params, code and images. Run 'dvc repro' and 'dvc push', and commit dvc.lock."
              exit 2
            }
          else
            dvc repro train
          fi
          dvc repro --force --single-item evaluate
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
