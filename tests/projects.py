"""Real projects for tests. Stages run in this process where that is enough, and under DVC where it matters."""

import contextlib
import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from latentry.cli import app
from latentry.errors import UserError
from latentry.project.init import init
from latentry.tracking import store

REPOSITORY = Path(__file__).parents[1]
SHARED = REPOSITORY.parent / "shared" / "data"
STAGES = ("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report", "register")
TINY = (
    "model.network=residual-mlp",
    "model.width=48",
    "model.blocks=1",
    "train.epochs=3",
    "train.batch_size=32",
    "train_2d.steps=30",
    "tune.trials=0",
    "evaluate.nll_samples=5",
    "registry.name=digits",
)
# The quickstart's lists, each at its first value, so that a test searches only what it names.
PINNED = ("model.latent_size=24", "objective.beta=1", "objective.schedule=linear", "train.learning_rate=6e-3")
# A recipe for diffusion, without the networks that it would download.
OFFLINE = {"objective.losses": "{}", "selection.rule": "psnr", "evaluate.metrics": "[]", "generate.kid": "false"}
OFFLINE["evaluate.references"] = "[]"


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs real data in {SHARED / name}")
    return SHARED / name


def make_project(folder, images, *settings, labels=None, recipe="quickstart"):
    """Make a project whose images are in a file that git tracks."""
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "digits.npz", images=images, **({} if labels is None else {"labels": labels}))
    with contextlib.redirect_stdout(io.StringIO()):
        init(folder, recipe, [f"data.source={folder / 'digits.npz'}", *(TINY * (recipe == "quickstart")), *settings])
    commit(folder)
    return folder


def commit(folder):
    shell(folder, "git", "add", "-A")
    shell(folder, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--allow-empty", "-m.")


def set_params(folder, **changes):
    yaml = YAML()
    values = yaml.load(folder / "params.yaml")
    for name, value in changes.items():
        *sections, key = name.split("__")
        place = values
        for section in sections:
            place = place.setdefault(section, {})
        place[key] = value
    yaml.dump(values, folder / "params.yaml")


def latentry(*words, status=0):
    """Run a command in this process, and give what it printed."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def refusal(*words):
    with pytest.raises(UserError) as caught:
        latentry(*words)
    return str(caught.value)


def stages(*names):
    return "".join(latentry(name) for name in names or STAGES)


def shell(folder, *command, status=0, **environment):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    assert (done.returncode != 0) if status is None else (done.returncode == status), done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def ran(output):
    """The stages that DVC says it ran."""
    return [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]


def read(path):
    return json.loads(Path(path).read_text())


def weights(folder):
    return read(folder / "models/vae/config.json")["weights_sha256"]


def all_runs(folder):
    with contextlib.chdir(folder), store.connect() as client:
        return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])


def champion(folder, name="digits"):
    with contextlib.chdir(folder), store.connect() as client:
        return client.get_model_version_by_alias(name, "champion")
