"""KID of the samples of a Gaussian mixture over the latents, a cheap stand-in for that of a denoiser's samples.

Like a denoiser with a small budget, the mixture gets latents only roughly right. So it favours an autoencoder whose
decoder forgives that, which reconstructions cannot show.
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

SAMPLES, NEIGHBOURS, MOST_LATENTS = 150, 50, 2000


def sample_neighbourhoods(latents: Tensor, rows: Tensor, generator: torch.Generator) -> Tensor:
    """Sample once for each of `rows`, from the Gaussian with the mean and covariance of that latent's neighbours."""
    flat, count = latents.flatten(1), min(NEIGHBOURS, len(latents))
    nearest = torch.cdist(flat[rows], flat).topk(count, largest=False).indices
    noise = torch.randn(len(rows), count, generator=generator) / (count - 1) ** 0.5
    weights = 1 / count + noise - noise.mean(1, keepdim=True)
    return (flat.new_zeros(len(rows), len(flat)).scatter(1, nearest, weights) @ flat).unflatten(1, latents.shape[1:])


class MixtureKid(SplitMetric):
    label, higher_is_better, downloads = "KID of a mixture's samples", False, (DINOV2,)
    needs: tuple[str, ...] = ("posterior.real",)

    def __init__(self) -> None:
        super().__init__()
        self.kid = SampleKid(SAMPLES)

    def forward(self, vae: VAE, split: Split, train: Split | None) -> Values:
        if train is None or min(len(split["images"]), len(train["images"])) < MIN_KID_IMAGES:
            return {}
        train, generator = subset(train, MOST_LATENTS), torch.Generator().manual_seed(0)
        mean, std = torch.cat([torch.stack([q.mean, q.stddev]).cpu() for _, q in posteriors(vae, train)], 1)
        rows = torch.arange(SAMPLES) * len(mean) // SAMPLES
        latents = sample_neighbourhoods(torch.normal(mean, std, generator=generator), rows, generator)
        images = vae.decode_mean(latents, labels=labels_of(train)[rows.numpy()] if vae.classes else None)
        return {"mixture_kid": self.kid.against(images.cpu(), split["images"])}
