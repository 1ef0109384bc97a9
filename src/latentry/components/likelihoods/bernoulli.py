"""A Bernoulli distribution for each binary pixel."""

import math
from typing import Any

import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, Independent

from latentry.components.likelihoods.base import Likelihood

IMAGE = (-3, -2, -1)


class _BernoulliLogProb(torch.autograd.Function):
    """The sum of log sigmoid(t) = min(t, 0) + log sigmoid(|t|), for t = logit where a pixel is 1 and -logit where 0."""

    FACTORS = 8  # that share one logarithm

    @staticmethod
    def forward(ctx: Any, logits: Tensor, x: Tensor) -> Tensor:
        chance = logits.sigmoid()
        ctx.save_for_backward(chance, x)
        wrong_side = torch.addcmul(logits, logits, x, value=-2).relu_().sum(IMAGE)
        factors = (chance - 0.5).abs_().add_(0.5).flatten(-3)
        factors = factors.unflatten(-1, (math.gcd(factors.shape[-1], _BernoulliLogProb.FACTORS), -1))
        return factors.prod(-2).log_().sum(-1) - wrong_side

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        chance, x = ctx.saved_tensors
        return (x - chance).mul_(upstream[..., None, None, None]), None


class Bernoulli(Likelihood):
    """A likelihood of binary pixels, from logits: log p = x * logit - softplus(logit)."""

    measure, binary_pixels = "mass", True

    def forward(self, output: Tensor) -> Distribution:
        # Validated, so that grey pixels are refused: their cross-entropy is no likelihood.
        return Independent(distributions.Bernoulli(logits=output, validate_args=True), 3)

    def log_prob(self, output: Tensor, x: Tensor) -> Tensor:
        return _BernoulliLogProb.apply(output, x)

    def mean_image(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return output.sigmoid()  # the distribution's checks would wait for a GPU

    def output_for(self, mean_image: Tensor) -> Tensor:
        return mean_image.logit(eps=1e-3)
