"""A likelihood in which each pixel value also depends on those before it: by row, column and then channel.

The masked layers read the pixels alone, and the decoder's output joins them in a small network at each place. So they
run once for an image, however many latents it is scored with. With `skip`, every masked layer reads the decoder too.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.core.likelihoods import Likelihood
from latentry.nets.base import Linear
from latentry.nets.causal import Causal

HINTS = 3  # decoder outputs per pixel value, besides those of the likelihood within


class PixelCNN(Likelihood):
    sequential = True

    def __init__(self, within: Likelihood, channels: int, width: int, layers: int, skip: bool) -> None:
        super().__init__()
        self.within, self.values, self.widest = within, within.values + HINTS, max(width, within.widest)
        self.causal = Causal(channels, width, layers, channels * self.values * skip)
        self.lift = Linear(channels * self.values, width)
        self.earlier = nn.ModuleList(Linear(count, width) for count in range(1, channels))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Hardswish(), Linear(width, width), nn.Hardswish(), Linear(width, within.values))
            for _ in range(channels)
        )

    def distribution(self, output: Tensor) -> Distribution:
        return InOrder(self, output)

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        return self.within.log_prob(self.conditionals(output, x), x)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return torch.cat([self.within.output_for(mean_image), torch.zeros_like(mean_image).repeat(HINTS, 1, 1)])

    def picture(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Each value's mean given the drawn ones before it. Without a generator, all share one fixed draw's noise."""
        shape = (len(output) if generator else 1, len(self.heads), *output.shape[2:])
        return self.generate(output, torch.rand(shape, generator=generator or torch.Generator().manual_seed(0)))[1]

    def conditionals(self, output: Tensor, x: Tensor) -> Tensor:
        """The output for the likelihood within, at every place of `x` at once."""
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
        """The images that `uniform` noise picks, and their pictures."""
        x = output.new_zeros(len(output), len(self.heads), *output.shape[2:])
        picture, uniform = x.clone(), uniform.to(x.device)
        levels = torch.linspace(0, 1, self.within.levels, device=x.device)
        for row, column, context in self.causal.in_order(x, output):
            for channel in range(len(self.heads)):
                at = (slice(None), channel, row, column)
                value = self._value(context, output[..., row, column], x[..., row, column], channel)
                p = self.within.distribution(value[..., None, None])
                below = p.log_prob(levels.view(-1, 1, 1, 1, 1)).exp().cumsum(0)[:-1]
                x[at], picture[at] = levels[(below < uniform[at]).sum(0)], p.mean.flatten()
        return x, picture

    def _value(self, context: Tensor, output: Tensor, x: Tensor, channel: int) -> Tensor:
        """The output for the likelihood within, for one channel. All have their channels last."""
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
        """The picture. Over the noise of its one draw, it would average to the true mean."""
        return self.likelihood.picture(self.output)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.likelihood.within.distribution(self.likelihood.conditionals(self.output, value)).log_prob(value)

    def sample(self, sample_shape: torch.Size = torch.Size()) -> Tensor:  # type: ignore[override]  # noqa: B008
        output = self.output.repeat(torch.Size(sample_shape).numel(), 1, 1, 1)
        images, _ = self.likelihood.generate(output, torch.rand(len(output), *self.event_shape))
        return images.view(self._extended_shape(sample_shape))
