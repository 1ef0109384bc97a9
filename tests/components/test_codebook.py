import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from small import small, stirred, vae_run

from latentry.components.posteriors.codebook import Codebook, Quantised
from latentry.config.schema import Objective
from latentry.metrics.elbo import elbo
from latentry.models.build import initial_vae
from latentry.models.objective import TrainingLoss
from latentry.models.saving import weights_of

VQ = {"model__network": "conv-grid", "model__posterior": "codebook", "model__latent_size": 4, "model__width": 8}


def test_the_gradient_passes_straight_through_and_each_extra_loss_moves_its_own_side():
    book = Codebook(2, 2)
    book.table.data = torch.tensor([1.0, 1.0, -1.0, -1.0])
    wanted = torch.tensor([[0.5, -1.0], [1.0, -1.5]]).view(1, 2, 1, 2).requires_grad_()
    sample = Quantised(book, wanted).sample_with(torch.zeros(1, 1, 2, 1, 2), book.standard_prior((2, 1, 2), "cpu"))
    assert torch.allclose(sample.z.flatten(), torch.tensor([1.0, -1, 1, -1]))
    assert sample.kl.item() == pytest.approx(2 * math.log(2))
    assert {name: term.item() for name, term in sample.extra_losses.items()} == pytest.approx(
        {"commitment": 0.5, "codebook": 0.5}
    )
    vae = SimpleNamespace(shape=(1, 1, 1), latent_shape=(2, 1, 2), posterior_module=book)
    outputs = SimpleNamespace(images=torch.zeros(1, 1), sample=sample, distortion=3 * sample.z.sum((2, 3, 4)))
    total, _ = TrainingLoss(Objective(commitment=0.25), vae, [], 1)(outputs, 0.0)
    to_encoder, to_book = torch.autograd.grad(total, [wanted, book.table], retain_graph=True)
    assert torch.allclose(to_encoder, 3 + 0.25 * 2 * (wanted - sample.z[0]))
    assert torch.allclose(to_book, torch.autograd.grad(sample.extra_losses["codebook"], book.table)[0])


@torch.no_grad()
def test_the_prior_over_codes_sums_to_one_and_its_samples_follow_it():
    torch.manual_seed(0)
    params = small(**VQ, model__prior="autoregressive", model__classes=3, model__latent_width=8)
    vae = stirred(initial_vae(params.model, (1, 8, 8), "dynamic", 0), 0.1).eval()
    book, prior = vae.posterior_module, vae.prior()
    masses = prior.log_prob(book.latents(torch.cartesian_prod(*[torch.arange(3)] * 4).view(-1, 2, 2))).exp()
    assert masses.sum().item() == pytest.approx(1, abs=1e-5)
    assert masses.max() > 2 * masses.min()
    drawn = (book.codes(prior.sample((20_000,))).flatten(1) * torch.tensor([27, 9, 3, 1])).sum(1)
    assert torch.allclose(drawn.bincount(minlength=81) / 20_000, masses, atol=0.01)


def test_a_latent_between_codes_is_decoded_as_the_nearest():
    vae = initial_vae(small(**VQ).model, (1, 8, 8), "dynamic", 0).eval()
    z = vae.prior().sample((3,))
    assert torch.equal(vae.decode_mean(1.5 * z + 0.001), vae.decode_mean(z))


def test_the_distortion_rule_keeps_the_trained_prior(digits):
    """Every epoch of the second phase has the same distortion."""
    rule = {"selection__rule": "distortion", "selection__kl_budget": 1000}
    run = vae_run(small(**VQ, **rule, model__prior="autoregressive", model__latent_width=8), digits[:128], digits[-9:])
    assert list(run.epochs())[-1] == run.best


@pytest.mark.parametrize("revive", [True, False])
def test_dead_codes_are_revived(revive, monkeypatch):
    if not revive:
        monkeypatch.setattr(Quantised, "_revival", lambda q: 0)
    torch.manual_seed(0)
    book = Codebook(4, 32)
    book.table.data.view(32, 4)[1:, 0] = -0.5  # all but one point away from every output of the encoder
    book.table.data[0] = 0.5
    optimiser, prior = torch.optim.Adam(book.parameters(), 6e-3), book.standard_prior((4, 7, 7), "cpu")
    for _ in range(300):
        q = book(torch.randn(8, 4, 7, 7) + torch.tensor([6.0, 0, 0, 0]).view(4, 1, 1))
        optimiser.zero_grad()
        q.sample_with(torch.zeros(1, 8, 4, 7, 7), prior).extra_losses["codebook"].mean().backward()
        optimiser.step()
    assert len(q.codes.unique()) >= 30 if revive else len(q.codes.unique()) == 1


def test_codebook_use_and_perplexity_known_answer(monkeypatch):
    vae = initial_vae(small(**VQ, model__classes=8).model, (1, 8, 8), "dynamic", 0)
    monkeypatch.setattr(vae.network, "encode", lambda x: vae.posterior_module.latents(torch.tensor([[[0, 0], [3, 5]]])))
    found = vae.posterior_module.diagnostics([vae.encode(np.zeros((1, 1, 8, 8)))], None)
    assert found == pytest.approx({"codebook_use": 3 / 8, "codebook_perplexity": 2**1.5})


def test_the_second_phase_trains_the_prior_alone_and_nats_count_the_codes_under_it(digits):
    params = small(**VQ, model__prior="autoregressive", model__latent_width=16, data__pixels="threshold")
    run = vae_run(params, digits[:640], digits[-50:])
    vae, first_phase = (
        run.vae,
        vae_run(params.replace({"model.prior": "standard"}), digits[:640], digits[-50:]),
    )
    epochs, _ = list(run.epochs()), list(first_phase.epochs())
    assert weights_of(vae.network) == weights_of(first_phase.loops[0].plan.vae.network)
    assert [(epoch["epoch"], epoch["settled"]) for epoch in epochs] == [(n, n > 3) for n in range(1, 7)]
    assert epochs[2]["validation_kl"] == pytest.approx(49 * math.log(16))
    cost = -vae.prior().log_prob(vae.encode(torch.from_numpy(digits[-50:] > 127).float()).centre)
    assert elbo(vae, {"images": digits[-50:]}).kl == pytest.approx(cost.detach().numpy(), abs=1e-3)
    assert run.best["validation_kl"] == pytest.approx(cost.mean().item(), abs=1e-3)
    assert cost.mean() < 0.8 * 49 * math.log(16)
