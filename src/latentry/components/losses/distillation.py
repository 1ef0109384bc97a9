"""A linear head predicts a pretrained teacher's features of the image from its latent, so the latent learns them."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.base import zeroed
from latentry.components.dinov2 import DINOV2, Dinov2
from latentry.components.losses.base import Loss

COMPONENTS = 64  # of the teacher's features, by PCA
MOST_IMAGES = 5000  # that the teacher sees, since it costs as much as ten steps on an image


class Distillation(Loss):
    """The teacher is DINOv2's class token. It sees the training images once, and never a reconstruction."""

    needs, per_value, downloads = ("network.vector", "posterior.real"), True, (DINOV2,)

    def __init__(self, latent_shape: tuple[int, ...], dataset_size: int) -> None:
        super().__init__()
        self.head = zeroed(nn.Linear(math.prod(latent_shape), COMPONENTS))
        self.stride, self.dataset_size = math.ceil(dataset_size / MOST_IMAGES), dataset_size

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

    def forward(self, latents: Tensor, precomputed: Tensor) -> Tensor:
        error = (self.head(latents).float() - precomputed).square().mean(1)
        return error * precomputed.any(1) * self.stride
