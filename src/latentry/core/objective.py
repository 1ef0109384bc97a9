"""The training loss: the only place where beta, annealing and free bits act. Evaluation never sees them."""

from typing import NamedTuple

from torch import Tensor


class Terms(NamedTuple):
    """What a model says of each image, in nats. The negative ELBO is reconstruction + kl.sum(1)."""

    reconstruction: Tensor  # -log p(x|z) at a sampled z, (batch,)
    kl: Tensor  # KL(q(z|x) || p(z)), (batch, units)


def loss(terms: Terms, kl_weight: Tensor | float, free_bits: float) -> Tensor:
    """mean(reconstruction) + kl_weight * sum over units of max(mean(kl), free_bits) (Kingma et al. 2016)."""
    kl = terms.kl.mean(0)
    if free_bits:
        kl = kl.clamp(min=free_bits)
    return terms.reconstruction.mean() + kl_weight * kl.sum()
