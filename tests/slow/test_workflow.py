"""The steps of the workflow that `init` writes, run as GitHub would, in fresh clones that lack the source images."""

import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from projects import TINY, commit, latentry, ran, read, set_params, shell, weights
from ruamel.yaml import YAML

from latentry.project.wheel import renew_requirements

pytestmark = pytest.mark.slow


def publish(author, push=True):
    shell(author, "dvc", "repro", "train")
    if push:
        shell(author, "dvc", "push", "--with-deps", "train")
    commit(author)


@pytest.fixture(scope="module")
def accepted(tmp_path_factory, digits):
    """A project with a remote, a pushed model and a baseline. Its images were outside it, and are gone."""
    top = tmp_path_factory.mktemp("team")
    (top / "photos").mkdir()
    for number, image in enumerate(digits[:300]):
        Image.fromarray(image[0]).save(top / f"photos/{number}.png")
    settings = (f"data.source={top / 'photos'}", *TINY, "train.batch_size=8")
    latentry("init", author := top / "author", *(word for setting in settings for word in ("--set", setting)))
    shell(author, "dvc", "remote", "add", "-d", "shelf", top / "shelf")
    shell(author, "dvc", "repro", "evaluate")
    shell(author, "dvc", "push")
    shell(author, "latentry", "gate", "--accept")
    commit(author)
    shutil.rmtree(top / "photos")
    return author


@pytest.fixture
def author(accepted, tmp_path):
    return shutil.copytree(accepted, tmp_path / "author")


def pull_request(author):
    """Return the exit status and the output of the steps after `Install`, for the author's last commit."""
    shell(author.parent, "git", "clone", author, clone := author.with_name("clone"))
    given = {
        "GITHUB_EVENT_NAME": "pull_request",
        "GITHUB_STEP_SUMMARY": str(author.with_name("summary")),
        "RUNNER_TEMP": str(author.parent),
    }
    contexts = {
        "${{ github.event.pull_request.base.sha }}": shell(clone, "git", "rev-parse", "HEAD~").strip(),
        "${{ secrets.DVC_CONFIG_LOCAL }}": "",
    }
    output = ""
    for step in YAML(typ="safe").load(clone / ".github/workflows/latentry.yml")["jobs"]["gate"]["steps"]:
        if "run" in step and step["name"] != "Install":
            own = {name: contexts[value] for name, value in step.get("env", {}).items()}
            command = ["bash", "-eo", "pipefail", "-c", f"exec 2>&1\n{step['run']}"]
            done = subprocess.run(command, cwd=clone, env=os.environ | given | own, capture_output=True, text=True)
            output += done.stdout
            if done.returncode:
                break
    return done.returncode, output


def test_a_better_model_that_was_pushed_is_evaluated_afresh_and_passes_without_training(author):
    set_params(author, train__epochs=6)
    publish(author)
    status, output = pull_request(author)
    assert (status, ran(output)) == (0, ["check", "evaluate"]), output
    assert read(author.with_name("clone") / "reports/metrics.json")["model"]["weights_sha256"] == weights(author)
    assert "latentry gate: holds" in author.with_name("summary").read_text()


def test_a_worse_model_that_was_not_pushed_is_trained_and_fails(author):
    set_params(author, train__epochs=1)
    publish(author, push=False)
    status, output = pull_request(author)
    assert (status, ran(output)) == (1, ["check", "train", "evaluate"]), output
    assert "Negative ELBO rose" in output


def test_a_pushed_model_of_other_params_is_refused(author):
    set_params(author, objective__beta=100)
    commit(author)
    status, output = pull_request(author)
    assert (status, ran(output)) == (2, ["check"]), output
    assert "is not of this commit's params" in output and "objective" in output


def test_a_source_inside_the_project_is_recorded_by_a_relative_path_even_through_a_link(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "disk").mkdir()
    (tmp_path / "project/photos").symlink_to(tmp_path / "disk")
    latentry("init", tmp_path / "project", "--set", f"data.source={tmp_path / 'project/photos'}")
    assert YAML(typ="safe").load(tmp_path / "project/params.yaml")["data"]["source"] == "photos"


@pytest.mark.parametrize(
    "earlier",
    [
        "# For CI, put the git address of latentry here:\n# latentry[diffusion] @ git+https://HOST/PATH/latentry@COMMIT",
        "latentry[diffusion] @ git+https://example.org/latentry@1234",
        "./vendor/latentry-0.0.1-py3-none-any.whl[diffusion]",
    ],
)
def test_renewed_requirements_name_this_latentry_and_keep_the_users_lines(earlier, tmp_path):
    (path := tmp_path / "requirements.txt").write_text(f"scipy\n{earlier}\nlatentry-plugin\n")
    assert renew_requirements(tmp_path) and not renew_requirements(tmp_path)
    (wheel,) = tmp_path.glob("vendor/*")
    assert path.read_text() == f"scipy\n./vendor/{wheel.name}[diffusion]\nlatentry-plugin\n"


def test_the_requirements_install_this_latentry(tmp_path, tmp_path_factory, monkeypatch):
    (leftover := tmp_path_factory.mktemp("src") / "latentry.egg-info").mkdir()  # as an editable install leaves it
    (leftover / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: latentry\nVersion: 0.4.0\n")
    monkeypatch.syspath_prepend(leftover.parent)
    latentry("init", tmp_path, "--recipe", "latent-diffusion")
    shell(tmp_path, "git", "clone", ".", "clone")
    options = ("--no-deps", "--no-index", "--target", site := tmp_path / "site")
    shell(tmp_path / "clone", sys.executable, "-m", "pip", "install", *options, "-r", "requirements.txt")
    where = shell(tmp_path, sys.executable, "-c", "import latentry; print(latentry.__file__)", PYTHONPATH=str(site))
    assert str(site) in where
    assert "Made a quickstart" in shell(tmp_path, site / "bin/latentry", "init", "another", PYTHONPATH=str(site))
