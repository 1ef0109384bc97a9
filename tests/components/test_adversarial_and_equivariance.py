import math

import pytest
import torch
from small import first_batch, loop_for, small, whole_and_resumed

from latentry.components.losses.equivariance import Equivariance
from latentry.components.losses.patchgan import PatchGan
from latentry.config.combinations import check_components
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.models.saving import weights_of
from latentry.training.adversarial_plan import adaptively_weighted


def params(losses, **changes):
    base = {"data__pixels": "levels", "model__network": "autoencoder-kl", "model__width": 4, "model__latent_size": 2}
    base |= {"train__epochs": 2, "train__batch_size": 4, "train__crop": 20, "train__ema": 0.9}
    base |= {"objective__patchgan_width": 2, "objective__patchgan_start": 0.5, "objective__losses": losses}
    return small(**base | changes)


@pytest.fixture
def data(digits):
    return digits[:8], digits[-4:]


def test_the_hinge_loss_has_its_known_values():
    patchgan, x = PatchGan((1, 16, 16)), torch.ones(1, 1, 16, 16)
    patchgan.layers = torch.nn.Identity()  # so a pixel of 1 has the logit 1, and a pixel of 0 has -1
    losses = [patchgan.discriminator_loss(real, made).item() for real, made in [(x, 0 * x), (x, x), (0 * x, x)]]
    assert (losses, patchgan(0 * x).item()) == ([0, 1, 2], 1)


def test_the_adaptive_weight_is_the_ratio_of_gradient_norms_at_the_last_layer():
    torch.manual_seed(0)
    first, last = torch.nn.Linear(3, 4), torch.nn.Linear(4, 5)
    decoded = last(first(torch.randn(1, 2, 3)))
    own, other = lambda y: y.square().sum(), lambda y: y.sin().mean()
    norms = [torch.autograd.grad(f(decoded), last.weight, retain_graph=True)[0].norm() for f in (own, other)]
    published = own(decoded) + 0.5 * norms[0] / norms[1] * other(decoded)
    (expected,) = torch.autograd.grad(published, first.weight, retain_graph=True)
    a, b = adaptively_weighted(decoded, last.weight, 0.5)
    (own(a) + other(b)).backward()
    assert torch.allclose(first.weight.grad, expected, atol=1e-6)


def test_each_player_gets_the_gradient_of_its_own_loss_alone(data):
    plan = loop_for(params({"patchgan": 0.5}), *data).plan
    batch = first_batch(plan, 4)
    plan.loss(batch)[0].backward()
    alone = plan.discriminator.discriminator_loss(batch["images"], plan.outputs(batch).reconstructions).mean()
    theirs = list(plan.discriminator.parameters())
    for weight, expected in zip(theirs, torch.autograd.grad(alone, theirs), strict=True):
        assert torch.allclose(weight.grad, expected, atol=1e-7)
    assert {id(weight) for weight in plan.optimisers[0].weights} == set(map(id, plan.vae.parameters()))


def test_the_discriminator_waits_for_its_start_and_stays_out_of_the_nats(data):
    plain, adversarial = (loop_for(params(losses), *data) for losses in ({}, {"patchgan": 0.5}))
    untrained = weights_of(adversarial.plan.discriminator)
    epochs = zip(plain.epochs(), adversarial.epochs(), strict=True)
    without, waiting = next(epochs)
    assert (waiting["score"], waiting["settled"]) == (without["score"], False)
    assert weights_of(adversarial.plan.discriminator) == untrained
    ((without, playing),) = epochs
    assert playing["score"] != without["score"]
    assert weights_of(adversarial.plan.discriminator) != untrained
    assert playing["score"] == elbo(adversarial.plan.vae, {"images": data[1]}).terms()["neg_elbo"]


@pytest.mark.parametrize("stop", [2, 6])
def test_a_run_with_both_terms_resumes_exactly(stop, data, tmp_path, monkeypatch):
    both = params({"patchgan": 0.5, "equivariance": 1}, train__accumulate=2)
    whole, curves, resumed = whole_and_resumed(both, data, stop, tmp_path / "state", monkeypatch)
    assert resumed.state.steps == stop
    assert list(resumed.epochs()) == curves
    assert weights_of(resumed.plan.model) == weights_of(whole.plan.model)
    assert weights_of(resumed.plan.discriminator) == weights_of(whole.plan.discriminator)


def test_equivariance_costs_nothing_only_for_a_decoder_that_turns_with_its_latent():
    torch.manual_seed(0)
    x = torch.rand(2, 3, 8, 12).round()

    def costs(decoder):
        return [Equivariance()(x, x, x + 0.1, decoder).sum().item() for _ in range(12)]

    assert max(costs(lambda z: z)) < 1e-6
    assert all(math.isclose(cost, 1, rel_tol=1e-3) for cost in costs(lambda z: z + 0.1))
    assert min(costs(lambda z: z.flip(3))) > 0.01


@pytest.mark.parametrize(
    ("losses", "changes", "message"),
    [
        ({"patchgan": 1}, {"train__crop": 8}, "patchgan needs 12 pixels a side, not 8"),
        ({"equivariance": 1}, {"train__cuda_graph": True}, "Set train.cuda_graph false"),
        ({"equivariance": 1}, {"model__network": "conv"}, "needs latents at the positions of a map"),
    ],
)
def test_what_cannot_work_is_refused(losses, changes, message):
    with pytest.raises(UserError, match=message):
        check_components(params(losses, **changes))


def test_the_adaptive_weight_stops_at_the_published_cap():
    decoded = torch.zeros(1, 1, 3, 8, 8, requires_grad=True)
    own, adversarial = adaptively_weighted(decoded, None, 0.5)
    (own.sum() + 1e-6 * adversarial.sum()).backward()
    assert decoded.grad.unique().tolist() == pytest.approx([1 + 0.5 * 1e4 * 1e-6])


def test_the_reconstruction_weight_scales_that_term_of_the_loss_and_no_metric(digits):
    def loss(weight):
        params = small(objective__reconstruction_weight=weight, objective__schedule="constant")
        plan = loop_for(params, digits[:8], digits[-2:]).plan
        return plan.objective(plan.outputs(first_batch(plan, 8)), 1.0)

    (whole, metrics), (halved, same) = loss(1), loss(0.5)
    assert torch.equal(metrics, same)
    assert (whole - halved).item() == pytest.approx(metrics[1].item() / 8 / 2, rel=1e-4)
