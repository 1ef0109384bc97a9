"""A stage is locked only with the inputs that it used, and no change of params or code loses its training."""

import subprocess
import sys
from pathlib import Path

import pytest
from projects import latentry, read, refusal, set_params, weights

from latentry.config.file import read_params
from latentry.errors import UserError
from latentry.project import paths
from latentry.project.resumable import resumable
from latentry.project.running import run_stage
from latentry.record import logged_params
from latentry.training import checkpoint, loop

PRIOR = """
import torch
class Wide(torch.nn.Module):
    def __init__(self, latent_shape):
        super().__init__()
        self.register_buffer("mean", torch.zeros(latent_shape))
    def forward(self):
        return torch.distributions.Independent(torch.distributions.Normal(self.mean, 2.0), 1)
"""


@pytest.fixture
def epochs(project, monkeypatch):
    """The epochs that are trained, as a list. `epochs.then` is called before each one after the first."""

    class Epochs(list):
        then = None

    trained, train_epoch = Epochs(), loop.Loop._train_epoch

    def counted(self, *arguments):
        if trained and trained.then:
            trained.then()
        trained.append(self.plan.batch_size)
        train_epoch(self, *arguments)

    monkeypatch.setattr(loop.Loop, "_train_epoch", counted)
    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    monkeypatch.setenv("DVC_STAGE", "train")
    set_params(project, train__epochs=2, train__batch_size=128)
    yield trained
    sys.modules.pop("wide", None)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("edited", ["params.yaml", "wide.py"])
def test_an_edit_fails_the_stage_and_undoing_it_costs_no_training(edited, project, epochs):
    Path("wide.py").write_text(PRIOR)
    set_params(project, model__prior="wide:Wide", objective__beta=1.5)
    latentry("check")
    text = Path(edited).read_text()
    epochs.then = lambda: Path(edited).write_text(text.replace("beta: 1.5", "beta: 4").replace("2.0), 1", "3.0), 1"))
    what = "objective.beta in params.yaml" if edited == "params.yaml" else "Your code or one of your files"
    assert refusal("train").startswith(f"{what} changed while train ran")
    first = weights(project)
    Path(edited).write_text(text)
    assert "nothing is trained again" in latentry("check") + latentry("train")
    assert (len(epochs), weights(project)) == (2, first)
    assert Path("models/vae/code/wide.py").read_text() == PRIOR


def test_an_edit_between_check_and_a_stage_stops_that_stage(project, epochs):
    Path("wide.py").write_text(PRIOR)
    set_params(project, model__prior="wide:Wide")
    latentry("check")
    Path("wide.py").write_text(PRIOR.replace("2.0", "3.0"))
    assert "since `check` ran" in refusal("train")
    assert epochs == []


def test_an_edit_fails_only_a_stage_that_lists_the_param(project, epochs):
    latentry("check")
    run_stage("latentry train", lambda: set_params(project, train_2d__steps=3))
    with pytest.raises(UserError, match=r"train_2d\.steps in params\.yaml changed while train-2d ran"):
        run_stage("latentry train-2d", lambda: set_params(project, train_2d__steps=4))


def test_a_file_saved_among_a_later_stages_outputs_stops_the_run(project, epochs):
    latentry("check")
    epochs.then = lambda: Path("reports/figures/mine.png").write_text("mine")
    assert refusal("train").splitlines()[1:-1] == ["  reports/figures/mine.png"]
    Path("reports/figures/mine.png").rename("mine.png")
    latentry("train")
    assert len(epochs) == 2


@pytest.mark.parametrize("batch_size", [128, None])
def test_a_run_resumes_with_another_accumulate_and_device(batch_size, project, epochs):
    set_params(project, train__batch_size=batch_size)
    epochs.then = interrupt
    latentry("train", status=130)
    epochs.then = None
    set_params(project, train__accumulate=2, train__device="cpu")
    assert "Resuming at step" in latentry("train")
    assert epochs == [batch_size or 20] * 2  # 20 images have about 128 x 128 pixels


def test_a_run_that_cannot_resume_is_set_aside_until_the_change_is_undone(project, epochs):
    epochs.then = interrupt
    latentry("train", status=130)
    epochs.then = None
    set_params(project, seed=5)
    assert "since seed changed. Its checkpoint is set aside in .checkpoints/train-" in latentry("train")
    set_params(project, seed=0)
    assert "Resuming at step" in latentry("train")
    assert len(epochs) == 1 + 2 + 1


def test_another_sampler_costs_no_training_and_gets_its_own_mlflow_run(project, epochs):
    set_params(project, train__epochs=3, train__batch_size=32, model__sampler="mixture")
    before = read(paths.TRAINING)
    assert "nothing is trained again" in latentry("check") + latentry("train")
    after = read(paths.TRAINING)
    assert (epochs, read(paths.MODEL / "config.json")["model"]["sampler"]) == ([], "mixture")
    assert after["curves"] == before["curves"]
    assert after["key"] != before["key"]


def run(stage, changes, finish=True):
    """Open the stage's run for these params, save something in it, and return its folder."""
    values = logged_params(read_params(paths.PARAMS)) | changes
    try:
        with resumable(stage, values, ["images"]) as current:
            (current.folder / "state").touch()
            if not finish:
                interrupt()
    except KeyboardInterrupt:
        pass
    return current.folder


def test_the_runs_that_are_kept_are_few_and_finished_ones_push_out_no_unfinished_one(project):
    unfinished = [run("tune", {"seed": seed}, finish=False) for seed in range(3)]
    finished = [run("tune", {"seed": seed}) for seed in range(3, 7)]
    assert {path.resolve() for path in paths.CHECKPOINTS.glob("tune-*")} == {*unfinished[1:], *finished[2:]}


@pytest.mark.parametrize(
    ("stage", "finish", "same"),
    [("train", False, True), ("train", True, False), ("tune", False, False), ("tune", True, True)],
)
def test_which_runs_go_on_when_a_null_batch_size_comes_to_mean_another(stage, finish, same, project):
    first = run(stage, {"train.batch_size": None}, finish)
    assert (run(stage, {"train.batch_size": None, "train.workers": 2}) == first) == same


def test_a_checkpoint_of_release_0_3_is_set_aside(project, capsys):
    (folder := paths.CHECKPOINTS / "tune-abc").mkdir()
    (folder / "0.json").touch()
    Path(".checkpoints/tune.json").write_text('{"fingerprint": "0", "key": "abc", "folder": ".checkpoints/tune-abc"}')
    run("tune", {})
    assert "since latentry changed" in capsys.readouterr().out
    assert (folder / "0.json").exists()


def test_a_stage_that_is_still_running_is_named(project):
    script = "from latentry.project.running import run_stage; run_stage('latentry train', lambda: input('in\\n'))"
    with subprocess.Popen([sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stage:
        assert stage.stdout.readline() == b"in\n"
        said = refusal("check")
        assert said.startswith(f"Process {stage.pid} is still running `latentry train`")
        assert f"`kill {stage.pid}`" in said
        stage.kill()
    latentry("check")
