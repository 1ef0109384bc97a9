import contextlib
import shutil

import pytest
from projects import make_project, stages

# isort: split
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache


@pytest.fixture(scope="session")
def finished(tmp_path_factory, digits, digit_labels):
    """A project that has been through every stage. Tests that change it take `project`, a copy."""
    folder = make_project(tmp_path_factory.mktemp("finished"), digits[:600], labels=digit_labels[:600])
    with contextlib.chdir(folder):
        stages()
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    _artifact_repos_cache.clear()  # MLflow remembers where a run's files are for as long as the process lives
    folder = shutil.copytree(finished, tmp_path / "mon projet é")
    monkeypatch.chdir(folder)
    return folder
