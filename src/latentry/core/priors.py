"""Learned priors over a vector of latents: a Gaussian with full covariance, and the VampPrior."""

import math

import torch
from torch import Tensor, nn

from latentry.core.factorised import Factorised
from latentry.core.latent import HALF_LOG_TAU, Posterior, PosteriorPart, Prior, PriorPart, in_float32
from latentry.nets.base import Network, Shape


class FullGaussian(Prior):
    """The Gaussian under which `whiten` @ (z - centre) is standard normal, for a lower triangular `whiten`."""

    def __init__(self, centre: Tensor, whiten: Tensor) -> None:
        self.centre, self.whiten = centre, whiten
        super().__init__(event_shape=centre.shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._cost(value).sum(-1)

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn(count, len(self.centre), generator=generator).to(self.centre.device)
        return self.centre + torch.linalg.solve_triangular(self.whiten.T, noise, upper=True, left=False)

    def kl_from(self, q: Posterior) -> Tensor | None:
        """A unit's share is its KL to the prior given the units before it."""
        if not isinstance(q, Factorised):
            return None
        with in_float32(self.centre):
            return self._cost(q.mean) + 0.5 * q.variance @ self.whiten.square().T - q.base_dist.entropy()

    def _cost(self, z: Tensor) -> Tensor:
        with in_float32(z):
            return 0.5 * ((z - self.centre) @ self.whiten.T).square() + HALF_LOG_TAU - self.whiten.diagonal().log()


class FullGaussianPart(PriorPart):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(size))
        self.factor = nn.Parameter(torch.zeros(size * size))  # flat, so that Muon and weight decay pass it over

    def forward(self, network: Network, posterior: PosteriorPart, device: torch.device) -> Prior:
        factor = self.factor.view(len(self.centre), -1)
        return FullGaussian(self.centre, factor.tril(-1) + factor.diagonal().exp().diag())


class EvenMixture(Prior):
    """An even mixture of the posteriors in the batch of `q`."""

    def __init__(self, q: Posterior) -> None:
        self.q, self.count = q, q.batch_shape[0]
        super().__init__(event_shape=q.event_shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.q.log_prob(value.unsqueeze(-2)).logsumexp(-1) - math.log(self.count)

    def generate(self, count: int, generator: torch.Generator) -> Tensor:
        chosen = torch.randint(self.count, (count,), generator=generator).to(self.q.device)
        noise = torch.randn(count, *self.event_shape, generator=generator).to(self.q.device)
        return self.q.mean[chosen] + self.q.stddev[chosen] * noise


class Vamp(PriorPart):
    """The mixture of the Gaussian posteriors of learned images (Tomczak and Welling 2018).

    They start from the mean image, never from training images, of which a saved model would then hold near copies.
    """

    PACE = 10  # Adam moves a weight by about the learning rate per step, and a logit has far to go

    def __init__(self, image: Shape, count: int) -> None:
        super().__init__()
        self.shape = (count, *image)
        self.logits = nn.Parameter(torch.randn(math.prod(self.shape)) / self.PACE)

    def start_from(self, mean_image: Tensor) -> None:
        self.logits.data.view(self.shape).add_(mean_image.logit(eps=0.02) / self.PACE)

    def forward(self, network: Network, posterior: PosteriorPart, device: torch.device) -> Prior:
        images, training = (self.PACE * self.logits).sigmoid().view(self.shape), network.training
        encoded = network.eval().encode(images)  # batch norm must neither use nor learn these images' statistics
        network.train(training)
        return EvenMixture(posterior(encoded.float()))
