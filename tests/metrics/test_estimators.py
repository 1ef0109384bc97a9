"""The estimators, proved on a linear-Gaussian model: z ~ N(0, I), x|z ~ N(1/2 + W z, s^2 I)."""

import math

import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from small import fit, small
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from latentry.components.likelihoods.gaussian import Gaussian
from latentry.components.networks.base import Network
from latentry.components.posteriors.gaussian import GaussianPosterior
from latentry.components.priors.standard import Standard
from latentry.data.pixels import FixedPixels
from latentry.evaluation.protocol import bits_per_dim
from latentry.metrics.elbo import elbo, latent_statistics
from latentry.metrics.frechet import frechet_distance
from latentry.metrics.mutual_information import mutual_information
from latentry.metrics.nll import nll
from latentry.metrics.psnr import psnr
from latentry.metrics.sampling import stderr
from latentry.metrics.ssim import ssim
from latentry.models.vae import VAE

SCALE = 0.05
W = 0.04 * torch.tensor([[1.0, 0.5], [1.0, -0.5], [1.0, 0.5], [1.0, -0.5]])  # orthogonal columns: a diagonal posterior
VARIANCE = 1 / (1 + W.square().sum(0) / SCALE**2)


class Linear(Network):
    """Its encoder is the true posterior, moved by `shift` and widened by `widen`."""

    def __init__(self, shift=0.0, widen=1.0):
        super().__init__()
        self.shift, self.widen, self.decoded = shift, widen, []

    def encode(self, x):
        mean = (x.flatten(1) - 0.5) @ W * VARIANCE / SCALE**2 + self.shift
        return torch.cat([mean, (VARIANCE * self.widen).log().expand_as(mean)], 1)

    def decode(self, z):
        self.decoded.append(len(z))
        return (2 * z @ W.T).view(-1, 1, 2, 2)


def model(**options):
    posterior = GaussianPosterior()
    posterior.latent_size = 2
    return VAE(Linear(**options), posterior, Standard((2,)), Gaussian(SCALE), (1, 2, 2), "levels")


@pytest.fixture(scope="module")
def data():
    """Images from the model itself, and their exact NLL."""
    torch.manual_seed(0)
    marginal = MultivariateNormal(torch.full((4,), 0.5), W @ W.T + SCALE**2 * torch.eye(4))
    levels = (marginal.sample((2000,)) * 255).round()
    return levels.view(-1, 1, 2, 2).byte().numpy(), -marginal.log_prob(levels / 255).double().numpy()


def test_at_the_true_posterior_the_elbo_is_the_likelihood(data):
    images, exact = data
    assert elbo(model(), {"images": images}, 100).neg_elbo.mean() == pytest.approx(exact.mean(), abs=0.01)
    assert nll(model(), {"images": images}, 1) == pytest.approx(exact, abs=1e-3)  # every weight equals p(x)


def test_elsewhere_the_elbo_is_below_it_by_the_posterior_kl(data):
    images, exact = data[0][:200], data[1][:200]
    gap = elbo(model(shift=0.4, widen=2), {"images": images}, 2000).neg_elbo - exact
    expected = kl_divergence(Normal(0.4, (2 * VARIANCE).sqrt()), Normal(0.0, VARIANCE.sqrt())).sum().item()
    assert (gap > 0).all()
    assert gap.mean() == pytest.approx(expected, abs=0.01)


def test_the_estimate_converges_from_above_as_k_grows(data):
    images, exact = data
    errors = [(nll(model(shift=0.4, widen=2), {"images": images}, k) - exact).mean() for k in (1, 5, 25, 1000)]
    assert errors[0] > errors[1] > errors[2] > 0
    assert abs(errors[3]) < 0.003


@pytest.mark.parametrize("samples", [1, 7, 130, 1001])
def test_exactly_k_samples_in_bounded_chunks(data, samples):
    vae = model()
    nll(vae, {"images": data[0][:5]}, samples, batch_size=64)
    assert sum(vae.network.decoded) == 5 * samples
    assert max(vae.network.decoded) <= 64


def test_mutual_information_and_latent_statistics(data):
    information, ceiling = mutual_information(model(), {"images": data[0]})
    assert information == pytest.approx(-0.5 * VARIANCE.log().sum().item(), abs=0.06)
    assert ceiling == pytest.approx(math.log(2000))
    bound = elbo(model(), {"images": data[0]})
    assert bound.kl.mean() - information == pytest.approx(0, abs=0.06)  # here q(z) is the prior
    assert bound.active_units == 2
    assert bound.unit_signal == pytest.approx(1 - VARIANCE.numpy(), abs=0.05)
    statistics = latent_statistics(elbo(model(shift=3), {"images": data[0]}, samples=0))
    assert (statistics["mean"], statistics["std"]) == pytest.approx((3, 1), abs=0.05)


def test_mutual_information_stops_at_log_n(data):
    assert mutual_information(model(widen=1e-8), {"images": data[0][:50]}) == pytest.approx(
        (math.log(50),) * 2, abs=1e-3
    )


def test_metrics_are_the_same_at_batch_7_and_128(digits):
    vae, images = fit(small(model__network="conv", model__width=8), digits[:256], digits[-8:]), digits[-150:]
    torch.manual_seed(1)
    assert elbo(vae, {"images": images}, 3, 7).neg_elbo == pytest.approx(
        elbo(vae, {"images": images}, 3, 128).neg_elbo, abs=1e-3
    )
    assert nll(vae, {"images": images}, 10, 7) == pytest.approx(nll(vae, {"images": images}, 10, 128), abs=1e-3)


def test_evaluations_binarisation_is_fair():
    levels = np.repeat(np.array([0, 51, 255], np.uint8)[:, None], 100_000, 1)
    assert FixedPixels("dynamic")(levels).mean(1).tolist() == [0, pytest.approx(0.2, abs=0.005), 1]
    assert FixedPixels("threshold")(np.array([127, 128], np.uint8)).tolist() == [0, 1]


def test_bits_and_standard_errors():
    assert bits_per_dim(784 * math.log(2), {"shape": [1, 28, 28], "measure": "mass"}) == pytest.approx(1)
    assert bits_per_dim(0, {"shape": [1, 28, 28], "measure": "density"}) == pytest.approx(8, abs=0.01)  # uniform
    assert stderr(np.array([1.0, 3.0])) == 1
    assert stderr(np.array([1.0])) is None


def test_psnr_and_ssim_match_scikit_image(digits):
    x = torch.from_numpy(digits[None, :3, 0, :, :20]) / 255
    y = (x + 0.2 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0))).clamp(0, 1)
    options = {"data_range": 1, "channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    assert ssim(x, y).item() == pytest.approx(structural_similarity(x[0].numpy(), y[0].numpy(), **options), abs=1e-4)
    assert psnr(x, y).item() == pytest.approx(peak_signal_noise_ratio(x.numpy(), y.numpy(), data_range=1), abs=1e-3)


def test_frechet_distance_known_answer():
    a = torch.randn(50, 80, generator=torch.Generator().manual_seed(0)).double()
    a -= a.mean(0)
    assert frechet_distance(a, a) == pytest.approx(0, abs=1e-9)
    assert frechet_distance(a, 3 * a + 1) == pytest.approx(80 + 4 * a.var(0).sum().item())
