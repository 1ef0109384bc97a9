"""The VampPrior (Tomczak and Welling 2018)."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from latentry.components.distributions import Posterior, Prior
from latentry.components.networks.base import Network
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.priors.base import JointSize, PriorModule
from latentry.config.schema import Shape
from latentry.errors import UserError

MAX_VALUES = 1 << 23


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


class Vamp(PriorModule):
    """The mixture of the Gaussian posteriors of learned images.

    They start from the mean image, never from training images, of which a saved model would then hold near copies.
    """

    needs = ("posterior.diagonal_gaussian", "network.vector")
    PACE = 10  # Adam moves a weight by about the learning rate per step, and a logit has far to go

    def __init__(
        self, image_shape: Shape, latent_size: JointSize, pseudo_inputs: Annotated[int, Field(ge=1, le=2000)] = 100
    ) -> None:
        super().__init__()
        if pseudo_inputs > (most := MAX_VALUES // math.prod(image_shape)):
            raise UserError(f"Every step encodes all the VampPrior's images. Lower model.pseudo_inputs to {most}.")
        self.shape = (pseudo_inputs, *image_shape)
        self.logits = nn.Parameter(torch.randn(math.prod(self.shape)) / self.PACE)

    def start_from(self, mean_image: Tensor) -> None:
        self.logits.data.view(self.shape).add_(mean_image.logit(eps=0.02) / self.PACE)

    def forward(self, network: Network, posterior: PosteriorModule) -> Prior:
        images, training = (self.PACE * self.logits).sigmoid().view(self.shape), network.training
        # In eval mode, since batch norm must neither use nor learn these images' statistics.
        encoded = network.eval().encode(images.to(next(network.parameters()).dtype))
        network.train(training)
        return EvenMixture(posterior.distribution(encoded.float()))
