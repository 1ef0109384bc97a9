import contextlib
import re
import sys
from functools import partial
from types import ModuleType

import numpy as np
import pytest
import torch
from small import first_batch, fit, small, vae_run
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import latentry
from latentry.anomaly.statistics import as_matrix, explain, statistics
from latentry.components.networks.base import SequentialNetwork
from latentry.config import components
from latentry.config.check import check_params
from latentry.config.file import parse
from latentry.errors import UserError
from latentry.evaluation.splits import latent_metrics, nll_metrics
from latentry.metrics.elbo import elbo
from latentry.models import build
from latentry.models.saving import save_vae, weights_of
from latentry.search.candidates import candidates
from latentry.training import checkpoint

LEVELS, GRID = {"data__pixels": "levels"}, {"model__network": "conv-grid", "model__width": 8}
CASES = {
    "mlp": {"model__network": "mlp", "train__crop": 11, "train__flip": True},
    "conv": {"model__network": "conv", "model__width": 8},
    "conv-grid": {**GRID, "train__crop": 8},
    "autoencoder-kl": {**LEVELS, "model__network": "autoencoder-kl", "model__width": 8},
    "ladder": {**LEVELS, "model__network": "ladder", "model__width": 8, "train__crop": 8, "train__ema": 0.9},
    "resnet": {**LEVELS, "model__network": "resnet", "model__width": 4},
    "binary ladder": {"model__network": "ladder", "model__width": 8},
    "coupled-logistic": {**LEVELS, "model__likelihood": "coupled-logistic"},
    "skip": {"model__skip": True},
    "hierarchy": {"model__hierarchy": 3},
    "logistic": {**LEVELS, "model__likelihood": "logistic"},
    "gaussian pixels": {**LEVELS, "model__likelihood": "gaussian", "model__pixel_scale": 0.1},
    "logistic-mixture": {**LEVELS, "model__likelihood": "logistic-mixture"},
    "categorical pixels": {**LEVELS, "model__likelihood": "categorical"},
    "pixelcnn": {"model__pixelcnn": 2, "model__pixelcnn_width": 8},
    "full-gaussian": {"model__prior": "full-gaussian"},
    "vamp": {"model__prior": "vamp", "model__pseudo_inputs": 10},
    "flow": {"model__prior": "flow"},
    "iaf": {"model__posterior": "iaf"},
    "uniform": {"model__posterior": "uniform"},
    "exponential": {"model__posterior": "exponential"},
    "gumbel-softmax": {"model__posterior": "categorical"},
    "score function": {"model__posterior": "categorical", "objective__estimator": "score", "objective__samples": 2},
    "iwae": {"objective__bound": "iwae", "objective__samples": 3},
    "vq-vae": {**GRID, "model__posterior": "codebook", "model__prior": "autoregressive"},
}


def params_of(case, **changes):
    return small(train__batch_size=20, train__epochs=3, model__latent_width=16, **CASES[case], **changes)


@pytest.fixture(scope="module")
def patches(digits):
    """Four patterns, which any component can learn to tell apart in a few steps."""
    return digits[np.arange(320) % 4, :, 8:20, 8:20], digits[np.arange(32) % 4, :, 8:20, 8:20]


def test_every_built_in_is_listed_here():
    used = {(one.kind, one.name) for case in CASES for one in components.components(params_of(case))}
    kinds = ("network", "posterior", "prior", "likelihood")
    missing = {(kind, name) for kind in kinds for name in components.built_ins(kind)} - used
    assert missing == {("network", "patch-features")}  # which draws no images, and is in tests/anomaly


@pytest.mark.parametrize("case", CASES)
def test_each_component_trains_resumes_saves_loads_evaluates_and_samples(case, patches, tmp_path, monkeypatch):
    params, held_out = params_of(case, train__precision="auto"), patches[1]
    vae, untrained = fit(params, *patches), vae_run(params, *patches).vae.eval()
    assert (
        elbo(vae, {"images": held_out}, 4).terms()["neg_elbo"]
        < elbo(untrained, {"images": held_out}, 4).terms()["neg_elbo"] - 3
    )

    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    with contextlib.closing(vae_run(params, *patches, checkpoint=tmp_path / "state").epochs()) as epochs:
        next(epoch for epoch in epochs if epoch["settled"])
    resumed = vae_run(params, *patches, checkpoint=tmp_path / "state")
    assert 0 < resumed.done < resumed.steps
    list(resumed.epochs())
    assert weights_of(resumed.vae) == weights_of(vae)

    save_vae(vae, tmp_path / "model")
    loaded = latentry.load(tmp_path / "model")
    bound = elbo(loaded, {"images": held_out}, 8)
    assert bound.terms() == elbo(vae, {"images": held_out}, 8).terms()
    assert elbo(loaded, {"images": held_out}, 8, batch_size=5).neg_elbo == pytest.approx(bound.neg_elbo, abs=0.01)
    assert len(bound.unit_signal) == loaded.units
    found = nll_metrics(loaded, {"images": held_out}, bound, 30)
    assert found["nll"] <= bound.neg_elbo.mean() + 1e-3
    assert found["nll_is_bound"] == (case in ("uniform", "vq-vae"))
    assert torch.tensor(list(latent_metrics(loaded, {"images": held_out}, bound).values())).isfinite().all()

    _, nats, rows = explain(loaded, odd := np.concatenate([held_out[:4], 255 - held_out[:1], 0 * held_out[:1]]))
    assert nats.sum((1, 2)).numpy() == pytest.approx(rows["neg_elbo"], rel=0.01, abs=0.01)
    assert as_matrix(statistics(loaded, odd[:2:-1]))[::-1] == pytest.approx(as_matrix(rows)[3:], abs=1e-3)

    samples = loaded.sample(3, seed=1)
    assert samples.shape == (3, 1, 12, 12)
    assert torch.equal(samples, vae.sample(3, seed=1))
    assert not torch.equal(samples, loaded.sample(3, seed=2))


@pytest.mark.parametrize(
    "case", ["iaf", "binary ladder", "hierarchy", "vamp", "flow", "gumbel-softmax", "pixelcnn", "vq-vae"]
)
def test_the_three_distributions_give_the_elbo_that_is_reported(case, patches):
    vae, images = fit(params_of(case, data__pixels="threshold"), *patches), patches[1]
    torch.manual_seed(0)
    x = torch.from_numpy(images > 127).float().repeat(20, 1, 1, 1)
    q = vae.encode(x)
    z = q.rsample()
    bound = vae.decode(z).log_prob(x) + vae.prior().log_prob(z) - q.log_prob(z)
    assert -bound.mean().item() == pytest.approx(elbo(vae, {"images": images}, 20).terms()["neg_elbo"], abs=0.6)


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("autoencoder-kl", "mlp", "conv")])
def test_no_components_step_reads_a_value_or_leaves_a_weight_without_a_gradient(case, patches):
    """make_fx raises where a step would wait for a GPU."""
    for plan in (loop.plan for loop in vae_run(params_of(case), *patches).loops):
        make_fx(partial(plan.loss))(batch := first_batch(plan, 4))
        plan.loss(batch)[0].backward()
        assert all(weight.grad is not None for weight in plan.optimisers[0].weights)


class Deep(SequentialNetwork):
    """Without the residual blocks of latentry's own networks, which are skip connections of a kind."""

    def __init__(self, encoder_outputs, decoder_inputs, output_shape):
        body = [layer for _ in range(10) for layer in (nn.ReLU(), nn.Linear(64, 64))]
        encoder = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, encoder_outputs))
        ends = (nn.ReLU(), nn.Linear(64, 784), nn.Unflatten(1, output_shape))
        super().__init__(encoder, nn.Sequential(nn.Linear(decoder_inputs, 64), *body, *ends))


@pytest.mark.slow
def test_skips_and_a_hierarchy_keep_more_units_active_under_a_deep_decoder(digits, monkeypatch):
    def active(**changes):
        sizes = {"model__network": "deep:Deep", "model__latent_size": 16, "model__latent_width": 16}
        params = small(**sizes, train__optimiser="adam", train__epochs=12, train__weight_decay=0, **changes)
        return elbo(fit(params, digits[:9500], digits[-100:]), {"images": digits[-500:]}).active_units

    monkeypatch.setitem(sys.modules, "deep", module := ModuleType("deep"))
    module.Deep = Deep
    found = active(), active(model__skip=True), active(model__hierarchy=2)
    assert min(found[1:]) >= found[0] + 2, found


def test_a_grid_trains_on_crops_of_images_that_it_pads(digits):
    vae = fit(small(**GRID, train__crop=16, model__downsample=8), digits[:70, :, 9:20], digits[-9:, :, 9:20])
    assert (vae.latent_shape, vae.sample(1).shape) == ((8, 2, 4), (1, 1, 11, 28))


def test_a_discrete_model_is_evaluated_with_hard_samples(patches):
    vae, seen = fit(params_of("gumbel-softmax"), *patches), []
    vae.network.decoder[0].register_forward_pre_hook(lambda _, given: seen.append(given[0].view(-1, 8, 16)))
    elbo(vae, {"images": patches[1]}, 3)
    assert set(torch.cat(seen).unique().tolist()) == {0, 1}
    assert (torch.cat(seen).sum(2) == 1).all()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (
            {"model__posterior": "iaf", "model__prior": "vamp"},
            "needs a diagonal Gaussian posterior, which model.posterior iaf does not give",
        ),
        (
            {"model__posterior": "exponential", "model__prior": "flow"},
            "Set model.posterior to gaussian or iaf or uniform, or change model.prior",
        ),
        ({"model__prior": "autoregressive"}, "needs a codebook's codes"),
        ({"model__posterior": "codebook"}, "Set model.network to autoencoder-kl or conv-grid"),
        ({**GRID, "model__prior": "flow"}, "model.prior flow needs one vector"),
        ({**GRID, "model__skip": True}, "takes skip connections"),
        ({"model__hierarchy": 2, "model__prior": "flow"}, "prior of its own"),
        ({"model__hierarchy": 9}, "each needs a unit"),
        ({"model__prior": "flow", "model__latent_size": 1}, "at least 2"),
        ({"model__prior": "full-gaussian", "model__latent_size": 513}, "model.latent_size must be at most 512"),
        ({**CASES["gaussian pixels"], "model__pixelcnn": 1}, "model.pixelcnn needs a probability for each level"),
        ({**LEVELS, "model__pixelcnn": 1, "objective__losses": {"perceptual": 1}}, "too slow"),
        ({**CASES["vq-vae"], "train__crop": 8}, "takes a map of any size"),
        ({**CASES["vq-vae"], **CASES["iwae"]}, "more than one latent for an image"),
        ({**CASES["gumbel-softmax"], **CASES["iwae"]}, "exact gradients"),
        ({**CASES["iwae"], "objective__free_bits": 0.1}, "no KL term"),
        ({**CASES["score function"], "model__posterior": "uniform"}, "support does not move"),
        ({**CASES["score function"], **LEVELS, "objective__losses": {"perceptual": 1}}, "no gradient"),
        ({"objective__estimator": "score"}, "objective.samples to 2"),
        ({"model__pixelcnn": 1, "data__size": 65}, "Lower data.size"),
        ({**GRID, "model__hierarchy": 2}, "model.hierarchy needs one vector"),
        ({**GRID, "train__crop": 4}, "at least twice"),
        ({"model__likelihood": "categorical"}, "Set data.pixels to levels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_components_that_do_not_combine_are_refused_with_the_reason(changes, reason):
    with pytest.raises(UserError, match=re.escape(reason)):
        check_params(small(**changes))


def test_a_search_over_components_that_do_not_combine_is_refused():
    def search(posteriors):
        check_params(parse({"tune": {"trials": 2}, "model": {"posterior": posteriors, "prior": ["flow", "vamp"]}}))

    search(["gaussian"])
    with pytest.raises(
        UserError, match=r"model.posterior iaf, model.prior vamp\. .*Gaussian posterior.*narrow the space"
    ):
        search(["gaussian", "iaf"])


def test_a_vampprior_refuses_more_pseudo_inputs_than_a_step_can_encode():
    with pytest.raises(UserError, match=r"Lower model\.pseudo_inputs to 8"):
        build.build_vae(params_of("vamp").model, (1, 1000, 1000), "dynamic")


def test_a_search_does_not_spend_trials_on_params_that_its_components_ignore():
    space = {"model.prior": ["standard", "flow"], "model.flow_steps": [2, 4], "model.classes": [16, 32]}
    tried = candidates(small(model__flow_steps=2, model__classes=16), space, 8)
    assert [tuple(choice.values()) for choice in tried] == [("standard", 2, 16), ("flow", 2, 16), ("flow", 4, 16)]
    assert len(candidates(params_of("vq-vae"), {"objective.beta": [1.0, 2.0]}, 8)) == 1


def test_a_pixelcnn_refuses_images_that_it_would_take_too_long_to_draw():
    with pytest.raises(UserError, match=r"at most 4,096 .*not 4,225. Lower data.size"):
        build.build_vae(params_of("pixelcnn").model, (1, 65, 65), "dynamic")
