"""A linear head predicts a pretrained teacher's features of the image from its latent, so the latent learns them."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F

from latentry.components.base import zeroed
from latentry.components.dinov2 import DINOV2, Dinov2
from latentry.components.losses.base import Loss
from latentry.config.schema import Shape

COMPONENTS = 64  # of the teacher's features, by PCA
MOST_IMAGES = 5000  # that the teacher sees, since it costs as much as ten steps on an image
NOMINAL_SIDE = 64  # the term grows with an image's side, not its area, since the latent does not grow at all
VIEW_SHARE = 0.75  # of the term. On the image's own latent alone, the encoder would learn the training images by heart
SHIFT, SMALLEST_SCALE, LARGEST_SCALE = 0.1, 0.85, 1.05  # of a view, as shares of the half side and of the side


class Distillation(Loss):
    """The teacher is DINOv2's class token. It sees the training images once, and never a reconstruction.

    The head must also predict it from the latent of a shifted, scaled and perhaps mirrored view, which is not decoded.
    """

    needs, per_value, downloads = ("network.vector", "posterior.real"), True, (DINOV2,)

    def __init__(self, image_shape: Shape, latent_shape: tuple[int, ...], dataset_size: int) -> None:
        super().__init__()
        self.head = zeroed(nn.Linear(math.prod(latent_shape), COMPONENTS))
        self.stride, self.dataset_size = math.ceil(dataset_size / MOST_IMAGES), dataset_size
        self.scale = NOMINAL_SIDE / math.sqrt(image_shape[1] * image_shape[2])

    def precompute(self, batches: Iterable[Tensor]) -> Tensor:
        """Return the principal components, with a mean variance of 1. An image that is passed over gets zeros."""
        teacher, tokens, seen = Dinov2().to(self.head.get_parameter("weight").device), [], 0
        for images in batches:
            if len(some := images[-seen % self.stride :: self.stride]):
                tokens.append(teacher(some))
            seen += len(images)
        centred = (found := torch.cat(tokens)) - found.mean(0)
        components = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:COMPONENTS].T
        components = F.pad(components, (0, COMPONENTS - components.shape[1]))
        targets = torch.zeros(self.dataset_size, COMPONENTS)
        targets[:: self.stride] = components / components.square().mean().sqrt().clamp(min=1e-6)
        return targets

    def forward(
        self, images: Tensor, latents: Tensor, precomputed: Tensor, encoder: Callable[[Tensor], Distribution]
    ) -> Tensor:
        own, viewed = (
            (self.head(z).float() - precomputed).square().mean(1)
            for z in (latents, encoder(random_views(images)).rsample())
        )
        return own.lerp(viewed, VIEW_SHARE) * precomputed.any(1) * (self.stride * self.scale)


def random_views(images: Tensor) -> Tensor:
    """Shift and scale each image a little, and mirror half of them."""
    scale, mirror, right, down = torch.rand(4, len(images), device=images.device)
    scale, zero = SMALLEST_SCALE + (LARGEST_SCALE - SMALLEST_SCALE) * scale, torch.zeros_like(scale)
    rows = scale * (mirror - 0.5).sign(), zero, SHIFT * (2 * right - 1), zero, scale, SHIFT * (2 * down - 1)
    with torch.autocast(images.device.type, enabled=False):
        grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
        return F.grid_sample(images.float(), grid, padding_mode="reflection", align_corners=False)
