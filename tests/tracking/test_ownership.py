"""Projects that share a store, and a model name."""

import shutil

import pytest
from projects import champion, commit, latentry, make_project, refusal, set_params, shell, stages

from latentry.project.identity import ID_FILE
from latentry.tracking import store
from latentry.tracking.store_address import sqlite_uri

ANOTHER = "belongs to another project. Set registry.name"


@pytest.fixture
def first(project, tmp_path, monkeypatch):
    """A finished project, whose store has become the team's."""
    latentry("register")
    (tmp_path / "team").mkdir()
    shutil.copy("mlflow.db", tmp_path / "team")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(tmp_path / "team/mlflow.db"))
    commit(project)
    return project


@pytest.fixture
def second(first, tmp_path, digits, monkeypatch):
    monkeypatch.chdir(folder := make_project(tmp_path / "second", digits[1000:1600]))
    stages("fetch", "validate", "prepare", "tune")
    return folder


def clone(folder, monkeypatch, *options):
    """With what `dvc pull` would bring, and the record that latentry wrote it."""
    shell(folder.parent, "git", "clone", *options, folder.as_uri(), "clone")
    for name in ("data", "models", "reports", ".checkpoints"):
        shutil.copytree(folder / name, folder.parent / "clone" / name, dirs_exist_ok=True)
    monkeypatch.chdir(folder.parent / "clone")


def test_another_project_is_stopped_before_training(first, second):
    set_params(second, tune__trials=2)
    assert all(ANOTHER in refusal(stage) for stage in ("train", "train-2d", "tune"))
    assert not (second / "models/vae").exists()
    set_params(second, tune__trials=0, registry__name="mine")
    assert "first champion" in stages("tune", "train", "evaluate", "register")
    set_params(second, registry__name="digits")
    message = refusal("register")
    assert int(champion(first).version) == 1
    with (second / ID_FILE).open("a") as file:
        print(message.split("add the line ")[1].split()[0], file=file)
    assert "Registered digits version 2" in latentry("register")


def test_a_shallow_clone_is_the_same_project(first, monkeypatch):
    clone(first, monkeypatch, "--depth=1")
    assert "It is the champion" in latentry("register")


def test_a_model_that_records_no_project_is_used_only_once_it_is_claimed(first):
    with store.connect() as client:
        client.delete_registered_model_tag("digits", "mlflow.latentry.project")
    message = refusal("register")
    with (first / ID_FILE).open("a") as file:
        print(message.split("add the line ")[1].split()[0], file=file)
    assert "It is the champion" in latentry("register")


def test_a_projects_own_store_is_never_closed_to_it(project):
    shutil.rmtree(".git")
    (project / ID_FILE).unlink()
    assert "It is the champion" in latentry("register")
