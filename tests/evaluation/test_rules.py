"""selection.rule with a metric other than the ELBO, from the kept epoch to promotion and the gate."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from projects import REPOSITORY, champion, latentry, make_project, read, set_params, stages
from small import small, vae_run

from latentry.config.check import check_params
from latentry.config.file import read_params
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
from latentry.evaluation.splits import HeldOut
from latentry.metrics.base import Metric
from latentry.metrics.nll import nll
from latentry.project import paths
from latentry.project.fingerprints import users_fingerprint

BLUR = """
from torch import nn

class Blur(nn.Module):
    higher_is_better = True

    def __init__(self, scale: float = 1.0):
        super().__init__()
        self.scale = scale

    def forward(self, images, reconstructions, labels):
        assert labels.min() >= 0
        return self.scale * (images - reconstructions).abs().mean((1, 2, 3))
"""


def test_nll_ranks_the_epochs_at_the_rules_own_k(digits):
    run = vae_run(small(selection__rule="nll", selection__nll_samples=3), digits[:256], digits[-40:])
    epochs = list(run.epochs())
    assert all(epoch["score"] == epoch["validation_nll"] < epoch["validation_neg_elbo"] for epoch in epochs)
    assert run.best["score"] == pytest.approx(nll(run.vae, {"images": digits[-40:]}, 3).mean())


@pytest.mark.parametrize("rule", ["ssim", "nll"])
def test_a_metric_from_training_in_bfloat16_is_the_one_that_evaluation_gives(rule, digits):
    params = small(selection__rule=rule, data__pixels="levels", train__precision="bfloat16", train__epochs=1)
    run = vae_run(params, digits[:256], digits[-40:])
    (epoch,) = run.epochs()
    found = HeldOut(run.vae.eval(), {"images": digits[-40:]}, params, selects=True).values[rule]
    assert epoch[f"validation_{rule}"] == pytest.approx(found.mean(), rel=1e-6)


def test_a_metric_in_one_file_shows_in_the_terminal_the_page_the_card_and_the_gate(project):
    shutil.copy(REPOSITORY / "examples/edge_metric.py", project)
    set_params(project, selection__rule="edge_metric:EdgeError", train__batch_size=16)
    printed = stages("train", "evaluate", "report", "register")
    test, held = (read(paths.METRICS)[split]["edge_metric:EdgeError"] for split in ("test", "validation"))
    latentry("pull", "models/vae", "pulled")
    for text in (printed, paths.PAGE.read_text(), (project / "pulled/README.md").read_text()):
        assert "Edge error (of white, lower is better)" in text and f"{test:.2%} ± " in text
    shutil.copy(paths.METRICS, "baseline.json")
    assert f"| Edge error | {held:.2%} | {held:.2%} | +0.00% |" in latentry("gate")


@pytest.mark.parametrize(
    ("declared", "message"),
    [({"format": "%.3f"}, "has the format"), ({"judges": "all"}, "judges"), ({"unit": 1}, "string")]
    + [({"most_images": value}, "whole number above 1") for value in (1, None, "ten", 10.0)],
)
def test_a_metric_that_describes_itself_wrongly_is_refused(declared, message):
    with pytest.raises(UserError, match=message):
        type("Mine", (Metric,), {"higher_is_better": True} | declared).check_params(small(), {})


def test_an_unknown_rule_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match=r"selection\.rule must be one of .*elbo, distortion, .*nll, .*psnr"):
        check_params(small(selection__rule="ELBO"))


def test_a_users_metric_keeps_the_epoch_promotes_and_gates(digits, digit_labels, here):
    """Blur rewards bad reconstructions, so each decision is the opposite of the ELBO's."""
    (here / "blur.py").write_text(BLUR)
    settings = ("selection.rule=blur:Blur", "objective.schedule=constant", "train.epochs=6")
    make_project(here, digits[:400], *settings, "train.learning_rate=0.02", labels=digit_labels[:400])
    stages("fetch", "validate", "prepare", "tune", "train", "evaluate", "register")
    record, first = read(paths.TRAINING), read(paths.METRICS)
    kept = record["results"]["best_epoch"]
    assert kept == 1 + np.argmax([epoch["validation_blur:Blur"] for epoch in record["curves"]]) < 6
    assert first["validation"]["blur:Blur"] == pytest.approx(record["curves"][kept - 1]["validation_blur:Blur"])
    shutil.copy(paths.METRICS, "baseline.json")
    latentry("promote", "digits/1", "--force")  # so early an epoch has collapsed

    set_params(here, train__batch_size=4, train__epochs=2)
    said = stages("train", "evaluate", "register")
    assert read(paths.METRICS)["validation"]["neg_elbo"] < first["validation"]["neg_elbo"]
    assert "stays version 1 (blur:Blur" in said
    assert "blur:Blur fell by" in latentry("gate", status=1)

    before = users_fingerprint("train", read_params(paths.PARAMS))
    set_params(here, evaluate__scale=2.0)
    assert users_fingerprint("train", read_params(paths.PARAMS)) != before
    assert "cannot be compared" in stages("evaluate", "register")
    assert int(champion(here).version) == 1


@pytest.mark.parametrize("rule", [Rule(), Rule(30.0), Rule(30.0, "psnr", True), Rule(None, "nll", False, {"k": 3})])
def test_a_rule_survives_metrics_json_and_the_registry(rule):
    assert Rule(**json.loads(json.dumps(asdict(rule)))) == Rule.from_tag(json.loads(json.dumps(rule.tag))) == rule
