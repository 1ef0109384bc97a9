"""A project with the user's own prior, network, loss and metric, under the real DVC, Ray and MLflow."""

import shutil
import sys

import pytest
from projects import PINNED, REPOSITORY, all_runs, commit, make_project, read, shell

SETTINGS = (
    "model.prior=mixture_prior:Mixture",
    "model.modes=[3, 4]",
    "model.network=gated_network:Gated",
    "model.hidden=32",
    "objective.losses.total_correlation:TotalCorrelation=0.1",
    "evaluate.metrics=[edge_metric:EdgeError]",
    "tune.trials=2",
    "tune.search=random",
    *PINNED,
    "train_2d.steps=2",
)
SERVE = """
import sys, mlflow, numpy as np
model = mlflow.pyfunc.load_model(sys.argv[1])
samples = model.predict(np.zeros((2, 1, 1, 1), np.float32), {"operation": "sample"})
print(samples.shape, sys.modules["latentry"].__file__)
"""


@pytest.mark.slow
def test_it_is_searched_logged_registered_pulled_and_served_and_an_edit_retrains(digits, tmp_path):
    folder = make_project(tmp_path / "project", digits[:300, :, 8:20, 8:20], *SETTINGS)
    shutil.copytree(REPOSITORY / "examples", folder, dirs_exist_ok=True)
    commit(folder)
    assert "Edge error" in shell(folder, "dvc", "repro")
    runs = all_runs(folder)
    trials = [run for run in runs if run.data.tags["stage"] == "trial"]
    assert sorted((run.info.status, run.data.params["model.modes"]) for run in trials) == [
        ("FINISHED", "3"),
        ("FINISHED", "4"),
    ]
    final = next(run for run in runs if run.data.tags["stage"] == "train").data
    assert final.params["model.dropout"] == "0.05"
    assert (
        final.metrics["test_edge_metric:EdgeError"]
        == read(folder / "reports/metrics.json")["test"]["edge_metric:EdgeError"]
    )
    assert "epoch/train_total_correlation:TotalCorrelation" in final.metrics
    assert "__pycache__" not in shell(folder, "git", "status", "--porcelain")

    shell(folder, "latentry", "pull", "digits/1", tmp_path / "pulled")
    assert "'mixture_prior:Mixture'" in shell(tmp_path, "latentry", "sample", "pulled", status=1)
    shell(tmp_path, "latentry", "sample", "pulled", "--trust")
    packaged = next(folder.glob("mlartifacts/**/MLmodel")).parent
    assert f"(2, 1, 12, 12) {packaged}" in shell(tmp_path, sys.executable, "-c", SERVE, packaged)

    source = folder / "mixture_prior.py"
    source.write_text(source.read_text().replace("self.means, 1.0", "self.means, 0.5"))
    shell(folder, "dvc", "repro", "check")
    changed = [line.rstrip(":") for line in shell(folder, "dvc", "status").splitlines() if not line[0].isspace()]
    assert {"tune", "train"} <= set(changed)
    assert not {"fetch", "train-2d"} & set(changed)
