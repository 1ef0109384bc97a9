"""What `auto` stands for."""

import pytest

from latentry.config.recipes import recipe_params
from latentry.config.resolve import resolve_rule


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
