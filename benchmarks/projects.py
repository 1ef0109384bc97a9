"""Scratch projects for the benchmarks that run the real pipeline."""

import contextlib
import io
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from latentry.project.init import init


@contextlib.contextmanager
def scratch_project(*settings, recipe="quickstart"):
    """Made by `latentry init`, and the working directory within the block."""
    with tempfile.TemporaryDirectory() as scratch:
        with contextlib.redirect_stdout(io.StringIO()):
            init(Path(scratch, "project"), recipe, list(settings))
        with contextlib.chdir(Path(scratch, "project")):
            yield Path.cwd()


def run(*command):
    """Quietly, unless it fails. Gives the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def prepared(source):
    """A data set's splits, as the pipeline makes them."""
    with scratch_project(f"data.source={source}"):
        for stage in ("fetch", "validate", "prepare"):
            run("latentry", stage)
        return {split: np.load(f"data/prepared/{split}.npy") for split in ("train", "validation", "test")}


def read(path):
    return json.loads(Path(path).read_text())
