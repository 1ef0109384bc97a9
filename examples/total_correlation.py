"""An extra loss term: the total correlation of beta-TCVAE (Chen et al. 2018).

Copy this file beside params.yaml, and set `objective.losses: {total_correlation:TotalCorrelation: 5}`. The KL term
already holds the total correlation once, so a weight of 5 is the paper's beta of 6.
"""

import math

import torch
from torch import Tensor, distributions


class TotalCorrelation(torch.nn.Module):
    """KL(q(z) || the product of its marginals), where q(z) is the mean of q(z|x) over the training images."""

    needs = ("posterior.diagonal_gaussian",)

    def __init__(self, dataset_size: int) -> None:
        super().__init__()
        self.dataset_size = dataset_size

    def forward(self, posterior: distributions.Independent, latents: Tensor) -> Tensor:
        count, total = len(latents), max(self.dataset_size, 2)
        # log q(z_i | x_j) for each unit, as (i, j, units).
        log_q = posterior.base_dist.log_prob(latents[:, None]).flatten(2)
        # In q(z_i), a latent's own image counts once, and the rest of the batch stands for all the other images.
        others = math.log((total - 1) / total / max(count - 1, 1))
        log_weights = log_q.new_full((count, count), others).fill_diagonal_(-math.log(total))
        joint = (log_q.sum(2) + log_weights).logsumexp(1)
        marginals = (log_q + log_weights[..., None]).logsumexp(1).sum(1)
        return joint - marginals
