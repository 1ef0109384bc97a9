"""A top-down hierarchy of Gaussian latents (Sønderby et al. 2016), with residual posteriors (Vahdat and Kautz 2020).

Each level has a prior N(m, s^2) given the levels above, and a posterior that corrects it from the image. Both read
one top-down path. A latent is kept as u = (z - m) / s, top level first, so that its prior is standard normal and a unit
that only follows the levels above does not count as active. The decoder is given every level's z, and the lower
levels enter it again, each nearer to the pixels than the one above.
"""

from collections.abc import Mapping
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from latentry.components.base import zeroed
from latentry.components.distributions import Posterior
from latentry.components.layers import LatentWidth, dense_block
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.posteriors.top_down import Descent, TopDown
from latentry.config.schema import Model, Params
from latentry.errors import UserError


class _Level(nn.Module):
    """A level whose two heads start at zero, so that a new hierarchy is the plain VAE and ignores no level."""

    def __init__(self, above: int, size: int, width: int) -> None:
        super().__init__()
        self.lift, self.block = nn.Linear(above, width), dense_block(width)
        self.prior = zeroed(nn.Linear(width, 2 * size))
        self.posterior = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), zeroed(nn.Linear(width, 2 * size)))


class Hierarchy(PosteriorModule):
    """The encoder gives a first guess at each level's posterior, and features from which the levels correct it."""

    needs = ("network.vector",)
    selectable = False

    def __init__(self, latent_size: int, hierarchy: int, latent_width: LatentWidth = 128) -> None:
        super().__init__()
        self.level_sizes = [(latent_size + level) // hierarchy for level in range(hierarchy)]
        self.encoder_outputs, self.width = 2 * latent_size + latent_width, latent_width
        self.lower = nn.ModuleList(_Level(above, own, latent_width) for above, own in pairwise(self.level_sizes))

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        model = params.model
        if (model.posterior, model.prior) != (Model().posterior, Model().prior):
            raise UserError(
                "model.hierarchy brings a Gaussian posterior and prior of its own. "
                "Set it to 1, or model.posterior to gaussian and model.prior to standard."
            )
        if model.hierarchy > model.latent_size:
            raise UserError(
                "The levels of model.hierarchy share model.latent_size, and each needs a unit. "
                f"Set model.hierarchy to at most {model.latent_size}."
            )

    def forward(self, encoded: Tensor) -> Posterior:
        return TopDown(partial(self.descend, encoded=encoded), (encoded.shape[0], *self.position_shape), encoded.device)

    def embed(self, z: Tensor) -> Tensor:
        return self.descend(z).output

    def skip_slices(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise(accumulate(self.level_sizes))]

    def descend(self, given: Tensor, encoded: Tensor | None = None, is_noise: bool = False) -> Descent:
        """Walk down the levels. The `output` is every level's z.

        `given` is u, or the noise that gives it. Without `encoded` the posterior is left out.
        """
        steps: list[Descent] = []
        state = given.new_zeros(())
        if encoded is not None:
            widths = [*(2 * size for size in self.level_sizes), self.width]
            *guesses, features = encoded.expand(*given.shape[:-1], -1).split(widths, -1)
        for number, (level, own) in enumerate(zip([None, *self.lower], given.split(self.level_sizes, -1), strict=True)):
            shift = log_prior_scale = mean = log_scale = torch.zeros_like(own)
            if isinstance(level, _Level):
                state = level.block(state + level.lift(steps[-1].output))
                shift, log_prior_scale = level.prior(state).float().chunk(2, -1)
                if encoded is not None:
                    guesses[number] = guesses[number] + level.posterior(torch.cat([state, features], -1))
            if encoded is not None:
                mean, log_variance = guesses[number].chunk(2, -1)
                log_scale = 0.5 * log_variance
            u = mean + log_scale.exp() * own if is_noise else own
            steps.append(Descent(u, mean, log_scale, shift + (2 * log_prior_scale.tanh()).exp() * u))
        return Descent(*(torch.cat(levels, -1) for levels in zip(*steps, strict=True)))
