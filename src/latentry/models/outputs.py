"""What a model says of a batch: terms for each image, never a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Distribution

from latentry.components.distributions import PosteriorSample
from latentry.components.likelihoods.base import Likelihood
from latentry.config.components import SelectedComponent
from latentry.config.imports import reported
from latentry.errors import UserError

# What the `forward` of a loss term or a metric can ask for.
INPUTS = ("images", "labels", "posterior", "prior", "latents", "reconstructions", "decoder")


@dataclass
class Outputs:
    """In nats, the negative ELBO of each image is distortion.mean(0) + sample.kl."""

    images: Tensor
    labels: Tensor | None  # class numbers, or -1 for an image that has none
    sample: PosteriorSample
    decoded: Tensor  # the likelihood's parameters, (samples, batch, ...)
    likelihood: Likelihood
    output: Callable[[Tensor, Tensor | None], Tensor]  # the likelihood's parameters for other latents, given labels

    @cached_property
    def distortion(self) -> Tensor:
        """-log p(x|z) at each sampled z, (samples, batch)."""
        return -self.likelihood.log_prob(self.decoded, self.images)

    @property
    def posterior(self) -> Distribution:
        return self.sample.q.plain

    @property
    def prior(self) -> Distribution:
        return self.sample.prior

    @property
    def latents(self) -> Tensor:
        """One posterior sample for each image."""
        return self.sample.z[0]

    @cached_property
    def reconstructions(self) -> Tensor:
        """The mean of p(x|z) at `latents`. Outside training, it is held within [0, 1]."""
        mean = self.likelihood.mean_image(self.decoded[0])
        return mean if torch.is_grad_enabled() else mean.clamp(0, 1)

    def decoder(self, latents: Tensor) -> Tensor:
        """The mean of p(x|z) at a latent for each image. Spatial latents can have other sides than the model's."""
        return self.likelihood.mean_image(self.output(latents, self.labels))

    def per_image(self, chosen: SelectedComponent, component: Callable[..., Tensor]) -> Tensor:
        """Call a loss term or a metric with what it asks for."""
        if odd := [name for name in chosen.cls.inputs() if name not in INPUTS]:
            raise UserError(f"The forward of {chosen.label} asks for {odd[0]}. It can ask for {', '.join(INPUTS)}.")
        inputs = {name: getattr(self, name) for name in chosen.cls.inputs()}
        with reported(chosen.label):
            values = component(**inputs)
        if not (isinstance(values, Tensor) and values.shape == self.images.shape[:1]):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise UserError(f"{chosen.label} must give a tensor with a value for each image, (batch,), not {found}.")
        return values
