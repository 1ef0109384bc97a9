"""A top-down hierarchy of Gaussian latents (Sønderby et al. 2016), with residual posteriors (Vahdat and Kautz 2020).

Each level has a prior N(m, s^2) given the levels above, and a posterior that corrects it from the image. Both read
one top-down path. A latent is kept as u = (z - m) / s, top level first, so that its prior is standard normal and a unit
that only follows the levels above does not count as active. The decoder is given every level's z, and the lower
levels enter it again, each nearer to the pixels than the one above.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.components.base import zeroed
from latentry.components.distributions import Posterior, PosteriorSample
from latentry.components.layers import LatentWidth, dense_block
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.posteriors.gaussian import gaussian_kl, gaussian_log_q
from latentry.config.schema import Model, Params
from latentry.errors import UserError


class Descent(NamedTuple):
    """The values of a pass over all levels, each (..., size).

    The last two are the posterior's for u, given the levels above.
    """

    u: Tensor
    z: Tensor
    mean: Tensor
    log_variance: Tensor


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
        return TopDown(self, encoded)

    def embed(self, z: Tensor) -> Tensor:
        return self.descend(z).z

    def skip_slices(self) -> list[slice]:
        return [slice(*pair) for pair in pairwise(accumulate(self.level_sizes))]

    def descend(self, given: Tensor, encoded: Tensor | None = None, is_noise: bool = False) -> Descent:
        """Walk down the levels.

        `given` is u, or the noise that gives it. Without `encoded` the posterior is left out.
        """
        steps: list[Descent] = []
        state = given.new_zeros(())
        if encoded is not None:
            widths = [*(2 * size for size in self.level_sizes), self.width]
            *guesses, features = encoded.expand(*given.shape[:-1], -1).split(widths, -1)
        for number, (level, own) in enumerate(zip([None, *self.lower], given.split(self.level_sizes, -1), strict=True)):
            shift = log_scale = mean = log_variance = torch.zeros_like(own)
            if isinstance(level, _Level):
                state = level.block(state + level.lift(steps[-1].z))
                shift, log_scale = level.prior(state).float().chunk(2, -1)
                if encoded is not None:
                    guesses[number] = guesses[number] + level.posterior(torch.cat([state, features], -1))
            if encoded is not None:
                mean, log_variance = guesses[number].chunk(2, -1)
            u = mean + (0.5 * log_variance).exp() * own if is_noise else own
            steps.append(Descent(u, shift + (2 * log_scale.tanh()).exp() * u, mean, log_variance))
        return Descent(*(torch.cat(levels, -1) for levels in zip(*steps, strict=True)))


class TopDown(Posterior):
    def __init__(self, hierarchy: Hierarchy, encoded: Tensor) -> None:
        self.hierarchy, self.encoded, self.device = hierarchy, encoded, encoded.device
        super().__init__(encoded.shape[:1], torch.Size(hierarchy.position_shape), validate_args=False)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.hierarchy.descend(noise, self.encoded, is_noise=True).u

    def sample_with(self, noise: Tensor, prior: Distribution) -> PosteriorSample:
        """Sample latents, with each unit's KL in closed form given the sampled levels above."""
        u, _, mean, log_variance = self.hierarchy.descend(noise, self.encoded, is_noise=True)
        sample = PosteriorSample(self, prior, u)
        sample.log_q = gaussian_log_q(noise, log_variance).sum(-1)
        sample.unit_kl = gaussian_kl(mean, (0.5 * log_variance).exp(), log_variance).mean(0)
        return sample

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.expand(torch.broadcast_shapes(value.shape, self.batch_shape + self.event_shape))
        u, _, mean, log_variance = self.hierarchy.descend(value, self.encoded)
        return gaussian_log_q((u - mean) * (-0.5 * log_variance).exp(), log_variance).sum(-1)
