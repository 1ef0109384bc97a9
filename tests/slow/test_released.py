"""A project that release 0.2.0 made and ran, under today's latentry."""

import contextlib
import shutil
import subprocess
import sys

import numpy as np
import pytest
from projects import REPOSITORY, TINY, champion, commit, ran, set_params, shell, weights

from latentry.tracking import store

pytestmark = pytest.mark.slow
RELEASE = "dfc60d1"
TRAINING = {"tune", "train", "train-2d"}


@pytest.fixture(scope="module")
def made(tmp_path_factory, digits):
    home = tmp_path_factory.mktemp("released")
    if subprocess.run(
        ["git", "archive", "-o", home / "old.tar", RELEASE, "src"], cwd=REPOSITORY, check=False
    ).returncode:
        pytest.skip("needs the repository's history")
    shell(home, "tar", "xf", "old.tar")
    np.savez(home / "digits.npz", images=digits[:400])
    settings = [word for setting in (*TINY, "data.source=digits.npz") for word in ("--set", setting)]
    shell(home, sys.executable, "-m", "latentry", "init", "made", *settings, PYTHONPATH=str(home / "src"))
    shell(folder := home / "made", "dvc", "repro", PYTHONPATH=str(home / "src"))
    shell(folder, "dvc", "remote", "add", "--default", "shelf", home / "shelf")
    shell(folder, "dvc", "push")
    commit(folder)
    return folder


@pytest.fixture
def old(made, tmp_path):
    return shutil.copytree(made, tmp_path / "old")


def test_it_keeps_running_with_its_store_before_and_after_upgrade(old):
    first, mine = weights(old), old / "reports/figures/mine.png"
    mine.write_text("mine")
    assert "reports/figures/mine.png\nNothing was deleted" in shell(old, "dvc", "repro", status=None)
    mine.unlink()
    output = shell(old, "dvc", "repro")
    assert output.index("upgrade --keep-model") < output.index("Running stage 'fetch'")
    assert "train" in ran(output)
    shell(old, "latentry", "pull", "digits/1", "first")
    assert first in (old / "first/config.json").read_text()
    assert "keep-model" not in shell(old, "latentry", "check")

    shell(old, "latentry", "upgrade")
    set_params(old, train__epochs=6)
    assert "keep-model" not in shell(old, "dvc", "repro")
    assert champion(old).tags["weights_sha256"] == weights(old) != first
    assert "digits version 1. Both were scored" in shell(old, "latentry", "gate", "--baseline", "digits/1")
    with contextlib.chdir(old), store.connect() as client:
        assert "Validation negative ELBO" in client.get_model_version("digits", "1").description


def test_its_model_is_kept_even_after_a_run_that_was_cut_short(old):
    first = weights(old)
    assert "upgrade --keep-model" in shell(old, "latentry", "upgrade")
    shell(old, "dvc", "repro", "tune")
    shutil.rmtree(old / "models/vae")  # as DVC does before it trains
    assert "Kept the outputs of" in shell(old, "latentry", "upgrade", "--keep-model")
    output = shell(old, "dvc", "repro")
    assert not TRAINING & {*ran(output)} and "keep-model" not in output
    assert (weights(old), str(champion(old).version)) == (first, "1")


def test_a_clone_runs_without_the_source(made, tmp_path, request):
    shell(tmp_path, "git", "clone", made, clone := tmp_path / "clone")
    shell(clone, "dvc", "pull")
    images = (clone / "data/fetched/images.npy").read_bytes()
    away = (made.parent / "digits.npz").rename(tmp_path / "away")
    request.addfinalizer(lambda: away.rename(made.parent / "digits.npz"))
    assert {"fetch", "train", "register"} <= {*ran(shell(clone, "dvc", "repro"))}
    assert (clone / "data/fetched/images.npy").read_bytes() == images


def test_experiments_keep_a_users_files_and_commit_none_of_their_images(old):
    shell(old, "latentry", "upgrade", "--keep-model")
    commit(old)
    (notes := old / "models/vae/notes.txt").write_text("mine")
    assert "models/vae/notes.txt" in shell(old, "dvc", "exp", "run", "-S", "train.epochs=2", status=None)
    notes.unlink()
    shell(old, "dvc", "exp", "run", "-S", "train.epochs=2")
    experiment = shell(old, "git", "for-each-ref", "--format=%(objectname)", "refs/exps").split()[0]
    files = shell(old, "git", "ls-tree", "-r", "--name-only", experiment, "reports").split()
    assert files == ["reports/.gitignore", "reports/metrics.json", "reports/search.csv"]

    shell(old, "git", "reset", "--hard")
    shell(old, "dvc", "checkout")
    shell(old, "latentry", "check")
