"""selection.rule with a metric other than the ELBO, from the kept epoch to promotion and the gate."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from projects import champion, latentry, make_project, read, set_params, stages
from small import small, vae_run

from latentry.config.check import check_params
from latentry.config.file import read_params
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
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


def test_an_unknown_rule_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match=r"selection\.rule must be one of elbo, distortion, nll, .*psnr"):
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
