"""The inverse autoregressive flow (Kingma et al. 2016)."""

from typing import Any

from torch import Tensor
from torch.distributions import Distribution

from latentry.components.distributions import Posterior, PosteriorSample
from latentry.components.flows import FlowSize, FlowSteps, transforms
from latentry.components.layers import LatentWidth
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.posteriors.gaussian import DiagonalGaussian


class FlowPosterior(Posterior):
    """A Gaussian's latents after `transform`."""

    def __init__(self, base: DiagonalGaussian, transform: Any) -> None:
        self.base, self.transform, self.device = base, transform, base.device
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.transform(self.base.from_noise(noise))

    def sample_with(self, noise: Tensor, prior: Distribution) -> PosteriorSample:
        start = self.base.sample_with(noise, prior)
        z, log_determinant = self.transform.call_and_ladj(start.z)
        sample = PosteriorSample(self, prior, z)
        sample.log_q = start.log_q - log_determinant
        return sample

    def log_prob(self, value: Tensor) -> Tensor:
        start = self.transform.inv(value)
        return self.base.log_prob(start) - self.transform.call_and_ladj(start)[1]


class Iaf(PosteriorModule):
    """The encoder gives a Gaussian, and as many values again for the flow to read."""

    needs = ("network.vector",)
    requirements = ("zuko",)
    parameters_per_latent = 4

    def __init__(self, latent_size: FlowSize, flow_steps: FlowSteps = 2, latent_width: LatentWidth = 128) -> None:
        super().__init__()
        self.flow = transforms(latent_size, 2 * latent_size, flow_steps, latent_width)

    def forward(self, encoded: Tensor) -> Posterior:
        gaussian, context = encoded.chunk(2, 1)
        return FlowPosterior(DiagonalGaussian(*gaussian.chunk(2, 1)), self.flow(context))
