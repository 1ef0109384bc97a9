"""Posteriors, priors and gradient estimators, on models small enough to integrate."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from small import small, stirred
from torch.distributions import MultivariateNormal, kl_divergence

from latentry.components.distributions import StandardNormal
from latentry.components.posteriors.categorical import Categories, EvenCategories
from latentry.components.posteriors.exponential import Exponential, StandardExponential
from latentry.components.posteriors.gaussian import DiagonalGaussian
from latentry.components.posteriors.uniform import Uniform
from latentry.config.schema import Objective
from latentry.metrics.elbo import elbo
from latentry.metrics.nll import nll
from latentry.models.build import initial_vae
from latentry.models.objective import negative_bound

CPU = torch.device("cpu")
IMAGES = 255 * np.array([[[[0, 1, 1], [1, 0, 0]]], [[[1, 1, 1], [1, 1, 0]]]], np.uint8)
X = torch.from_numpy(IMAGES) / 255


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def loss(outputs, objective, kl_weight):
    return negative_bound(outputs.distortion, outputs.sample, objective, kl_weight)


def tiny(**model):
    sizes = {"latent_size": 2, "width": 8, "latent_width": 8, "pseudo_inputs": 5, "classes": 3}
    params = small(**{f"model__{name}": value for name, value in (sizes | model).items()})
    return stirred(initial_vae(params.model, (1, 2, 3), "threshold", 0), 0.15).eval()


def grid(vae):
    """Every latent, or the middles of small squares over the plane, and the weight of each."""
    if len(vae.latent_shape) == 2:
        return torch.eye(3)[torch.cartesian_prod(torch.arange(3), torch.arange(3))], 1
    step = 0.04
    axis = torch.arange(-step / 2 - 12, 12, step)
    points = torch.cartesian_prod(axis, axis)
    return (points[(points > 0).all(1)] if isinstance(vae.prior(), StandardExponential) else points), step**2


@pytest.mark.parametrize("prior", ["full-gaussian", "vamp", "flow"])
@torch.no_grad()
def test_a_priors_density_integrates_to_one_and_its_samples_follow_it(prior):
    vae = tiny(prior=prior)
    z, area = grid(vae)
    mass, drawn = vae.prior().log_prob(z).exp() * area, vae.prior().sample((40_000,))
    assert mass.sum().item() == pytest.approx(1, abs=2e-3)
    assert torch.allclose(drawn.mean(0), mass @ z, atol=0.025)
    assert torch.allclose(drawn.T @ drawn / len(drawn), z.T * mass @ z, rtol=0.04, atol=0.025)
    assert not torch.allclose(z.T * mass @ z, torch.eye(2), atol=0.05)


POSTERIORS = [{"posterior": name} for name in ("iaf", "uniform", "exponential", "categorical")] + [{"hierarchy": 2}]


@pytest.mark.parametrize("model", POSTERIORS, ids=str)
@torch.no_grad()
def test_a_posteriors_density_integrates_to_one_and_its_samples_follow_it(model):
    vae = tiny(**model)
    (z, area), q = grid(vae), vae.encode(X[:1])
    mass, sample = (
        q.log_prob(z[:, None])[:, 0].exp() * area,
        q.sample_with(torch.randn(40_000, 1, *z.shape[1:]), vae.prior()),
    )
    assert mass.sum().item() == pytest.approx(1, abs=0.02)
    assert torch.allclose(sample.z.mean(0).flatten(), mass @ z.flatten(1), atol=0.04)
    assert torch.allclose(q.mean, sample.z.mean(0), atol=0.05)
    assert torch.allclose(sample.log_q, q.log_prob(sample.z), atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [*POSTERIORS[1:], {"prior": "full-gaussian"}, {"prior": "full-gaussian", "posterior": "uniform"}],
    ids=str,
)
@torch.no_grad()
def test_the_closed_form_kl_matches_the_sampled_one(model):
    vae = tiny(**model)
    sample = vae.encode(X).sample_with(torch.randn(100_000, 2, *vae.latent_shape), vae.prior())
    assert sample.unit_kl.shape == (2, 2)
    assert (sample.unit_kl > 0).all()
    assert torch.allclose(sample.kl, -sample.log_ratio.mean(0), rtol=0.02, atol=0.006)


@torch.no_grad()
def test_the_full_gaussians_kl_is_torchs():
    vae = tiny(prior="full-gaussian", latent_size=5)
    q, p = vae.encode(X), vae.prior()
    theirs = MultivariateNormal(p.centre, precision_matrix=p.whiten.T @ p.whiten)
    assert torch.allclose(
        p.kl_from(q).sum(1), kl_divergence(MultivariateNormal(q.mean, q.variance.diag_embed()), theirs)
    )


@pytest.mark.parametrize(
    "model",
    [
        *POSTERIORS,
        *({"prior": name} for name in ("full-gaussian", "vamp", "flow")),
        {"skip": True, "blocks": 3},
        {"pixelcnn": 2, "pixelcnn_width": 4, "posterior": "iaf", "prior": "flow"},
    ],
    ids=str,
)
@torch.no_grad()
def test_the_bound_stays_a_bound_and_the_nll_closes_it(model):
    vae = tiny(**model)
    z, area = grid(vae)
    z, area = (z[::3], 3 * area) if vae.likelihood.sequential else (z, area)
    joint = (
        vae.likelihood.log_prob(vae.output(z[:, None].expand(-1, 2, *z.shape[1:])), X)
        + vae.prior().log_prob(z)[:, None]
    )
    exact = -(joint.logsumexp(0) + np.log(area)).numpy()
    estimate = nll(vae, {"images": IMAGES}, 200_000, 20_000)
    assert (elbo(vae, {"images": IMAGES}, 10_000, 10_000).neg_elbo > estimate + 0.01).all()
    if not vae.posterior_module.bounded_support:
        assert estimate == pytest.approx(exact, abs=0.02)
    else:
        assert (estimate > exact + 0.03).all()


@pytest.mark.parametrize(
    ("kind", "values", "exact"),
    [
        (Uniform, (0.7, 0.4), (1.4, np.exp(0.4))),  # E z^2 = mean^2 + variance
        (Exponential, (0.2,), (4 * np.exp(0.4),)),  # E z^2 = 2 mean^2
    ],
)
def test_reparameterised_gradients_are_the_exact_ones(kind, values, exact):
    leaves = [torch.tensor([[value]], requires_grad=True) for value in values]
    kind(*leaves).from_noise(torch.randn(400_000, 1, 1)).square().mean().backward()
    assert [leaf.grad.item() for leaf in leaves] == pytest.approx(exact, rel=0.015)


def test_the_iafs_gradient_is_that_of_the_integral():
    vae = tiny(posterior="iaf")
    z, area = grid(vae)
    encoded, z, area = vae.encoded(X[:1]).detach().requires_grad_(), z[::3], 3 * area
    exact = (vae.posterior_module(encoded).log_prob(z[:, None])[:, 0].exp() * area) @ z.sum(1).square()
    sampled = vae.posterior_module(encoded).rsample((200_000,)).sum(-1).square().mean()
    assert torch.allclose(*(torch.autograd.grad(value, encoded)[0] for value in (exact, sampled)), rtol=0.03, atol=0.02)


def class_gradient(objective, cost, temperature=1.0):
    """Of E cost[class] for each of many copies of one image, and the exact one."""
    logits = torch.tensor([0.5, -0.3, 0.1]).repeat(200_000, 1, 1).requires_grad_()
    q = Categories(logits, temperature)
    sample = q.sample_with(torch.randn(objective.samples, *logits.shape), EvenCategories((1, 3), CPU))
    assert set(sample.z.unique().tolist()) == {0, 1}
    if objective.estimator == "score":
        sample.z = sample.z.detach()
    found = torch.autograd.grad(negative_bound(sample.z[..., 0, :] @ cost, sample, objective, 0.0), logits)[0][:, 0]
    return found * len(found), torch.autograd.grad(logits[0, 0].softmax(0) @ cost, logits)[0][0, 0]


def test_the_score_function_is_unbiased_and_its_control_variate_removes_a_constant_cost():
    score, cost = Objective(estimator="score", samples=2), torch.tensor([1.0, 4.0, 2.0])
    found, exact = class_gradient(score, cost)
    assert torch.allclose(found.mean(0), exact, atol=0.01)
    assert torch.allclose(class_gradient(score, cost + 100)[0].std(0), found.std(0), rtol=0.02)


def test_the_gumbel_softmax_nears_the_exact_gradient_as_it_cools():
    results = [class_gradient(Objective(), torch.tensor([1.0, 4.0, 2.0]), degrees) for degrees in (2.0, 0.5, 0.05)]
    errors = [(found.mean(0) - exact).norm() / exact.norm() for found, exact in results]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.02


def test_the_score_function_and_reparameterisation_agree_on_a_whole_model():
    vae, x = tiny(), X.repeat(30_000, 1, 1, 1)

    def gradient(objective):
        terms = vae.outputs(x, torch.randn(2, len(x), 2), pathwise=objective.estimator == "pathwise")
        return torch.autograd.grad(loss(terms, objective, 0.0), vae.network.encoder[-1].bias)[0]

    pathwise = gradient(Objective(samples=2))
    assert (gradient(Objective(samples=2, estimator="score")) - pathwise).norm() < 0.1 * pathwise.norm()


@torch.no_grad()
def test_the_importance_weighted_bound_is_the_elbo_at_one_sample_and_tightens_with_more():
    vae, x = tiny(prior="vamp"), X.repeat(4000, 1, 1, 1)
    terms = {count: vae.outputs(x, torch.randn(count, len(x), 2)) for count in (1, 4, 32)}
    bounds = [loss(each, Objective(bound="iwae"), 1.0).item() for each in terms.values()]
    assert bounds[0] == pytest.approx(loss(terms[1], Objective(), 1.0).item(), abs=1e-5)
    assert bounds[0] > bounds[1] > bounds[2]
    assert bounds[2] == pytest.approx(nll(vae, {"images": IMAGES}, 5000).mean(), abs=0.02)


def test_beta_and_free_bits():
    mean = torch.tensor([[0.2, 4.0], [0.2, 8.0]]).sqrt().requires_grad_()  # KLs of 0.1, and of 2 and 4
    sample = DiagonalGaussian(mean, torch.zeros(2, 2)).sample_with(torch.zeros(1, 2, 2), StandardNormal((2,), CPU))
    terms = SimpleNamespace(distortion=torch.tensor([[10.0, 20.0]]), sample=sample)
    assert loss(terms, Objective(), 4.0).item() == pytest.approx(15 + 4 * 3.1)
    (free := loss(terms, Objective(free_bits=0.5), 1.0)).backward()
    assert free.item() == pytest.approx(15 + 0.5 + 3)
    assert torch.allclose(mean.grad, mean * torch.tensor([0, 0.5]))
    sample.unit_kl = None  # as where the KL does not split by unit: it is 3.1 still, and has one floor
    assert [loss(terms, Objective(free_bits=each), 1.0).item() for each in (0.5, 2)] == pytest.approx([18.1, 19])


def test_a_lower_level_enters_the_decoder_nearer_to_the_pixels():
    network = tiny(latent_size=6, hierarchy=3, blocks=4).network
    assert [(own.start, own.stop) for own in network.slices.values()] == [(2, 4), (2, 4), (4, 6), (4, 6)]


def test_the_vampprior_leaves_batch_norm_alone():
    vae = initial_vae(small(model__network="conv", model__width=4, model__prior="vamp").model, (1, 8, 8), "dynamic", 0)
    before = [buffer.clone() for buffer in vae.buffers()]
    vae.prior()
    assert all(map(torch.equal, before, vae.buffers()))
    assert all(module.training for module in vae.modules())


def test_building_a_flow_leaves_torchs_checks_on():
    code = "import torch; from latentry.components import flows; flows.transforms(2, 0, 1, 4)"
    code += "; torch.distributions.Normal(0.0, -1.0)"
    assert (
        "ValueError" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    )
