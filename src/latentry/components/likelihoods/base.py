"""A likelihood turns the decoder's output, (batch, C * parameters_per_value, H, W), into p(x|z).

`forward(output)` gives a torch distribution with `log_prob` and `mean`, over images whose values are in [0, 1].
"""

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from latentry.components.base import Component
from latentry.components.distributions import with_event_dims


class Likelihood(Component):
    context: tuple[str, ...] = ("image_shape",)

    parameters_per_value = 1
    widest = 1  # the most numbers that it holds for a pixel value, which sets how many images fit in a batch
    measure: str | None = None  # mass or density. None is settled by summing over the levels, once it is built
    independent_channels = True
    sequential = False  # whether an image is sampled one pixel at a time

    @classmethod
    def has(cls, fact: str) -> bool:
        return cls.measure == fact or super().has(fact)

    def distribution(self, output: Tensor) -> Distribution:
        return with_event_dims(self(output), 3)

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        """Return log p(x|z) summed over pixels. `output` may have an axis of samples in front."""
        leading = output.shape[:-3]
        images = x.expand(*leading, -1, -1, -1).flatten(0, -4)
        return self.distribution(output.flatten(0, -4)).log_prob(images).view(leading)

    def log_prob_by_pixel(self, output: Tensor, x: Tensor) -> Tensor | None:
        """Return log p(x|z) by pixel, (batch, H, W), or None if it does not split so."""
        p = self.distribution(output)
        while isinstance(p, Independent):
            p = p.base_dist
        return None if p.event_shape else p.log_prob(x).sum(1)

    def mean_image(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Return the mean of p(x|z). `generator` is for a likelihood that must sample pixels to get one."""
        return self.distribution(output).mean

    def output_for(self, mean_image: Tensor) -> Tensor | None:
        """Return an output that predicts `mean_image`, for a decoder to start from."""
        return None

    def start_at(self, error: float) -> None:
        """Suit a decoder that is already good: one whose root mean squared error is `error`."""
