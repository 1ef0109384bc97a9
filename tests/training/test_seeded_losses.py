"""A refactor leaves seeded results unchanged. A change that moves them must raise its stage's results version."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from small import vae_run

from latentry.config.schema import Params

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/seeded-losses.json").read_text())
TOLERANCE = 2e-4  # for another machine's rounding


@pytest.mark.parametrize("name", RECORDED)
def test_the_negative_elbo_of_each_epoch_is_as_recorded(name, digits, digit_labels):
    recorded, middles = RECORDED[name], digits[:, :, 6:22, 6:22]
    splits = middles[:60].copy(), middles[-16:].copy(), digit_labels[:60], digit_labels[-16:]
    epochs = list(vae_run(Params().replace(recorded["params"]), *splits, class_names="0123456789").epochs())
    for split in ("train", "validation"):
        assert [epoch[f"{split}_neg_elbo"] for epoch in epochs] == pytest.approx(recorded[split], rel=TOLERANCE)


def test_no_case_would_pass_with_the_results_of_another():
    losses = {name: np.array(case["train"] + case["validation"]) for name, case in RECORDED.items()}
    for one, other in combinations(losses, 2):
        alike = losses[one].shape == losses[other].shape and np.allclose(losses[one], losses[other], 2 * TOLERANCE)
        assert not alike, (one, other)
