"""The spatial hierarchy, and the likelihood with coupled channels."""

import math

import numpy as np
import pytest
import torch
from small import fit, small, stirred, vae_run
from torch.distributions import Normal

from latentry.components.likelihoods.coupled_logistic import CoupledLogistic
from latentry.components.networks.ladder_levels import Group
from latentry.config.check import check_params
from latentry.config.recipes import recipe_params
from latentry.config.resolve import automatic_crop
from latentry.errors import UserError
from latentry.evaluation.splits import latent_metrics
from latentry.metrics.elbo import elbo
from latentry.metrics.nearest import nearest_images
from latentry.models.build import initial_vae
from latentry.reporting.gallery import Gallery

LADDER = {"model__network": "ladder", "model__width": 8, "data__pixels": "levels"}


def ladder(shape):
    return stirred(initial_vae(small(**LADDER).model, shape, "levels", 0), 0.02).eval().requires_grad_(False)


@pytest.mark.parametrize("modes", [1, 2])
def test_all_colours_sum_to_one_and_samples_follow_them(modes):
    torch.manual_seed(0)
    likelihood, levels = CoupledLogistic((3, 1, 1), modes), torch.arange(256) / 255
    output = likelihood.output_for(torch.full((3, 1, 1), 0.6))
    colours = likelihood(output + 0.5 * torch.randn_like(output))
    total, second = 0.0, torch.zeros(3, 3, dtype=torch.float64)
    for red in levels:
        x = torch.cartesian_prod(red[None], levels, levels)
        mass = colours.log_prob(x[..., None, None]).double().exp()
        total, second = total + mass.sum(), second + x.T.double() * mass @ x.double()
    assert total.item() == pytest.approx(1, abs=1e-4)
    sampled = colours.sample((50_000,)).flatten(1).double()
    assert torch.allclose(sampled.T @ sampled / len(sampled), second, atol=0.006)
    assert sampled.T.corrcoef()[0, 1] > 0.2


@pytest.mark.parametrize("shape", [(1, 28, 20), (3, 17, 33), (3, 16, 256), (1, 2, 3)])
def test_one_walk_agrees_with_the_three_distributions_at_any_shape(shape):
    torch.manual_seed(0)
    vae, x = ladder(shape), torch.randint(256, (2, *shape)) / 255
    outputs = vae.outputs(x, noise := torch.randn(3, 2, *vae.latent_shape))
    q, sample = vae.encode(x), outputs.sample
    assert torch.allclose(vae.decode(sample.z[1]).log_prob(x), -outputs.distortion[1], rtol=1e-3)
    assert torch.allclose(q.log_prob(sample.z), sample.log_q, rtol=1e-2)
    assert torch.allclose(vae.encode(x[1:]).from_noise(noise[2, 1:]), sample.z[2, 1:], atol=1e-2, rtol=1e-3)
    assert vae.sample(2).shape == (2, *shape)
    assert sum(vae.posterior_module.level_sizes) == vae.units
    mean, scale = sample.conditionals
    assert torch.allclose(
        torch.distributions.kl_divergence(Normal(mean, scale), Normal(0, 1)).mean(0).sum(1), sample.kl
    )


def test_the_closed_form_kl_matches_the_sampled_one_and_splits_by_level_and_group(digits):
    vae, images = ladder((1, 4, 4)), digits[:2, :, 10:14, 10:14]
    sample = vae.outputs(torch.from_numpy(images) / 255, torch.randn(4000, 2, vae.units)).sample
    assert torch.allclose(sample.kl, -sample.log_ratio.mean(0), rtol=0.01)
    found = latent_metrics(vae, {"images": images}, bound := elbo(vae, {"images": images}))
    for kind, count in (("level", 4), ("group", 8)):
        parts = [value for name, value in found.items() if name.startswith(f"kl_{kind}_")]
        assert (len(parts), sum(parts)) == (count, pytest.approx(bound.kl.mean()))


@pytest.mark.parametrize(
    ("limited", "training", "scale"),
    [(True, False, 6 * 0.4 * 0.05), (True, True, math.e**2), (False, False, math.e**2)],
)
def test_the_prior_of_fine_chroma_is_limited_outside_training(limited, training, scale):
    group = Group(0, range(3, 4), 3, 0, 1, 4, 0, limited).requires_grad_(False).train(training)
    group.prior.bias[4:7] = 50
    step = group(state := torch.zeros(1, 4, 1, 1), state[:, :0], torch.full((1, 4, 1, 1), 0.5), None, False)
    assert step.coefficients[0, 1:].flatten().tolist() == pytest.approx([0.5 * scale] * 2)


def test_a_prior_cannot_put_strong_colour_where_the_images_have_none():
    group = Group(0, range(3, 4), 3, 0, 1, 4, 0, True).requires_grad_(False).eval()
    group.measure(torch.tensor([0.5, 0.02, -0.02]).repeat(4).view(1, 12, 1, 1))
    group.prior.bias[:7] = 50  # the centres and the log scales
    step = group(state := torch.zeros(1, 4, 1, 1), state[:, :0], torch.ones(1, 4, 1, 1), None, False)
    assert step.coefficients[0, 1:].flatten().tolist() == pytest.approx([2 * 4 * 0.02] * 2)


def test_images_with_strong_fine_colour_raise_the_limit():
    torch.manual_seed(0)
    network = ladder((3, 16, 16)).network
    network.measure(torch.rand(200, 3, 16, 16))  # uniform over a span of 4, so every band's RMS is 4 / sqrt(12)
    assert network.levels[0].groups[2].largest_scale.flatten().tolist() == pytest.approx([8 / 12**0.5] * 3, rel=0.03)


@pytest.mark.parametrize("crop", [16, 28, 32, 48, 64, 96])
def test_a_crops_top_map_has_a_position_with_all_its_neighbours(crop):
    network = initial_vae(small(**LADDER).model, (3, 100, 100), "levels", 0, (3, crop, crop)).network
    assert network.groups((crop, crop))[1].rows in (3, 4)


def test_a_temperature_scales_the_prior_and_needs_the_standard_one():
    vae = ladder((1, 8, 8))
    assert torch.equal(vae.sample(1, 0, temperature=0), vae.decode_mean(torch.zeros(1, vae.units)))
    assert not torch.equal(vae.sample(1, 0, temperature=0.5), vae.sample(1, 0))
    with pytest.raises(ValueError, match="standard normal"):
        initial_vae(small(model__prior="vamp").model, (1, 8, 8), "dynamic", 0).sample(1, temperature=0.5)


def test_each_level_brings_a_reconstruction_nearer(digits):
    vae = fit(small(**LADDER, train__epochs=1), digits[:64, :, 6:22, 6:22], digits[-10:, :, 6:22, 6:22])
    *rows, images = Gallery(vae, {"images": digits[-10:, :, 6:22, 6:22]}).levels().split(10)
    errors = [(row - images).square().mean().item() for row in rows]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.25 * errors[0]


def test_the_nearest_training_image_known_answer(digits):
    assert nearest_images(torch.from_numpy(digits[[7, 9000]]) / 255 * 0.9, digits).rows.tolist() == [7, 9000]


@pytest.mark.parametrize(
    ("count", "side", "crop"), [(160, 64, 48), (50_000, 64, None), (160, 32, None), (50_000, 80, 48), (160, 256, 64)]
)
def test_large_images_are_cropped_when_they_are_few_or_would_crowd_a_batch(count, side, crop):
    assert automatic_crop(count, (3, side, side)) == crop


def test_the_ladder_recipe_sizes_itself_to_the_images_and_stops_at_its_budget():
    images = np.random.default_rng(0).integers(256, size=(30, 3, 128, 96), dtype=np.uint8)
    run = vae_run(recipe_params("ladder", {"train.budget": 1}), images, images[:2])
    plan = run.loops[0].plan
    assert (plan.batches.shape, plan.batch_size, run.steps) == ((3, 64, 64), 4, 62)
    assert run.vae.about["network_settings"] == {"levels": 4, "limited": True}
    assert run.cut_short.startswith("train.budget (1 million pixels) ends the run")
    whole = vae_run(recipe_params("ladder", {"model.network": "conv"}), images, images[:2])
    assert whole.loops[0].plan.batches.shape == (3, 128, 96)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model__posterior": "iaf"}, "posterior of its own"),
        ({"model__prior": "flow"}, "one vector"),
        ({"model__pixelcnn": 1}, "Set model.likelihood to"),
    ],
)
def test_what_does_not_combine_with_it_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        check_params(small(**LADDER, **changes))
