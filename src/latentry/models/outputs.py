"""What a model says of a batch: terms for each image, never a loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from latentry.components.distributions import PosteriorSample
from latentry.components.likelihoods.base import Likelihood
from latentry.config.components import SelectedComponent
from latentry.config.imports import reported
from latentry.errors import UserError

# What the `forward` of a loss term or a metric can ask for, besides the batch's columns.
INPUTS = ("images", "labels", "posterior", "prior", "latents", "reconstructions", "decoder")


def precomputed_column(loss: str) -> str:
    return f"precomputed by {loss}"


@dataclass
class Outputs:
    """The terms of a batch. In nats, the negative ELBO of each image is distortion.mean(0) + sample.kl."""

    batch: Mapping[str, Tensor]  # `images` as the model sees them, and any other columns of their split
    sample: PosteriorSample
    decoded: Tensor  # the likelihood's parameters, (samples, batch, ...)
    likelihood: Likelihood
    output: Callable[[Tensor, Tensor | None], Tensor]  # the likelihood's parameters for other latents, given labels
    observed: Tensor  # what the likelihood scores: the images, or their features

    @property
    def images(self) -> Tensor:
        return self.batch["images"]

    @property
    def labels(self) -> Tensor | None:
        """Return the class numbers, in which -1 stands for an image without a class."""
        return self.batch.get("labels")

    @cached_property
    def distortion(self) -> Tensor:
        """Return -log p(x|z) at each sampled z, (samples, batch)."""
        return -self.likelihood.log_prob(self.decoded, self.observed)

    @property
    def posterior(self) -> Distribution:
        return self.sample.q.plain

    @property
    def prior(self) -> Distribution:
        return self.sample.prior

    @property
    def latents(self) -> Tensor:
        """Return one posterior sample for each image."""
        return self.sample.z[0]

    @cached_property
    def reconstructions(self) -> Tensor:
        """Return the mean of p(x|z) at `latents`. Outside training, it is held within [0, 1]."""
        mean = self.likelihood.mean_image(self.decoded[0])
        return mean if torch.is_grad_enabled() else mean.clamp(0, 1)

    def decoder(self, latents: Tensor) -> Tensor:
        """Return the mean of p(x|z) at a latent for each image. A map can have other sides than the model's."""
        return self.likelihood.mean_image(self.output(latents, self.labels))

    def per_image(self, chosen: SelectedComponent, component: Callable[..., Tensor], **more: Any) -> Tensor:
        """Call a loss term or a metric with what it asks for, which can include `more`."""
        known = {**self.batch, **more}
        if (column := precomputed_column(chosen.name)) in known:
            known["precomputed"] = known[column]
        if odd := [name for name in chosen.cls.inputs() if name not in (*INPUTS, *known)]:
            names = ", ".join(name for name in dict.fromkeys([*INPUTS, *known]) if name.isidentifier())
            raise UserError(f"The forward of {chosen.label} asks for {odd[0]}. It can ask for {names}.")
        inputs = {name: known[name] if name in known else getattr(self, name) for name in chosen.cls.inputs()}
        with reported(chosen.label):
            values = component(**inputs)
        if not (isinstance(values, Tensor) and values.shape == self.images.shape[:1]):
            found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise UserError(f"{chosen.label} must give a tensor with a value for each image, (batch,), not {found}.")
        return values
