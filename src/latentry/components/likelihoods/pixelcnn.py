"""A likelihood in which each pixel value also depends on those before it: by row, column and then channel.

The masked layers read the pixels alone, and the decoder's output joins them in a small network at each position. So
they run once for an image, however many latents it is scored with. With `skip`, each reads the decoder too.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.components.base import require_few
from latentry.components.causal import Causal
from latentry.components.likelihoods.base import Likelihood
from latentry.config.schema import Params, Shape

HINTS = 3  # decoder outputs per pixel value, besides those of the likelihood within


class PixelCNN(Likelihood):
    context = ("image_shape", "within")
    needs = ("likelihood.mass", "likelihood.independent_channels")
    measure, sequential, selectable = "mass", True, False

    def __init__(
        self,
        within: Likelihood,
        image_shape: Shape,
        pixelcnn: int,
        pixelcnn_width: Annotated[int, Field(ge=2, le=512)] = 32,
        skip: bool = False,
    ) -> None:
        super().__init__()
        require_few("model.pixelcnn samples pixels", image_shape[1:])
        channels, width, outputs = image_shape[0], pixelcnn_width, within.parameters_per_value + HINTS
        self.within, self.parameters_per_value, self.widest = within, outputs, max(width, within.widest)
        self.causal = Causal(channels, width, pixelcnn, channels * outputs * skip)
        self.lift = nn.Linear(channels * outputs, width)
        self.earlier = nn.ModuleList(nn.Linear(count, width) for count in range(1, channels))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Hardswish(), nn.Linear(width, width), nn.Hardswish(), nn.Linear(width, outputs - HINTS))
            for _ in range(channels)
        )

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        require_few("model.pixelcnn samples pixels", params.data.sides or ())

    def forward(self, output: Tensor) -> Distribution:
        return InOrder(self, output)

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        return self.within.log_prob(self.conditionals(output, x), x)

    def log_prob_by_pixel(self, output: Tensor, x: Tensor) -> Tensor | None:
        return self.within.log_prob_by_pixel(self.conditionals(output, x), x)

    def output_for(self, mean_image: Tensor) -> Tensor | None:
        own = self.within.output_for(mean_image)
        return None if own is None else torch.cat([own, torch.zeros_like(mean_image).repeat(HINTS, 1, 1)])

    def start_at(self, error: float) -> None:
        self.within.start_at(error)

    def mean_image(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return each value's mean given the sampled ones before it. Without a generator, all share one fixed noise."""
        shape = (len(output) if generator else 1, len(self.heads), *output.shape[2:])
        return self.generate(output, torch.rand(shape, generator=generator or torch.Generator().manual_seed(0)))[1]

    def conditionals(self, output: Tensor, x: Tensor) -> Tensor:
        """Return the output for the likelihood within, at every position of `x` at once."""
        leading = torch.broadcast_shapes(output.shape[:-3], x.shape[:-3])
        seen = x.expand(*leading, -1, -1, -1) if self.causal.skips else x
        skipped = output.expand(*leading, -1, -1, -1).reshape(-1, *output.shape[-3:]) if self.causal.skips else None
        context = self.causal(seen.reshape(-1, *x.shape[-3:]), skipped)
        context = context.view(*seen.shape[:-3], *context.shape[1:])
        context, output, x = (t.movedim(-3, -1) for t in (context, output, x))
        each = [self._value(context, output, x, channel) for channel in range(len(self.heads))]
        return torch.stack(each, -1).flatten(-2).movedim(-1, -3)

    @torch.no_grad()
    def generate(self, output: Tensor, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """Return the images that `uniform` noise picks, and the mean of each value given those before it."""
        x = output.new_zeros(len(output), len(self.heads), *output.shape[2:])
        means, uniform = x.clone(), uniform.to(x.device)
        levels = torch.linspace(0, 1, 2 if self.within.binary_pixels else 256, device=x.device)
        for row, column, context in self.causal.in_order(x, output):
            for channel in range(len(self.heads)):
                at = (slice(None), channel, row, column)
                value = self._value(context, output[..., row, column], x[..., row, column], channel)
                p = self.within.distribution(value[..., None, None])
                below = p.log_prob(levels.view(-1, 1, 1, 1, 1)).exp().cumsum(0)[:-1]
                x[at], means[at] = levels[(below < uniform[at]).sum(0)], p.mean.flatten()
        return x, means

    def _value(self, context: Tensor, output: Tensor, x: Tensor, channel: int) -> Tensor:
        """Return the inner likelihood's output for one channel. All tensors have their channels last."""
        hidden = self.lift(output.contiguous()) + context
        if channel:
            hidden = hidden + self.earlier[channel - 1](x[..., :channel].contiguous())
        return self.heads[channel](hidden.contiguous()).float() + output[..., channel :: len(self.heads)][..., :-HINTS]


class InOrder(Distribution):
    arg_constraints: ClassVar = {}

    def __init__(self, likelihood: PixelCNN, output: Tensor) -> None:
        self.likelihood, self.output = likelihood, output
        super().__init__(output.shape[:1], torch.Size((len(likelihood.heads), *output.shape[2:])), validate_args=False)

    @property
    def mean(self) -> Tensor:
        """Return the mean along one sample of the pixels.

        Over that sample's noise, it would average to the true mean.
        """
        return self.likelihood.mean_image(self.output)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.likelihood.within.distribution(self.likelihood.conditionals(self.output, value)).log_prob(value)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        output = self.output.repeat(torch.Size(sample_shape).numel(), 1, 1, 1)
        images, _ = self.likelihood.generate(output, torch.rand(len(output), *self.event_shape))
        return images.view(torch.Size(sample_shape) + self.batch_shape + self.event_shape)
