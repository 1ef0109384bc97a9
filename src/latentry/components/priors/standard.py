"""The posterior's own fixed prior: for most, the standard normal."""

import torch

from latentry.components.distributions import Prior
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.priors.base import PriorModule


class Standard(PriorModule):
    needs = ()
    closed_form_kl = any_size = True

    def __init__(self, latent_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.latent_shape = latent_shape

    def forward(self, posterior: PosteriorModule, device: torch.device) -> Prior:
        return posterior.standard_prior(self.latent_shape, device)
