"""Test the rewriting of release 0.3.0's params.yaml."""

import pytest

from latentry.config.file import load_yaml, parse
from latentry.config.upgrade import upgraded_params
from latentry.errors import UserError

RELEASED = """\
seed: 0                      # mine

data:
  pixels: auto

model:
  latent_size: [24, 8]       # channels

objective:
  beta: [1.0, 0.5]
  perceptual: 0.0            # the weight
  # A note of my own.
  losses: {l1: 1}

train:
  learning_rate: 6e-3

selection:
  rule: elbo

tune:
  trials: auto
  search: halving
  share: null
  space: {}                  # lists and ranges

generate:
  frechet: false
  kid: false
"""


def upgraded(text):
    new = upgraded_params(text)
    assert upgraded_params(new) == new
    return parse(load_yaml(new))


def test_params_that_did_nothing_still_load_and_only_their_lines_go():
    kept = [line for line in RELEASED.splitlines() if not line.startswith(("  perceptual", "  space", "  frechet"))]
    assert upgraded_params(RELEASED).splitlines() == kept
    assert upgraded(RELEASED) == parse(load_yaml(RELEASED))


def test_a_file_that_leaves_params_out_keeps_their_earlier_defaults():
    params = upgraded("objective: {bound: iwae, perceptual: [2, 1]}\ntune:\ngenerate: {frechet: true}")
    assert (params.data.pixels, params.selection.rule, params.generate.kid) == ("dynamic", "elbo", True)
    assert (params.tune.trials, params.tune.search, params.tune.share) == (0, "random", 0.4)
    assert (params.objective.losses, params.space) == ({"perceptual": 2}, {"objective.losses.perceptual": [1, 2]})


def test_the_perceptual_weight_moves_unless_losses_had_its_own():
    text = RELEASED.replace("perceptual: 0.0", "perceptual: 3")
    assert list(upgraded(text).objective.losses.items()) == [("perceptual", 3), ("l1", 1)]
    assert upgraded(text.replace("l1: 1", "perceptual: 0")).objective.loss_weights == {}


@pytest.mark.parametrize(
    ("space", "searched"),
    [
        ("{objective: {beta: null}}", {"model.latent_size": [8, 24]}),
        ("{model: {latent_size: [4, 24], blocks: [1]}}", {"model.latent_size": [4, 24], "model.blocks": [1, 2]}),
        ("\n    objective:\n      losses:\n        lpips: [0, 2]", {"objective.losses.lpips": [0, 2]}),
        ("{objective: {perceptual: [0, 2]}}", {"objective.losses.perceptual": [0, 2]}),
        ("{train: {learning_rate: {low: 1e-3, high: 1e-2}}}", {"train.learning_rate": {"low": 1e-3, "high": 1e-2}}),
    ],
)
def test_the_space_is_written_in_place_from_the_same_start(space, searched):
    params = upgraded(RELEASED.replace("space: {}", f"space: {space}"))
    assert params.space == searched
    assert (params.model.latent_size, params.objective.beta, params.train.learning_rate) == (24, 1, 6e-3)
    assert params.objective.loss_weights == {"l1": 1}


def test_a_range_that_lacks_its_start_is_left_to_the_user():
    with pytest.raises(UserError, match=r"Cannot upgrade.*outside 2 to 4"):
        upgraded_params(RELEASED.replace("space: {}", "space: {objective: {beta: {low: 2, high: 4}}}"))
