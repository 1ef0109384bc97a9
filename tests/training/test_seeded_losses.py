"""A refactor leaves seeded losses unchanged. These are release 0.2.0's, and 0.3.0's for autoencoder-kl."""

import json
from pathlib import Path

import pytest

from latentry.config.schema import Params
from latentry.training.vae_run import VaeRun

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/seeded-losses.json").read_text())


@pytest.mark.parametrize("name", RECORDED)
def test_the_negative_elbo_of_each_epoch_is_as_recorded(name, digits):
    recorded, middles = RECORDED[name], digits[:, :, 6:22, 6:22]
    epochs = list(VaeRun(Params().replace(recorded["params"]), middles[:60].copy(), middles[-16:].copy()).epochs())
    for split in ("train", "validation"):  # the tolerance is for another machine's rounding
        assert [epoch[f"{split}_neg_elbo"] for epoch in epochs] == pytest.approx(recorded[split], rel=2e-4)
