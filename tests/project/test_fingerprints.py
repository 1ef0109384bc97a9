import shutil

import pytest

from latentry.config.schema import Params
from latentry.project import fingerprints, paths

TRAINING = {"tune", "train", "train_2d"}
STAGES = ("fetch", "tune", "train", "train_2d", "evaluate", "report")


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("components/likelihoods/bernoulli.py", {*TRAINING, "evaluate", "report"}),
        ("components/priors/flow.py", set()),
        ("components/priors/vamp.py", {"tune", "train", "evaluate", "report"}),  # the search may choose it
        ("training/vae_plan.py", TRAINING),
        ("search/candidates.py", {"tune"}),
        ("reporting/assets/style.css", {"report"}),
        ("evaluation/verdict.py", {"evaluate"}),
        ("data/images.py", {"fetch", "report"}),
    ],
)
def test_a_change_of_code_reaches_the_stages_that_run_it(file, expected):
    params = Params().replace({"tune.trials": 2, "tune.space.model.prior": ["vamp"]})
    assert {stage for stage in STAGES if file in fingerprints.code_files(stage, params)} == expected


def test_no_change_to_reporting_tracking_or_the_cli_retrains(tmp_path, monkeypatch):
    package = shutil.copytree(paths.PACKAGE, tmp_path / "latentry")
    monkeypatch.setattr(paths, "PACKAGE", package)

    def after_editing(*patterns):
        for file in (file for pattern in patterns for file in package.glob(pattern)):
            file.write_text(file.read_text() + "\n")
        stages = ("fetch", "validate", "prepare", *TRAINING, "latents", "denoiser")
        return [fingerprints.code_fingerprint(stage, Params()) for stage in stages]

    before = after_editing()
    assert after_editing("reporting/*.py", "tracking/*.py", "cli/**/*.py", "console.py", "api.py") == before
    assert after_editing("training/loop.py") != before


def test_the_users_code_reaches_the_stages_that_run_it(here):
    (here / "my_prior.py").write_text("import torch, my_helper\nclass Prior(torch.nn.Module): ...")
    (here / "my_metric.py").write_text("import torch\nclass Metric(torch.nn.Module): ...")
    (here / "my_helper.py").touch()
    params = Params().replace({"model.prior": "my_prior:Prior", "evaluate.metrics": ["my_metric:Metric"]})
    for file, expected in [("my_helper.py", {"tune", "train", "evaluate", "report"}), ("my_metric.py", {"evaluate"})]:
        before = {stage: fingerprints.users_fingerprint(stage, params) for stage in STAGES}
        (here / file).write_text((here / file).read_text() + "\n# edited")
        assert {stage for stage in STAGES if fingerprints.users_fingerprint(stage, params) != before[stage]} == expected
