"""A learned Gaussian prior with a full covariance."""

import torch
from torch import Tensor, nn

from latentry.components.base import in_float32
from latentry.components.distributions import HALF_LOG_TAU, Posterior, Prior
from latentry.components.posteriors.factorised import Factorised
from latentry.components.priors.base import JointSize, PriorModule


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
        """Return the KL by unit. A unit's share is its KL to the prior given the units before it."""
        if not isinstance(q, Factorised):
            return None
        with in_float32(self.centre):
            return self._cost(q.mean) + 0.5 * q.variance @ self.whiten.square().T - q.base_dist.entropy()

    def _cost(self, z: Tensor) -> Tensor:
        with in_float32(z):
            return 0.5 * ((z - self.centre) @ self.whiten.T).square() + HALF_LOG_TAU - self.whiten.diagonal().log()


class FullGaussianPrior(PriorModule):
    needs = ("posterior.real", "network.vector")
    closed_form_kl = True

    def __init__(self, latent_size: JointSize) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(latent_size))
        self.factor = nn.Parameter(torch.zeros(latent_size**2))  # flat, so that Muon and weight decay pass it over

    def forward(self) -> Prior:
        factor = self.factor.view(len(self.centre), -1)
        return FullGaussian(self.centre, factor.tril(-1) + factor.diagonal().exp().diag())
