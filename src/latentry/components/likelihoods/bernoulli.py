"""A Bernoulli distribution for each binary pixel."""

from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, Independent

from latentry.components.likelihoods.base import Likelihood

IMAGE = (-3, -2, -1)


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

    measure, binary_pixels = "mass", True

    def forward(self, output: Tensor) -> Distribution:
        # Validated, so that grey pixels are refused: their cross-entropy is no likelihood.
        return Independent(distributions.Bernoulli(logits=output, validate_args=True), 3)

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        return _BernoulliLogProb.apply(output, x)

    def output_for(self, mean_image: Tensor) -> Tensor:
        return mean_image.logit(eps=1e-3)
