"""A VAE: a network between a posterior, a prior and a likelihood."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.core.latent import Posterior, PosteriorPart, Prior, PriorPart
from latentry.core.likelihoods import Likelihood
from latentry.core.objective import Terms
from latentry.nets.base import Network, Shape
from latentry.params.schema import Pixels

VALUES_PER_BATCH, WIDEST_AT_FULL_BATCH = 400_000, 8


class VAE(nn.Module):
    """Images are floats in [0, 1], (N, C, H, W). `about` holds what a saved model says of itself."""

    def __init__(
        self,
        network: Network,
        posterior: PosteriorPart,
        prior: PriorPart,
        likelihood: Likelihood,
        shape: Shape,
        pixels: Pixels,
    ) -> None:
        super().__init__()
        self.network, self.posterior_part, self.prior_part, self.likelihood = network, posterior, prior, likelihood
        self.shape, self.pixels, self.latent_shape = shape, pixels, posterior.shape + network.places
        self.about: dict[str, Any] = {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def units(self) -> int:
        axis = self.posterior_part.unit_axis
        return math.prod(self.latent_shape) // (1 if axis is None else self.latent_shape[axis])

    @property
    def batch_size(self) -> int:
        """How many images to pass at once outside training."""
        values = math.prod(self.shape) * max(1, self.likelihood.widest // WIDEST_AT_FULL_BATCH)
        return max(1, min(512, VALUES_PER_BATCH // values))

    def encode(self, x: Tensor) -> Posterior:
        """q(z|x)."""
        _require("images", x, self.shape)
        if not x.is_floating_point() or not ((x >= 0) & (x <= 1)).all():
            raise ValueError(f"Images must be floats in [0, 1], not {x.dtype} from {x.min():g} to {x.max():g}.")
        return self.posterior_part(self.encoded(x.float()))

    def decode(self, z: Tensor) -> Distribution:
        """p(x|z). Its mean is the picture."""
        _require("latents", z, self.latent_shape)
        return self.likelihood.distribution(self.output(z.float()))

    def prior(self) -> Prior:
        """p(z)."""
        return self.prior_part(self.network, self.posterior_part, self.device)

    @torch.no_grad()
    def sample(self, count: int, seed: int | None = None) -> Tensor:
        """The pictures of `count` draws from the prior."""
        generator = torch.default_generator if seed is None else torch.Generator().manual_seed(seed)
        return self.pictures(self.prior().generate(count, generator), generator)

    @torch.no_grad()
    def pictures(self, z: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The mean of p(x|z) within [0, 1], for any number of latents. A PixelCNN draws its pixels from `generator`."""
        _require("latents", z, self.latent_shape)
        outputs = (self.output(some.to(self.device).float()) for some in z.split(self.batch_size))
        return torch.cat([self.likelihood.picture(output, generator).clamp(0, 1) for output in outputs])

    @torch.no_grad()
    def reconstruct(self, x: Tensor) -> Tensor:
        """The pictures of the posteriors' centres."""
        return torch.cat([self.pictures(self.encode(some.to(self.device)).centre) for some in x.split(self.batch_size)])

    def encoded(self, x: Tensor) -> Tensor:
        """What the posterior is made from, without the checks of `encode`, which wait for the device."""
        return self.network.encode(x).float()

    def output(self, z: Tensor) -> Tensor:
        """The likelihood's parameters for latents (..., *latent_shape)."""
        leading = z.shape[: -len(self.latent_shape)]
        embedded = self.posterior_part.embed(z.flatten(0, len(leading) - 1))
        return self.network.decode(embedded).float().unflatten(0, leading)

    def terms(self, x: Tensor, noise: Tensor, pathwise: bool = True) -> tuple[Terms, Tensor]:
        """Each image's terms at the latents that `noise` (samples, batch, *event) picks, and the decoder's output."""
        q = self.posterior_part(self.encoded(x))
        draw = q.draw(noise, self.prior_part(self.network, self.posterior_part, x.device))
        if not pathwise:
            draw.z = draw.z.detach()
        output = self.output(draw.z)
        return Terms(-self.likelihood.log_prob(output, x), draw), output


def _require(name: str, batch: Tensor, shape: tuple[int, ...]) -> None:
    if tuple(batch.shape[1:]) != shape:
        raise ValueError(
            f"This model takes {name} of shape (N, {', '.join(map(str, shape))}), not {tuple(batch.shape)}."
        )
