"""Fixtures for every test. Nothing heavy is imported here, so that tests/gpu runs on a bare machine."""

import os
import sys
from pathlib import Path

import pytest

from latentry.data.named import read_sample

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "DVC_ROOT", "LATENTRY_DATA_MIRROR"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def digits():
    """The packaged MNIST sample, uint8 (10000, 1, 28, 28)."""
    return read_sample()[0][1].copy()


@pytest.fixture(scope="session")
def digit_labels():
    return read_sample()[0][2]


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
