"""Likelihoods p(x|z): each turns a decoder's output (..., C * values, H, W) into a distribution over images."""

import math
from typing import Any

import torch
from torch import Tensor, distributions, nn
from torch.distributions import Distribution, Independent

IMAGE = (-3, -2, -1)


class Likelihood(nn.Module):
    values = 1  # decoder outputs per pixel value
    widest = 1  # the most numbers that it holds for a pixel value, which sets how many images fit in a batch
    levels = 256
    measure = "mass"
    sequential = False  # whether a picture is drawn one pixel at a time

    def distribution(self, output: Tensor) -> Distribution:
        raise NotImplementedError

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        """log p(x|z) summed over pixels, without the checks of `distribution`, which wait for the device."""
        return self.distribution(output).log_prob(x)

    def picture(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The mean. `generator` is for a likelihood that must draw pixels to get one."""
        return self.distribution(output).mean

    def output_for(self, mean_image: Tensor) -> Tensor:
        """An output that predicts `mean_image`, for a decoder to start from."""
        raise NotImplementedError


class _BernoulliLogProb(torch.autograd.Function):
    """The sum of log sigmoid(t), for t = logit where a pixel is 1 and -logit where it is 0, in few passes."""

    SAFE_FACTORS = 120  # each is at least 1/2, so the product of this many stays a normal float32

    @staticmethod
    def forward(ctx: Any, logits: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(logits, x)
        t = logits * (2 * x - 1)
        wrong_side = t.clamp(max=0).sum(IMAGE)
        factors = t.abs_().sigmoid_()
        if factors.shape[-2] <= _BernoulliLogProb.SAFE_FACTORS:
            factors = factors.prod(-2, keepdim=True)  # one logarithm for a whole column
        return wrong_side + factors.log_().sum(IMAGE)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        logits, x = ctx.saved_tensors
        return logits.sigmoid().sub_(x).mul_(-upstream[..., None, None, None]), None


class Bernoulli(Likelihood):
    """Binary pixels from logits: log p = x * logit - softplus(logit)."""

    levels = 2

    def distribution(self, output: Tensor) -> Distribution:
        # Validated, so that grey pixels are refused: their cross-entropy is no likelihood.
        return Independent(distributions.Bernoulli(logits=output, validate_args=True), 3)

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        return _BernoulliLogProb.apply(output, x)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return mean_image.logit(eps=1e-3)


class Gaussian(Likelihood):
    """A density over pixels in [0, 1], with one standard deviation: `scale`, or learned if that is None."""

    measure = "density"
    # Below the spread of rounding to 256 levels, a density on those levels would grow without bound.
    LOG_FLOOR = math.log(1 / 255 / math.sqrt(12))
    # Adam moves a parameter by about the learning rate per step, too slowly for a log scale that starts far off.
    PACE = 10

    def __init__(self, scale: float | None) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale or 0.2) / self.PACE), requires_grad=scale is None)

    def start_at(self, scale: float) -> None:
        self.log_scale.data.fill_(math.log(scale) / self.PACE)

    def distribution(self, output: Tensor) -> Distribution:
        scale = (self.log_scale * self.PACE).clamp(min=self.LOG_FLOOR).exp()
        return Independent(distributions.Normal((output + 1) / 2, scale, validate_args=False), 3, validate_args=False)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return 2 * mean_image - 1
