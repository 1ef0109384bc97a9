"""Real processes, really killed."""

import contextlib
import os
import re
import shutil
import signal

import pandas as pd
import psutil
import pytest
from projects import PINNED, all_runs, champion, make_project, ran, read, set_params, shell, weights
from servers import alive, background, descendants, wait_for

from latentry.project.graph import read_stages
from latentry.tracking import store

pytestmark = pytest.mark.slow
LONG = ("train.epochs=40", "train.batch_size=4", "objective.warmup=0.9", "tune.trials=3", "tune.share=0.05")
SEARCHED = "model.latent_size=[24, 4, 8]"
FAULTY = """import os, pathlib, torch
class Once(torch.nn.Module):
    def __init__(self, latent_shape):
        super().__init__()
        self.register_buffer("mean", torch.zeros(latent_shape))
        self.calls = 0
    def forward(self):
        self.calls += 1
        second = torch.distributed.is_initialized() and torch.distributed.get_rank() == 1
        if self.calls == 8 and second and not os.path.exists({mark!r}):
            pathlib.Path({mark!r}).touch()
            {fault}
        return torch.distributions.Independent(torch.distributions.Normal(self.mean, 1.0), 1)
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, digits):
    folder = make_project(tmp_path_factory.mktemp("unbroken"), digits[:500], *LONG, *PINNED, SEARCHED)
    start = shutil.copytree(folder, tmp_path_factory.mktemp("start") / "project")
    shell(folder, "dvc", "repro")
    return start, folder


def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[0], tmp_path / "project")

    def saved(pattern):
        return {path.stat().st_mtime_ns for path in folder.glob(f".checkpoints/{pattern}")}

    for pattern, number, whole_group in [
        ("tune-*/*.json", signal.SIGKILL, False),
        ("train-*/state.safetensors", signal.SIGINT, True),
        ("train_2d.json", signal.SIGTERM, True),
    ]:
        before = saved(pattern)
        with (tmp_path / "log").open("w") as log, background(folder, "dvc", "repro", log=log) as dvc:
            wait_for(lambda: saved(pattern) - before, pattern)  # noqa: B023
            family = descendants(dvc)
            if whole_group:
                os.killpg(dvc.pid, number)
            else:  # the driver alone, so that Ray is left to itself
                next(p for p in family if p.cmdline()[-1:] == ["tune"]).send_signal(number)
            assert dvc.wait(60) != 0
            wait_for(lambda: not any(map(alive, family)), "every process to end", 20)  # noqa: B023
        assert "Traceback" not in (output := (tmp_path / "log").read_text())
    assert "Resuming at step" in output
    shell(folder, "dvc", "repro")

    assert weights(folder) == weights(unbroken[1])
    assert (folder / "reports/search.csv").read_text() == (unbroken[1] / "reports/search.csv").read_text()
    runs = all_runs(folder)
    assert sorted((r.info.run_name, r.info.status) for r in runs) == sorted(
        (r.info.run_name, "FINISHED") for r in all_runs(unbroken[1])
    )
    with contextlib.chdir(folder), store.connect() as client:
        history = client.get_metric_history(champion(folder).run_id, "epoch/train_kl")
    assert sorted(metric.step for metric in history) == list(range(1, 41))
    assert sorted(path.name.split("-")[0] for path in folder.glob(".checkpoints/*/")) == ["train", "train_2d", "tune"]


def test_an_abandoned_run_does_not_stay_running(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[1], tmp_path / "project")
    set_params(folder, seed=1)
    with background(folder, "latentry", "train"):
        wait_for(lambda: any(run.info.status == "RUNNING" for run in all_runs(folder)), "the run")
    set_params(folder, seed=0)
    assert ran(shell(folder, "dvc", "repro")) == ["check", "register"]
    assert [run.info.status for run in all_runs(folder) if run.info.status != "FINISHED"] == ["KILLED"]


def test_an_edit_during_training_is_not_locked_and_a_killed_dvc_leaves_a_named_process(digits, tmp_path):
    folder = make_project(tmp_path / "project", digits[:200], "train.epochs=100000")
    with background(folder, "dvc", "repro", "train") as dvc:
        wait_for((folder / ".checkpoints/train.unrecorded").exists, "training")
        dvc.terminate()
        dvc.wait(60)
        (stage,) = re.findall(r"`kill (\d+)`", shell(folder, "dvc", "repro", status=None))
        assert psutil.Process(int(stage)).cmdline()[-1] == "train"
    set_params(folder, train__epochs=30, seed=1)
    with (tmp_path / "log").open("w") as log, background(folder, "dvc", "repro", "train", log=log) as dvc:
        wait_for(lambda: "Device: " in (tmp_path / "log").read_text() or dvc.poll(), "training")
        set_params(folder, seed=2)
        assert dvc.wait(600) != 0
    assert "seed in params.yaml changed while train ran" in (tmp_path / "log").read_text()
    assert "train" not in read_stages(folder / "dvc.lock")
    set_params(folder, seed=1)
    assert "nothing is trained again" in shell(folder, "dvc", "repro", "train")
    assert read_stages(folder / "dvc.lock")["train"]["params"]["params.yaml"]["seed"] == 1


@pytest.mark.parametrize("fault", ["raise ValueError('only here')", "os._exit(1)"])
def test_an_error_on_one_rank_ends_the_run_and_a_dead_rank_is_replaced(fault, project):
    (project / "faulty.py").write_text(FAULTY.format(fault=fault, mark=str(project / "happened")))
    set_params(project, train__workers=2, train__epochs=1, model__prior="faulty:Once")
    if "raise" in fault:  # it happens once, so a second attempt would succeed
        assert "faulty.py, line 12: ValueError: only here" in shell(project, "latentry", "train", status=1)
    else:
        assert "Kept epoch 1" in shell(project, "latentry", "train")
    assert (project / "happened").exists()


def test_a_second_clone_pulls_and_trains_nothing(unbroken, tmp_path):
    first = shutil.copytree(unbroken[1], tmp_path / "first")
    shell(first, "dvc", "remote", "add", "-d", "shelf", tmp_path / "shelf")
    shell(first, "dvc", "push")
    shell(first, "git", "add", ".dvc/config", "dvc.lock", "params.yaml", "reports")
    shell(first, "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Results")
    shell(tmp_path, "git", "clone", first, "second")
    shell(tmp_path / "second", "dvc", "pull")
    assert ran(shell(tmp_path / "second", "dvc", "repro")) == ["check", "report", "register"]  # git has no plots
    assert champion(tmp_path / "second").tags["weights_sha256"] == weights(first)


def test_experiments_share_the_projects_store_and_the_better_one_wins(digits, tmp_path):
    folder = make_project(tmp_path, digits[:500])
    shell(folder, "dvc", "exp", "run", "--queue", "-n", "queued", "-S", "train.epochs=1")
    with background(folder, "dvc", "exp", "run", "--temp", "-n", "temp", "-S", "train.epochs=6") as temporary:
        try:
            with background(folder, "dvc", "queue", "start") as start:
                assert start.wait(120) == 0
                assert temporary.wait(600) == 0
                wait_for(lambda: "queued" in shell(folder, "git", "for-each-ref", "refs/exps"), "the queue", 600)
        finally:  # the queue's worker is a daemon, which lingers
            for process in psutil.process_iter(["cwd", "cmdline"]):
                if process.info["cwd"] == str(folder) and "dvc" in " ".join(process.info["cmdline"]):
                    process.kill()
    finals = {run.data.tags["dvc_experiment"]: run for run in all_runs(folder) if run.data.tags["stage"] == "train"}
    assert {name: run.data.params["train.epochs"] for name, run in finals.items()} == {"queued": "1", "temp": "6"}
    assert champion(folder).run_id == finals["temp"].info.run_id
    assert all("test_neg_elbo" in run.data.metrics for run in finals.values())
    shell(folder, "latentry", "pull", "digits@champion", "out")


def test_a_result_from_the_run_cache_is_registered(digits, tmp_path):
    folder = make_project(tmp_path, digits[:600])
    shell(folder, "dvc", "repro", "train")
    shutil.rmtree(folder / "models")
    for name in ("mlflow.db", "dvc.lock"):
        (folder / name).unlink()
    assert "train" not in ran(shell(folder, "dvc", "repro"))
    assert champion(folder).tags["weights_sha256"] == weights(folder)


def test_asha_with_optuna_and_a_search_in_which_all_fail(unbroken, tmp_path):
    folder = shutil.copytree(unbroken[1], tmp_path / "project")
    rates = {"start": 6e-3, "low": 1e-6, "high": 6e-3, "log": True}
    changes = {"tune__search": "asha", "tune__trials": 6, "tune__share": 0.25, "train__batch_size": 32}
    set_params(folder, **changes, model__latent_size=24, train__learning_rate=rates, objective__warmup=0.45)
    shell(folder, "latentry", "tune")
    table = pd.read_csv(folder / "reports/search.csv")
    stopped = table[table["status"] == "stopped"]
    assert (len(table), read(folder / "models/search/winner.json")) == (6, {"train.learning_rate": 6e-3})
    assert len(stopped) > 0
    assert (stopped["epochs"] == 8).all()  # of 10: the only rung after the warm-up, which takes 4.5
    set_params(folder, train__learning_rate=[1e4, 1e5], tune__trials=1)
    assert "The first: The loss became" in shell(folder, "latentry", "tune", status=1)
