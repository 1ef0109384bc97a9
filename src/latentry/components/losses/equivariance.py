"""EQ-VAE (Kouzelis et al. 2025): a latent that is turned and shrunk must decode to the image, turned and shrunk."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.components.losses.base import Loss
from latentry.config.schema import Params
from latentry.errors import UserError

SMALLEST_SCALE, FEWEST_POSITIONS = 0.25, 2


class Equivariance(Loss):
    """A term of half the squared error of that decoding, over the squared error of the batch's plain reconstructions.

    At a weight of 1 it therefore pulls as hard as the reconstruction term of a Gaussian likelihood.
    """

    needs = ("network.spatial", "posterior.real")
    per_value = True

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        if params.train.cuda_graph:
            raise UserError("With equivariance, each step has shapes of its own. Set train.cuda_graph false.")

    def forward(
        self, images: Tensor, latents: Tensor, reconstructions: Tensor, decoder: Callable[[Tensor], Tensor]
    ) -> Tensor:
        turns, scale = int(torch.randint(4, ())), float(torch.empty(()).uniform_(SMALLEST_SCALE, 1))
        positions = [min(side, max(FEWEST_POSITIONS, round(scale * side))) for side in latents.shape[2:]]
        decoded = decoder(resized(latents, positions).rot90(turns, (2, 3)))
        target = resized(images.rot90(turns, (2, 3)), list(decoded.shape[2:]))
        plain = F.mse_loss(reconstructions.detach(), images).clamp(min=1 / 255**2)
        return (decoded - target).square().mean((1, 2, 3)) / (2 * plain)


def resized(x: Tensor, size: list[int]) -> Tensor:
    return F.interpolate(x, size, mode="bilinear", antialias=True)
