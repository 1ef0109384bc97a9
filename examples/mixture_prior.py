"""A prior: a learned mixture of Gaussians.

Copy this file beside params.yaml, and set `model.prior: mixture_prior:Mixture` and `model.modes: 20`.
"""

import torch
from torch import distributions as D


class Mixture(torch.nn.Module):
    def __init__(self, latent_shape: tuple[int, ...], modes: int = 10) -> None:
        super().__init__()
        self.means = torch.nn.Parameter(torch.randn(modes, *latent_shape))

    def forward(self) -> D.Distribution:
        normals = D.Independent(D.Normal(self.means, 1.0), self.means.ndim - 1)
        return D.MixtureSameFamily(D.Categorical(logits=self.means.new_zeros(len(self.means))), normals)
