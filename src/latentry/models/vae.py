"""A VAE: a network between a Gaussian posterior, a standard normal prior and a likelihood."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.core.gaussian import DiagonalGaussian, standard_normal
from latentry.core.likelihoods import Likelihood
from latentry.core.objective import Terms
from latentry.nets.base import Network, Shape
from latentry.params.schema import Pixels

VALUES_PER_BATCH = 400_000


class VAE(nn.Module):
    """Images are floats in [0, 1], (N, C, H, W). `about` holds what a saved model says of itself."""

    def __init__(self, network: Network, likelihood: Likelihood, shape: Shape, pixels: Pixels) -> None:
        super().__init__()
        self.network, self.likelihood, self.shape, self.pixels = network, likelihood, shape, pixels
        self.about: dict[str, Any] = {}

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return self.network.latent_shape

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def batch_size(self) -> int:
        """How many images to pass at once outside training."""
        return max(1, min(512, VALUES_PER_BATCH // math.prod(self.shape)))

    def encode(self, x: Tensor) -> DiagonalGaussian:
        """q(z|x)."""
        _require("images", x, self.shape)
        if not x.is_floating_point() or not ((x >= 0) & (x <= 1)).all():
            raise ValueError(f"Images must be floats in [0, 1], not {x.dtype} from {x.min():g} to {x.max():g}.")
        return self.posterior(x.float())

    def decode(self, z: Tensor) -> Distribution:
        """p(x|z). Its mean is the picture."""
        _require("latents", z, self.latent_shape)
        return self.likelihood.distribution(self.network.decode(z.float()).float())

    def prior(self) -> Distribution:
        """p(z)."""
        return standard_normal(self.latent_shape, self.device)

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """The pictures of `count` draws from the prior."""
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        return self.pictures(torch.randn(count, *self.latent_shape, generator=generator))

    @torch.no_grad()
    def pictures(self, z: Tensor) -> Tensor:
        """The mean of p(x|z) within [0, 1], for any number of latents."""
        return torch.cat([self.decode(some.to(self.device)).mean.clamp(0, 1) for some in z.split(self.batch_size)])

    @torch.no_grad()
    def reconstruct(self, x: Tensor) -> Tensor:
        """The pictures of the posterior means."""
        return torch.cat([self.pictures(self.encode(some.to(self.device)).mean) for some in x.split(self.batch_size)])

    def posterior(self, x: Tensor) -> DiagonalGaussian:
        """`encode` without its checks, which wait for the device."""
        return DiagonalGaussian(*self.network.encode(x).float().chunk(2, 1))

    def output(self, z: Tensor) -> Tensor:
        """The likelihood's parameters for latents (..., *latent_shape)."""
        leading = z.shape[: -len(self.latent_shape)]
        return self.network.decode(z.flatten(0, len(leading) - 1)).float().unflatten(0, leading)

    def terms(self, x: Tensor, noise: Tensor) -> tuple[Terms, Tensor]:
        """The two terms for each image, at the latent that `noise` picks, and the decoder's output there."""
        q = self.posterior(x)
        output = self.network.decode(q.from_noise(noise)).float()
        return Terms(-self.likelihood.log_prob(output, x), q.kl_per_unit()), output


def _require(name: str, batch: Tensor, shape: tuple[int, ...]) -> None:
    if tuple(batch.shape[1:]) != shape:
        raise ValueError(
            f"This model takes {name} of shape (N, {', '.join(map(str, shape))}), not {tuple(batch.shape)}."
        )
