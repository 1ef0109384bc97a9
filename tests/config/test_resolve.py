"""Test what `auto` stands for."""

import pytest
from projects import make_project, read, stages

from latentry.components.hub import HubNetwork
from latentry.config.recipes import recipe_params
from latentry.config.resolve import resolve, resolve_rule


@pytest.mark.parametrize(
    ("recipe", "changes", "rule"),
    [
        ("quickstart", {}, "elbo"),
        ("quickstart", {"model.sampler": "mixture"}, "elbo"),
        ("quickstart", {"objective.bound": "iwae"}, "nll"),
        ("quickstart", {"selection.kl_budget": 20}, "distortion"),
        ("ladder", {}, "elbo"),
        ("ladder", {"objective.losses": {"l1": 1, "lpips": 1}}, "lpips"),
        ("folder", {}, "sample_kid"),
        ("folder", {"objective.losses": {}}, "elbo"),
        ("folder", {"objective.losses": {"l1": 1, "distillation": 0}}, "elbo"),
        ("folder", {"model.sampler": "prior"}, "elbo"),
        ("folder", {"selection.rule": "psnr"}, "psnr"),
    ],
)
def test_the_automatic_rule_follows_the_objective(recipe, changes, rule):
    assert resolve_rule(recipe_params(recipe, changes)).selection.rule == rule


def test_samples_are_not_scored_on_too_few_validation_images():
    rules = [resolve(recipe_params("folder", {}), (50, 3, 8, 8), count).selection.rule for count in (2, 3)]
    assert rules == ["elbo", "sample_kid"]


@pytest.mark.parametrize(
    ("changes", "crop"),
    [({}, 64), ({"model.network": "conv"}, None), ({"model.network": ["ladder", "conv"], "tune.trials": 2}, None)],
)
def test_large_images_are_cropped_if_every_model_takes_crops(changes, crop):
    assert resolve(recipe_params("ladder", changes), (50, 3, 128, 128), 5).train.crop == crop


def test_auto_is_resolved_in_a_list_too():
    params = recipe_params("ladder", {"train.crop": [32, "auto"], "tune.trials": 2})
    assert resolve(params, (50, 3, 128, 128), 5).space == {"train.crop": [32, 64]}


@pytest.mark.slow
def test_without_its_losses_the_default_model_downloads_nothing(digits, here, monkeypatch):
    monkeypatch.setattr(HubNetwork, "folder", lambda network: None)
    monkeypatch.setattr(HubNetwork, "load", lambda network, **options: pytest.fail(f"{network.name} was loaded"))
    toy = ("data.size=12", "model.width=4", "train.max_steps=4")
    make_project(here, digits[:100], "objective.losses={}", *toy, recipe="folder")
    stages("check")
    assert "No 2-D model" in stages()
    assert read("reports/metrics.json")["selection"]["metric"] == "neg_elbo"
    assert read("models/vae/config.json")["model"]["sampler"] == "flow-matching"
