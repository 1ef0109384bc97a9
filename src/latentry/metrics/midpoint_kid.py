"""KID of the images halfway between neighbouring latents, a cheap stand-in for that of a denoiser's samples.

A denoiser's samples fall between the training images' latents, where a reconstruction never looks.
"""

import torch
from torch import Tensor

from latentry.components.dinov2 import DINOV2
from latentry.data.split import Split, labels_of, subset
from latentry.metrics.base import SplitMetric, Values
from latentry.metrics.kernel_distance import MIN_KID_IMAGES
from latentry.metrics.sample_kid import SampleKid
from latentry.metrics.sampling import posteriors
from latentry.models.vae import VAE

MIDPOINTS, NEIGHBOURS = 150, 600  # of the training images


def midpoints(latents: Tensor, rows: Tensor) -> Tensor:
    """Return the point halfway from each of `latents[rows]` to the nearest of the other latents."""
    distances = torch.cdist(latents[rows].flatten(1), latents.flatten(1))
    distances[torch.arange(len(rows)), rows] = torch.inf
    return (latents[rows] + latents[distances.argmin(1)]) / 2


class MidpointKid(SplitMetric):
    label, higher_is_better, downloads = "KID of midpoints", False, (DINOV2,)
    needs: tuple[str, ...] = ("posterior.real",)

    def __init__(self) -> None:
        super().__init__()
        self.kid = SampleKid(MIDPOINTS)

    def forward(self, vae: VAE, split: Split, train: Split | None) -> Values:
        if train is None or min(len(split["images"]), len(train["images"])) < MIN_KID_IMAGES:
            return {}
        train = subset(train, NEIGHBOURS)
        latents = torch.cat([q.centre for _, q in posteriors(vae, train)]).cpu()
        rows = torch.linspace(0, len(latents) - 1, min(MIDPOINTS, len(latents))).round().long()
        labels = labels_of(train)[rows.numpy()] if vae.classes else None
        images = vae.decode_mean(midpoints(latents, rows), labels=labels)
        return {"midpoint_kid": self.kid.against(images.cpu(), split["images"])}
