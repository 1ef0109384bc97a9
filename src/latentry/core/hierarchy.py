"""A top-down hierarchy of Gaussian latents (Sønderby et al. 2016), with residual posteriors (Vahdat and Kautz 2020).

Each level has a prior N(m, s^2) given the levels above, and a posterior that corrects it from the image. Both read
one top-down path. A latent is kept as u = (z - m) / s, top level first, so that its prior is standard normal and a unit
that only follows the levels above does not count as active. The decoder is given every level's z, and the lower
levels enter it again, each nearer to the pixels than the one above.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from latentry.core.factorised import gaussian_kl, gaussian_log_q
from latentry.core.latent import Draw, Posterior, PosteriorPart, Prior
from latentry.nets.base import Linear, zeroed
from latentry.nets.mlp import dense_block


class Descent(NamedTuple):
    """Over all levels, each (..., size). The last two are the posterior's for u, given the levels above."""

    u: Tensor
    z: Tensor
    mean: Tensor
    log_variance: Tensor


def level_sizes(size: int, levels: int) -> list[int]:
    return [(size + level) // levels for level in range(levels)]


class _Level(nn.Module):
    """Its two heads start at zero, so a new hierarchy is the plain VAE, and no level starts out ignored."""

    def __init__(self, above: int, size: int, width: int) -> None:
        super().__init__()
        self.lift, self.block = Linear(above, width), dense_block(width)
        self.prior = zeroed(Linear(width, 2 * size))
        self.posterior = nn.Sequential(Linear(2 * width, width), nn.SiLU(), zeroed(Linear(width, 2 * size)))


class Hierarchy(PosteriorPart):
    """The encoder gives a first guess at each level's posterior, and features from which the levels correct it."""

    def __init__(self, size: int, levels: int, width: int) -> None:
        super().__init__()
        self.sizes = level_sizes(size, levels)
        self.shape, self.encoded, self.width = (size,), 2 * size + width, width
        self.lower = nn.ModuleList(_Level(above, own, width) for above, own in pairwise(self.sizes))

    def forward(self, encoded: Tensor) -> Posterior:
        return TopDown(self, encoded)

    def embed(self, z: Tensor) -> Tensor:
        return self.descend(z).z

    def descend(self, given: Tensor, encoded: Tensor | None = None, is_noise: bool = False) -> Descent:
        """`given` is u, or the noise that draws it. Without `encoded` the posterior is left out."""
        steps: list[Descent] = []
        state = given.new_zeros(())
        if encoded is not None:
            widths = [*(2 * size for size in self.sizes), self.width]
            *guesses, features = encoded.expand(*given.shape[:-1], -1).split(widths, -1)
        for number, (level, piece) in enumerate(zip([None, *self.lower], given.split(self.sizes, -1), strict=True)):
            shift = log_scale = mean = log_variance = torch.zeros_like(piece)
            if isinstance(level, _Level):
                state = level.block(state + level.lift(steps[-1].z))
                shift, log_scale = level.prior(state).float().chunk(2, -1)
                if encoded is not None:
                    guesses[number] = guesses[number] + level.posterior(torch.cat([state, features], -1))
            if encoded is not None:
                mean, log_variance = guesses[number].chunk(2, -1)
            u = mean + (0.5 * log_variance).exp() * piece if is_noise else piece
            steps.append(Descent(u, shift + (2 * log_scale.tanh()).exp() * u, mean, log_variance))
        return Descent(*(torch.cat(pieces, -1) for pieces in zip(*steps, strict=True)))


class TopDown(Posterior):
    def __init__(self, part: Hierarchy, encoded: Tensor) -> None:
        self.part, self.encoded, self.device = part, encoded, encoded.device
        super().__init__(encoded.shape[:1], torch.Size(part.shape), validate_args=False)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.part.descend(noise, self.encoded, is_noise=True).u

    def draw(self, noise: Tensor, prior: Prior) -> Draw:
        """A unit's KL is in closed form, given the sampled levels above."""
        u, _, mean, log_variance = self.part.descend(noise, self.encoded, is_noise=True)
        draw = Draw(self, prior, u)
        draw.log_q = gaussian_log_q(noise, log_variance).sum(-1)
        draw.unit_kl = gaussian_kl(mean, (0.5 * log_variance).exp(), log_variance).mean(0)
        return draw

    def log_prob(self, value: Tensor) -> Tensor:
        value = value.expand(torch.broadcast_shapes(value.shape, self._extended_shape()))
        u, _, mean, log_variance = self.part.descend(value, self.encoded)
        return gaussian_log_q((u - mean) * (-0.5 * log_variance).exp(), log_variance).sum(-1)
