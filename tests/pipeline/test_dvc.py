"""The pipeline under the real DVC and Ray."""

import shutil
import sys

import pandas as pd
import pytest
from projects import (
    PINNED,
    all_runs,
    champion,
    commit,
    latentry,
    make_project,
    ran,
    read,
    set_params,
    shell,
    stages,
    weights,
)

ALWAYS = ["check", "register"]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, digits, digit_labels):
    """Its untuned beta is poor, and one of its three trials diverges."""
    space = (*PINNED, "objective.beta=[30, 1]", "train.learning_rate=[6e-3, 1e4]")
    settings = ("tune.trials=3", "tune.share=0.7", "tune.budget=2.1", *space)
    folder = make_project(tmp_path_factory.mktemp("dvc"), digits[:600], *settings, labels=digit_labels[:600])
    return folder, shell(folder, "dvc", "repro")


def test_it_ends_by_saying_what_it_found_and_replaced(first_run):
    folder, output = first_run
    test, summary = read(folder / "reports/metrics.json")["test"], output.split("Running stage 'register'")[1]
    assert f"{test['neg_elbo']:.2f} = reconstruction {test['reconstruction']:.2f} + KL {test['kl']:.2f}" in summary
    for words in (
        "Registered digits version 1",
        "reports/index.html",
        "latentry ui",
        "objective.beta 30 -> 1",
        "The search cost",
    ):
        assert words in summary
    assert "To pin one" in output.split("Running stage 'train'")[1].split("Running stage")[0]
    assert "Warning" not in output
    assert test["nll_samples"] == 5
    assert test["gap"] == pytest.approx(test["neg_elbo"] - test["nll"])


def test_the_search_is_recorded_with_its_failure(first_run):
    table = pd.read_csv(first_run[0] / "reports/search.csv")
    assert table[["objective.beta", "status", "winner"]].to_numpy().tolist() == [
        [30, "finished", 0],
        [30, "failed", 0],
        [1, "finished", 1],
    ]
    runs = {run.info.run_name.split(":")[0]: run for run in all_runs(first_run[0])}
    assert {name: run.info.status for name, run in runs.items() if run.info.status != "FINISHED"} == {
        "trial 1": "FAILED"
    }
    assert set(runs) == {"search", "trial 0", "trial 1", "trial 2", "final", "2-D model"}
    head = shell(first_run[0], "git", "rev-parse", "HEAD").strip()
    for name in ("trial 2", "final"):
        data = runs[name].data
        assert {"epoch/kl_weight", "epoch/train_kl", "epoch/validation_reconstruction", "validation_neg_elbo"} <= set(
            data.metrics
        )
        assert (data.params["objective.beta"], data.tags["mlflow.source.git.commit"]) == ("1.0", head)
        assert len(data.tags["data_fingerprint"]) == 16
    assert runs["trial 2"].data.tags["mlflow.parentRunId"] == runs["search"].info.run_id


def test_a_second_run_does_nothing_and_a_deleted_store_is_rebuilt(first_run):
    def snapshot():
        return sorted(
            (run.info.run_name, run.info.status, sorted(run.data.metrics.items())) for run in all_runs(folder)
        )

    folder = first_run[0]
    before, output = snapshot(), shell(folder, "dvc", "repro")
    assert ran(output) == ALWAYS
    assert "Nothing new to register" in output
    assert snapshot() == before
    (folder / "mlflow.db").unlink()
    shutil.rmtree(folder / "mlartifacts")
    assert ran(shell(folder, "dvc", "repro")) == ALWAYS
    assert champion(folder).tags["weights_sha256"] == weights(folder)
    assert snapshot() == before


def test_a_changed_param_affects_just_its_stages(first_run, tmp_path):
    folder = shutil.copytree(first_run[0], tmp_path / "copy")
    expected = {
        ("evaluate__nll_samples", 9): {"evaluate"},
        ("train_2d__steps", 9): {"train-2d"},
        ("tune__trials", 2): {"tune"},
        ("checks__min_images", 9): {"validate"},
        ("cluster__cpus_per_trial", 2): set(),
        ("objective__free_bits", 0.1): {"tune", "train"},
        ("seed", 1): {"tune", "train", "train-2d"},
    }
    from dvc.repo import Repo

    for (name, value), affected in expected.items():
        shutil.copy(first_run[0] / "params.yaml", folder)
        set_params(folder, **{name: value})
        with Repo(str(folder)) as repository:
            assert {stage.split(":")[-1] for stage in repository.status()} - set(ALWAYS) == affected


def test_going_back_to_earlier_params_runs_nothing_again(first_run, tmp_path):
    folder = shutil.copytree(first_run[0], tmp_path / "copy")
    names = ("search.csv", "metrics.json", "figures/search-curves.png")
    before = [(folder / "reports" / name).read_bytes() for name in names]
    set_params(folder, tune__trials=0, evaluate__nll_samples=2)
    assert {"tune", "train", "evaluate", "report"} <= set(ran(shell(folder, "dvc", "repro", "report")))
    shutil.copy(first_run[0] / "params.yaml", folder)
    assert ran(shell(folder, "dvc", "repro")) == ALWAYS
    assert [(folder / "reports" / name).read_bytes() for name in names] == before
    shell(folder, "latentry", "check")  # it still knows the files for its own


def test_another_sampler_costs_no_search_and_no_training(first_run, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(first_run[0], tmp_path / "copy"))
    monkeypatch.setattr("latentry.search.tracked.run_trials", None)  # not even for the trial that failed
    monkeypatch.setattr("latentry.training.loop.Loop._train_epoch", None)
    set_params(folder, model__sampler="mixture")
    stages("tune", "train")
    for name in ("reports/search.csv", "reports/curves.csv", "models/search/trials.json"):
        assert (folder / name).read_bytes() == (first_run[0] / name).read_bytes()
    assert read("models/vae/config.json")["model"]["sampler"] == "mixture"
    set_params(folder, objective__beta=[30, 2])
    monkeypatch.setattr("latentry.search.tracked._run_what_is_left", lambda *_: sys.exit(7))
    latentry("tune", status=7)  # another list is another search


def test_a_clone_knows_the_results_that_came_by_git_and_then_by_dvc(first_run, tmp_path):
    commit(folder := shutil.copytree(first_run[0], tmp_path / "copy"))
    shell(tmp_path, "git", "clone", folder, clone := tmp_path / "clone")
    assert [path.name for path in (clone / "reports/figures").iterdir()] == ["rate-distortion.csv"]
    shell(clone, "latentry", "check")
    shutil.copytree(folder / ".dvc/cache", clone / ".dvc/cache")
    shell(clone, "dvc", "checkout", "--force")
    (clone / "models/vae/mine.json").write_text("{}")
    assert shell(clone, "latentry", "check", status=1).splitlines()[1:-1] == ["  models/vae/mine.json"]


def test_dvc_shows_the_metrics_and_plots(first_run):
    assert "test.neg_elbo" in shell(first_run[0], "dvc", "metrics", "show")
    assert "validation_reconstruction" in shell(first_run[0], "dvc", "plots", "show", "--json")


def test_bad_params_and_bad_data_stop_everything_after_them(digits, tmp_path):
    images = digits[:100].copy()
    images[[4, 7]] = 0
    folder = make_project(tmp_path, images)
    output = shell(folder, "dvc", "repro", status=None)
    assert ran(output) == ["check", "fetch", "validate"]
    assert "row 7: images[7]" in output
    set_params(folder, train__epoch=3)
    assert ran(shell(folder, "dvc", "repro", status=None)) == ["check"]
