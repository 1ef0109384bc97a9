import math

import pytest
import torch
from small import course_for, small, stirred

from latentry.core.codebook import Codebook, Quantised
from latentry.core.objective import Terms, loss
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import codebook_figures
from latentry.models.build import initial_vae
from latentry.models.saved import weights_of
from latentry.params.schema import Objective

VQ = {"model__network": "conv-grid", "model__posterior": "codebook", "model__latent_size": 4, "model__width": 8}


def test_the_gradient_passes_straight_through_and_each_named_term_moves_its_own_side():
    book = Codebook(2, 2)
    book.table.data = torch.tensor([1.0, 1.0, -1.0, -1.0])
    wanted = torch.tensor([[0.5, -1.0], [1.0, -1.5]]).view(1, 2, 1, 2).requires_grad_()
    draw = Quantised(book, wanted).draw(torch.zeros(1, 1, 2, 1, 2), book.standard_prior((2, 1, 2), "cpu"))
    assert torch.allclose(draw.z.flatten(), torch.tensor([1.0, -1, 1, -1]))
    assert draw.kl.item() == pytest.approx(2 * math.log(2))
    assert {name: term.item() for name, term in draw.named.items()} == pytest.approx(
        {"commitment": 0.5, "codebook": 0.5}
    )
    total = loss(Terms(3 * draw.z.sum((2, 3, 4)), draw), Objective(commitment=0.25), 0.0)
    to_encoder, to_book = torch.autograd.grad(total, [wanted, book.table], retain_graph=True)
    assert torch.allclose(to_encoder, 3 + 0.25 * 2 * (wanted - draw.z[0]))
    assert torch.allclose(to_book, torch.autograd.grad(draw.named["codebook"], book.table)[0])


@torch.no_grad()
def test_the_prior_over_codes_sums_to_one_and_its_samples_follow_it():
    torch.manual_seed(0)
    params = small(**VQ, model__prior="autoregressive", model__classes=3, model__latent_width=8)
    vae = stirred(initial_vae(params.model, (1, 8, 8), "dynamic", 0), 0.1).eval()
    book, prior = vae.posterior_part, vae.prior()
    masses = prior.log_prob(book.latents(torch.cartesian_prod(*[torch.arange(3)] * 4).view(-1, 2, 2))).exp()
    assert masses.sum().item() == pytest.approx(1, abs=1e-5)
    assert masses.max() > 2 * masses.min()
    drawn = (book.codes(prior.sample((20_000,))).flatten(1) * torch.tensor([27, 9, 3, 1])).sum(1)
    assert torch.allclose(drawn.bincount(minlength=81) / 20_000, masses, atol=0.01)


@pytest.mark.parametrize("revive", [True, False])
def test_dead_codes_are_revived(revive, digits, monkeypatch):
    if not revive:
        monkeypatch.setattr(Quantised, "_revival", lambda q: 0)
    course = course_for(
        small(**VQ, model__classes=32, train__epochs=4, train__batch_size=16), digits[:480], digits[-20:]
    )
    vae = course.loops[0].task.vae
    vae.posterior_part.table.data.view(32, 4)[:] = torch.tensor([0.1, 0, 0, 0])  # all alike, so that only one is chosen
    list(course.epochs())
    figures = codebook_figures(vae, vae.posterior_part, digits[-300:])
    assert (figures["codebook_use"] >= 0.8) == revive
    assert 1 <= figures["codebook_perplexity"] <= 32 * figures["codebook_use"]


def test_the_second_stage_trains_the_prior_alone_and_nats_count_the_codes_under_it(digits):
    params = small(**VQ, model__prior="autoregressive", model__latent_width=16, data__pixels="threshold")
    course = course_for(params, digits[:640], digits[-50:])
    vae, first_stage = (
        course.loops[-1].task.vae,
        course_for(params.replace({"model.prior": "standard"}), digits[:640], digits[-50:]),
    )
    epochs, _ = list(course.epochs()), list(first_stage.epochs())
    assert weights_of(vae.network) == weights_of(first_stage.loops[0].task.vae.network)
    assert [(epoch["epoch"], epoch["settled"]) for epoch in epochs] == [(n, n > 3) for n in range(1, 7)]
    assert epochs[2]["validation_kl"] == pytest.approx(49 * math.log(16))
    cost = -vae.prior().log_prob(vae.encode(torch.from_numpy(digits[-50:] > 127).float()).centre)
    assert elbo(vae, digits[-50:]).kl == pytest.approx(cost.detach().numpy(), abs=1e-3)
    assert course.best["validation_kl"] == pytest.approx(cost.mean().item(), abs=1e-3)
    assert cost.mean() < 0.8 * 49 * math.log(16)
