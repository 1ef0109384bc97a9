"""Sample a U-Net, the denoiser of releases up to 0.3.0, with diffusers and torch alone. Its export has a copy."""

# mypy: disable-error-code="attr-defined"

from typing import Any

import torch
from diffusers import AutoencoderKL, DDIMScheduler, DiffusionPipeline, UNet2DModel
from torch import Tensor

from .pipeline import LatentDiffusionPipeline, normal


def timesteps(steps: int, total: int) -> list[int]:
    """Space timesteps evenly from the last down. diffusers' own trailing spacing can round one to -1."""
    if not 1 <= steps <= total:
        raise ValueError(f"The number of steps must be from 1 to {total}, not {steps}.")
    return [round(total * (steps - step) / steps) - 1 for step in range(steps)]


def guided(unet: Any, latents: Tensor, time: int, labels: Tensor | None, guidance: float) -> Tensor:
    """Predict v with classifier-free guidance (Ho and Salimans 2022). The last class embedding stands for no label."""
    if labels is None:
        return unet(latents, time).sample.float()
    given = unet(latents, time, labels.to(latents.device)).sample.float()
    if guidance == 1:
        return given
    none = torch.full_like(labels, unet.config.num_class_embeds - 1, device=latents.device)
    return torch.lerp(unet(latents, time, none).sample.float(), given, guidance)


@torch.no_grad()
def ddim(
    unet: Any,
    alphas: Tensor,
    latents: Tensor,
    steps: int,
    generator: torch.Generator | None,
    labels: Tensor | None = None,
    guidance: float = 1.0,
) -> Tensor:
    """Denoise `latents` by DDIM with eta 1 (Song et al. 2021). The network predicts v, and `alphas` are cumulative.

    diffusers' own step is right only if `steps` divides the number of timesteps.
    """
    times = timesteps(steps, len(alphas))
    for time, earlier in zip(times, [*times[1:], None], strict=True):
        v = guided(unet, latents.to(unet.dtype, memory_format=torch.channels_last), time, labels, guidance)
        now, then = alphas[time], alphas.new_ones(()) if earlier is None else alphas[earlier]
        clean, noise = now.sqrt() * latents - (1 - now).sqrt() * v, now.sqrt() * v + (1 - now).sqrt() * latents
        variance = (1 - then) / (1 - now) * (1 - now / then)
        latents = then.sqrt() * clean + (1 - then - variance).clamp(min=0).sqrt() * noise
        latents = latents + variance.sqrt() * normal(latents.shape, generator, alphas.device)
    return latents


class UNetPipeline(LatentDiffusionPipeline):
    def __init__(
        self,
        vae: AutoencoderKL,
        unet: UNet2DModel,
        scheduler: DDIMScheduler,
        id2label: dict[str, str] | None = None,
        class_counts: dict[str, int] | None = None,
    ) -> None:
        DiffusionPipeline.__init__(self)
        self.register_modules(vae=vae, unet=unet, scheduler=scheduler)
        self.register_to_config(id2label=id2label, class_counts=class_counts)

    def _latents(
        self, count: int, steps: int, generator: torch.Generator | None, labels: Tensor | None, guidance: float
    ) -> Tensor:
        noise = normal((count, self.unet.config.in_channels, *self.unet.config.sample_size), generator, self.device)
        return ddim(self.unet, self.scheduler.alphas_cumprod.to(self.device), noise, steps, generator, labels, guidance)
