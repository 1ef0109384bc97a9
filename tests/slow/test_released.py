"""A project that release 0.3.0 made and ran, under today's latentry."""

import contextlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from projects import REPOSITORY, TINY, champion, commit, ran, set_params, shell, stages, weights

pytestmark = pytest.mark.slow
RELEASE = "a159b03"
SEARCH = ("tune.trials=2", "tune.search=random", "model.prior=mixture_prior:Mixture", "model.modes=3")
INTERRUPTED = """
import sys
from latentry.cli import app
from latentry.tracking.training import TrackedTraining
from latentry.training.checkpoint import Checkpoint
Checkpoint.due, TrackedTraining.log = True, lambda *_: sys.exit(1)
app(["train"])
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory, digits):
    home = tmp_path_factory.mktemp("released")
    if subprocess.run(
        ["git", "archive", "-o", home / "old.tar", RELEASE, "src"], cwd=REPOSITORY, check=False
    ).returncode:
        pytest.skip("needs the repository's history")
    shell(home, "tar", "xf", "old.tar")
    np.savez(home / "digits.npz", images=digits[:400])
    settings = [word for setting in (*TINY, *SEARCH, "data.source=digits.npz") for word in ("--set", setting)]
    shell(home, sys.executable, "-m", "latentry", "init", "made", *settings, PYTHONPATH=str(home / "src"))
    shutil.copy(REPOSITORY / "examples/mixture_prior.py", folder := home / "made")
    shell(folder, "dvc", "repro", PYTHONPATH=str(home / "src"))
    shell(folder, "dvc", "remote", "add", "--default", "shelf", home / "shelf")
    shell(folder, "dvc", "push")
    commit(folder)
    return folder


@pytest.fixture
def old(made, tmp_path):
    return shutil.copytree(made, tmp_path / "old")


def outdated(folder):
    """Return the stages that DVC would run, before any of them has."""
    shell(folder, "dvc", "repro", "check")
    return {*json.loads(shell(folder, "dvc", "status", "--json"))} - {"check", "register"}


def test_it_retrains_nothing_before_or_after_upgrade_and_keeps_its_store(old):
    first = weights(old)
    output = shell(old, "dvc", "repro")
    assert "upgrade` brings them up to date" in output
    assert ran(output) == ["check", "evaluate", "report", "register"]
    shell(old, "latentry", "upgrade")
    assert outdated(old) == set()
    assert (weights(old), str(champion(old).version)) == (first, "1")


def test_its_interrupted_training_is_resumed(made, old):
    set_params(old, seed=1, train__epochs=4)
    shell(old, sys.executable, "-c", INTERRUPTED, PYTHONPATH=str(made.parent / "src"), status=None)
    with contextlib.chdir(old):
        assert "Resuming at step" in stages("upgrade", "train")


def test_todays_training_gives_its_weights(old):
    """If this fails, raise the results versions of tune and train."""
    first = safetensors.numpy.load_file(old / "models/vae/model.safetensors")
    for stage in ("upgrade", "train"):  # in processes of their own, since rounding follows the number of threads
        shell(old, "latentry", stage)
    again = safetensors.numpy.load_file(old / "models/vae/model.safetensors")
    assert all(np.array_equal(again[name], tensor) for name, tensor in first.items())


@pytest.mark.parametrize(("edit", "more"), [("code", {"tune", "train"}), ("params", {"train-2d"})])
def test_upgrade_hides_no_change_of_the_users(edit, more, old):
    if edit == "code":
        (old / "mixture_prior.py").write_text((old / "mixture_prior.py").read_text() + "# edited\n")
    else:
        set_params(old, train_2d__steps=5)
    shell(old, "latentry", "upgrade")
    assert outdated(old) == {"evaluate", "report"} | more


def test_a_clone_without_the_source_is_upgraded_before_it_pulls(made, tmp_path, request):
    shell(tmp_path, "git", "clone", made, clone := tmp_path / "clone")
    away = (made.parent / "digits.npz").rename(tmp_path / "away")
    request.addfinalizer(lambda: away.rename(made.parent / "digits.npz"))
    shell(clone, "latentry", "upgrade")
    shell(clone, "dvc", "pull")
    assert outdated(clone) == {"evaluate", "report"}


def test_its_wide_images_keep_their_size_and_splits(made, tmp_path, digits):
    (photos := tmp_path / "photos").mkdir()
    for number, digit in enumerate(digits[:60]):
        Image.fromarray(digit[0]).resize((200, 150)).save(photos / f"{number}.png")
    release, folder = {"PYTHONPATH": str(made.parent / "src")}, tmp_path / "wide"
    shell(tmp_path, sys.executable, "-m", "latentry", "init", "wide", "--set", "data.source=photos", **release)
    shell(folder, "dvc", "repro", "prepare", **release)
    before = {file: file.read_bytes() for file in map((folder / "data/prepared").joinpath, ("train.npy", "test.npy"))}
    with contextlib.chdir(folder):
        assert "as 1 x 64 x 64" in shell(shutil.copytree(folder, tmp_path / "as-it-was"), "latentry", "fetch")
        assert "+  size: 64" in stages("upgrade")
        away = photos.rename(tmp_path / "away")
        assert ran(shell(folder, "dvc", "repro", "prepare")) == ["check"]
        away.rename(photos)
        stages("fetch", "validate", "prepare")
    assert {file: file.read_bytes() for file in before} == before


def test_experiments_keep_a_users_files_and_commit_none_of_their_images(old):
    shell(old, "latentry", "upgrade")
    commit(old)
    (notes := old / "models/vae/notes.txt").write_text("mine")
    assert "models/vae/notes.txt" in shell(old, "dvc", "exp", "run", status=None)
    notes.unlink()
    shell(old, "dvc", "exp", "run")
    experiment = shell(old, "git", "for-each-ref", "--format=%(objectname)", "refs/exps").split()[0]
    files = shell(old, "git", "ls-tree", "-r", "--name-only", experiment, "reports").split()
    numbers = (".gitignore", "figures/rate-distortion.csv", "metrics.json", "search.csv")
    assert files == [f"reports/{name}" for name in numbers]

    shell(old, "git", "reset", "--hard")
    shell(old, "dvc", "checkout")
    shell(old, "latentry", "check")
