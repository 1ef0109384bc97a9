import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import kl_divergence
from torch.nn import functional as F

from latentry.components.distributions import StandardNormal
from latentry.components.likelihoods.bernoulli import Bernoulli
from latentry.components.likelihoods.gaussian import Gaussian
from latentry.components.likelihoods.logistic import DiscretisedLogistic, log_sigmoid
from latentry.components.posteriors.gaussian import DiagonalGaussian
from latentry.config.schema import Objective, Train
from latentry.models import interpolation
from latentry.models.schedules import kl_weight, learning_rate, warmup_end

quick = settings(derandomize=True, deadline=None, max_examples=50, database=None)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_kl_known_answer():
    q = DiagonalGaussian(torch.tensor([[1.0, 0.0]]), torch.tensor([[0.5, 1.5]]).log())
    assert q.kl_per_unit().sum().item() == pytest.approx(0.644, abs=5e-4)


@pytest.mark.parametrize("event", [(3,), (2, 3, 4)])
def test_closed_form_kl_matches_sampled_kl_and_torch(event):
    q = DiagonalGaussian(torch.randn(2, *event), torch.randn(2, *event) / 2)
    prior, noise = StandardNormal(event, torch.device("cpu")), torch.randn(40_000, 2, *event)
    with torch.no_grad():
        sample = q.sample_with(noise, prior)
    assert torch.allclose(sample.log_ratio, prior.expand([2]).log_prob(sample.z) - q.log_prob(sample.z), atol=1e-3)
    assert torch.allclose(sample.kl, -sample.log_ratio.mean(0), rtol=0.02)
    assert torch.allclose(sample.kl, kl_divergence(q, prior), atol=1e-4)


def test_gradients_flow_through_the_sample():
    mean, log_variance = torch.tensor([[0.7]], requires_grad=True), torch.tensor([[0.4]], requires_grad=True)
    DiagonalGaussian(mean, log_variance).from_noise(torch.randn(400_000, 1, 1)).square().mean().backward()
    # E z^2 = mean^2 + exp(log_variance)
    assert mean.grad.item() == pytest.approx(1.4, abs=0.02)
    assert log_variance.grad.item() == pytest.approx(math.exp(0.4), abs=0.02)


@pytest.mark.parametrize("height", [28, 300])
@pytest.mark.parametrize("scale", [0.0, 1.0, 200.0])
def test_bernoulli_matches_torch_in_value_and_gradient(height, scale):
    logits = (scale * torch.randn(3, 2, 1, height, 5)).requires_grad_()
    x, upstream = torch.bernoulli(torch.full((2, 1, height, 5), 0.3)), torch.randn(3, 2)
    ours = Bernoulli().log_prob(logits, x)
    theirs = -F.binary_cross_entropy_with_logits(logits.double(), x.expand_as(logits).double(), reduction="none")
    theirs = theirs.sum((2, 3, 4)).float()
    assert torch.allclose(ours, theirs, rtol=1e-5)
    gradients = [torch.autograd.grad(value, logits, upstream)[0] for value in (ours, theirs)]
    assert torch.allclose(*gradients, atol=1e-5)


def test_log_sigmoid_matches_torch_even_at_zero():
    t = torch.tensor([-500.0, -3, 0, 2, 500], requires_grad=True)
    assert torch.allclose(log_sigmoid(t), F.logsigmoid(t), atol=1e-6)
    assert torch.allclose(torch.autograd.grad(log_sigmoid(t).sum(), t)[0], (-t).sigmoid(), atol=1e-6)


def test_grey_pixels_have_no_bernoulli_likelihood():
    with pytest.raises(ValueError, match="support"):
        Bernoulli().distribution(torch.zeros(1, 1, 2, 2)).log_prob(torch.full((1, 1, 2, 2), 0.5))


@quick
@given(st.floats(-1, 2), st.floats(-8, 4))
def test_the_256_logistic_probabilities_sum_to_one(centre, log_scale):
    p = DiscretisedLogistic(torch.tensor(centre), torch.tensor(log_scale))
    assert p.log_prob(torch.arange(256) / 255).exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_logistic_samples_follow_its_probabilities():
    p = DiscretisedLogistic(torch.tensor(0.05), torch.tensor(-3.0))
    shares = (p.sample((200_000,)) * 255).round().long().bincount(minlength=256) / 200_000
    assert torch.allclose(shares, p.log_prob(torch.arange(256) / 255).exp(), atol=3e-3)


def test_gaussian_known_answer():
    value = Gaussian(0.1).log_prob(torch.zeros(1, 1, 1, 2), torch.tensor([[[[0.5, 0.6]]]]))
    assert value.item() == pytest.approx(-2 * math.log(0.1 * math.sqrt(2 * math.pi)) - 0.5, abs=1e-4)


@pytest.mark.parametrize(
    ("schedule", "expected", "end"),
    [
        ("constant", {0.01: 2, 1: 2}, 0),
        ("linear", {0.1: 0.5, 0.2: 1, 0.4: 2, 1: 2}, 0.4),
        ("sigmoid", {1e-9: 0, 0.1: 0.0903, 0.2: 1, 0.3: 1.9097, 0.4: 2}, 0.4),
        ("cyclical", {0.1: 1, 0.3: 2, 0.5: 2, 0.55: 0.5, 0.7: 2, 1: 2}, 0.7),
    ],
)
def test_each_schedule(schedule, expected, end):
    objective = Objective(beta=2, schedule=schedule, warmup=0.4, cycles=2)
    assert {at: kl_weight(objective, at) for at in expected} == pytest.approx(expected, abs=1e-3)
    assert warmup_end(objective) == pytest.approx(end)


@quick
@given(st.sampled_from(["linear", "sigmoid", "cyclical"]), st.floats(0, 0.9), st.integers(1, 50), st.floats(1e-9, 1))
def test_every_schedule_stays_within_beta_and_ends_there(schedule, warmup, cycles, progress):
    objective = Objective(beta=3.0, schedule=schedule, warmup=warmup, cycles=cycles)
    assert -1e-9 <= kl_weight(objective, progress) <= 3 + 1e-9
    assert kl_weight(objective, 1.0) == 3
    assert warmup_end(objective) < 1


@pytest.mark.parametrize("steps", [1, 2, 100])
def test_the_rate_peaks_at_its_param_and_never_reaches_zero(steps):
    rates = [learning_rate(Train(learning_rate=0.5), step, steps) for step in range(1, steps + 1)]
    assert max(rates) == 0.5
    assert rates[-1] == min(rates) > 0


def test_an_arc_keeps_its_distance_where_a_line_cuts_inside():
    start, end = torch.tensor([2.0, 0.0]), torch.tensor([0.0, 2.0])
    assert torch.allclose(interpolation.spherical(start, end, 5).norm(dim=1), torch.tensor(2.0))
    assert interpolation.linear(start, end, 3).tolist() == [[2, 0], [1, 1], [0, 2]]
    assert torch.equal(interpolation.spherical(start, start, 3), start.expand(3, 2))
