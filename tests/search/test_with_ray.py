"""Successive halving under the real Ray Tune."""

import os

import pandas as pd
import pytest
from projects import REPOSITORY, all_runs, make_project, read, shell, stages
from small import vae_run

from latentry.project import paths
from latentry.project.inputs import read_inputs

NOTING_PRIOR = """
import os
import time
from pathlib import Path

from latentry.components.priors.standard import Standard


class Noting(Standard):
    def forward(self, posterior, device):
        if self.training:
            Path({folder!r}, str(os.getpid())).touch()
            time.sleep(1)  # or one worker would finish the rung before another had started
        return super().forward(posterior, device)
"""


@pytest.mark.slow
def test_a_later_rung_starts_no_new_workers(digits, here, tmp_path_factory):
    (here / "noting.py").write_text(NOTING_PRIOR.format(folder=str(pids := tmp_path_factory.mktemp("pids"))))
    search = ("tune.trials=auto", "tune.search=halving", "tune.budget=1.5", "tune.share=null")
    length = ("train.epochs=100", "train.max_steps=18")
    make_project(here, digits[:100], "model.prior=noting:Noting", *search, *length)
    stages("fetch", "validate", "prepare")
    shell(here, "latentry", "tune")
    first, last = pd.read_csv(paths.SEARCH_TABLE).groupby("share").size()
    assert last > 1
    assert 1 < len(list(pids.iterdir())) <= 1 + min(first, os.cpu_count())  # the stage itself, and its first workers


def test_it_decides_as_its_replay_does(digits, here, monkeypatch):
    space = ("model.latent_size=[2, 8]", "objective.beta=[8, 1, 4]", "train.learning_rate=6e-3")
    constant = ("objective.schedule=constant", "train.rate_schedule=constant", "train.optimiser=adam")
    search = ("tune.trials=auto", "tune.budget=5", "tune.share=1", "train.epochs=4")
    make_project(here, digits[:300], *space, *constant, *search)
    stages("fetch", "validate", "prepare")
    said = shell(here, "latentry", "tune")
    params, data = read_inputs()

    def results(choice, share, seed):
        changed = params.replace(choice | {"seed": seed})
        list(
            (
                run := vae_run(changed, data.split("train")["images"], data.split("validation")["images"], share=share)
            ).epochs()
        )
        return {name: run.best[f"validation_{name}"] for name in ("neg_elbo", "kl")}

    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    from search_replay import replay

    trials, outcome = replay(params, results)
    search, *real = read(paths.TRIALS)
    assert [trial["name"] for trial in real] == [trial.name for trial in trials]
    assert [trial["results"]["score"] for trial in real] == pytest.approx(
        [t.results["score"] for t in trials], rel=1e-5
    )
    assert read(paths.WINNER) == outcome.winner[0].choice
    table = pd.read_csv(paths.SEARCH_TABLE)
    assert table["share"].tolist() == [0.111] * 6 + [0.333] * 3 + [1] * 3
    assert (table["status"] == "finished").tolist() == [False] * 9 + [True] * 3
    assert [trial["results"]["cost"] for trial in real[-2:]] == pytest.approx([1, 1])
    assert "at this machine's speed" in said
    assert f"The search cost {search['results']['cost']:.3g} training runs" in said
    assert [run.info.run_name for run in all_runs(here) if run.data.tags.get("winner") == "true"] == [
        search["tags"]["winner"]
    ]
