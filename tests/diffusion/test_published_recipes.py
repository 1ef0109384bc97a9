"""The recipes for a GPU, shrunk."""

import math

import pytest
import torch
from diffusers import AutoencoderKL
from small import vae_run

from latentry.config.check import check_params
from latentry.config.recipes import recipe_params

SHRUNK = {"data.size": 24, "train.max_steps": 5, "train.batch_size": 4, "train.accumulate": 2, "train.device": "cpu"}


def trained(recipe, digits, changes):
    """The last epoch's record, and the parts of the autoencoder that changed."""
    check_params(params := recipe_params(recipe, SHRUNK | changes))
    images = digits[:72, 0, 2:26, 2:26].reshape(24, 3, 24, 24)
    run = vae_run(params, images[:20], images[20:])
    before = {name: weight.clone() for name, weight in run.vae.network.autoencoder.state_dict().items()}
    *_, last = run.epochs()
    after = run.vae.network.autoencoder.state_dict()
    return last, {name.split(".")[0] for name in before if not before[name].equal(after[name])}


def test_kl_f8_trains_every_part_on_every_term(feature_networks, digits):
    small = {"model.width": 4, "model.blocks": 1, "objective.patchgan_width": 4, "objective.losses.equivariance": 0.1}
    last, changed = trained("kl-f8", digits, small)
    assert changed == {"encoder", "quant_conv", "post_quant_conv", "decoder"}
    assert all(math.isfinite(last[key]) and last[key] for key in ("train_l1", "train_lpips", "train_patchgan"))
    assert last["score"] == last["validation_lpips"]


def test_fine_tune_decoder_leaves_the_encoder_as_it_was(feature_networks, digits, tmp_path):
    AutoencoderKL(block_out_channels=(4,), norm_num_groups=1).save_pretrained(tmp_path)
    last, changed = trained("fine-tune-decoder", digits, {"model.pretrained": str(tmp_path)})
    assert changed == {"post_quant_conv", "decoder"} and last["train_lpips"] > 0


def test_the_likelihood_of_fine_tune_decoder_is_the_squared_error_on_the_published_scale():
    normal = torch.distributions.Normal(0.5, recipe_params("fine-tune-decoder", {}).flat()["model.pixel_scale"])
    at_mean, at_white = normal.log_prob(torch.tensor([0.5, 1])).tolist()
    assert at_mean - at_white == pytest.approx((2 * 1 - 2 * 0.5) ** 2, rel=0.01)
