"""The training loss: the only place where beta, annealing, free bits and estimators act. Evaluation never sees them."""

import math
from typing import NamedTuple

from torch import Tensor

from latentry.core.latent import Draw
from latentry.params.schema import Objective


class Terms(NamedTuple):
    """What a model says of each image, in nats. The negative ELBO is reconstruction.mean(0) + draw.kl."""

    reconstruction: Tensor  # -log p(x|z) at each sampled z, (samples, batch)
    draw: Draw


def loss(terms: Terms, objective: Objective, kl_weight: Tensor | float) -> Tensor:
    reconstruction, draw = terms
    if objective.bound == "iwae":  # Burda et al. 2016
        total = math.log(len(reconstruction)) - (kl_weight * draw.log_ratio - reconstruction).logsumexp(0).mean()
    else:
        total = reconstruction.mean() + kl_weight * _rate(draw, objective.free_bits)
    if objective.estimator == "score":
        total = total + _score_term(reconstruction.detach(), draw.q.log_prob(draw.z))
    for name, term in draw.named.items():
        total = total + (objective.commitment if name == "commitment" else 1) * term.mean()
    return total


def _rate(draw: Draw, free_bits: float) -> Tensor:
    """The sum over units of max(mean KL, free_bits) (Kingma et al. 2016). A KL that doesn't split has one floor."""
    if draw.unit_kl is None:
        kl, floor = draw.kl.mean(), free_bits * draw.q.event_shape.numel()
    else:
        kl, floor = draw.unit_kl.mean(0), free_bits
    return (kl.clamp(min=floor) if free_bits else kl).sum()


def _score_term(cost: Tensor, log_q: Tensor) -> Tensor:
    """Zero, with the gradient of E cost. A sample's control variate is the mean cost of the image's other samples."""
    advantage = (cost - cost.mean(0)) * len(cost) / (len(cost) - 1)
    return (advantage * (log_q - log_q.detach())).mean()
