"""Sample a latent diffusion model with diffusers and torch alone. An export has a copy of this file."""

# mypy: disable-error-code="attr-defined"

from typing import Any

import torch
from diffusers import AutoencoderKL, DDIMScheduler, DiffusionPipeline, ImagePipelineOutput, UNet2DModel
from torch import Tensor


def timesteps(steps: int, total: int) -> list[int]:
    """Evenly spaced, from the last down: diffusers' trailing spacing, whose rounding can add a timestep of -1."""
    if not 1 <= steps <= total:
        raise ValueError(f"The number of steps must be from 1 to {total}, not {steps}.")
    return [round(total * (steps - step) / steps) - 1 for step in range(steps)]


@torch.no_grad()
def ddim(unet: Any, alphas: Tensor, shape: tuple[int, ...], steps: int, generator: torch.Generator | None) -> Tensor:
    """DDIM with eta 1 (Song et al. 2021), for a network that predicts v. `alphas` are the cumulative ones.

    diffusers' own step is right only if `steps` divides the number of timesteps.
    """

    def normal() -> Tensor:
        device = generator.device if generator else "cpu"
        return torch.randn(shape, generator=generator, device=device).to(alphas.device)

    latents, times = normal(), timesteps(steps, len(alphas))
    for time, earlier in zip(times, [*times[1:], None], strict=True):
        v = unet(latents.to(unet.dtype, memory_format=torch.channels_last), time).sample.float()
        now, then = alphas[time], alphas.new_ones(()) if earlier is None else alphas[earlier]
        clean, noise = now.sqrt() * latents - (1 - now).sqrt() * v, now.sqrt() * v + (1 - now).sqrt() * latents
        variance = (1 - then) / (1 - now) * (1 - now / then)
        latents = then.sqrt() * clean + (1 - then - variance).clamp(min=0).sqrt() * noise + variance.sqrt() * normal()
    return latents


class LatentDiffusionPipeline(DiffusionPipeline):
    def __init__(self, vae: AutoencoderKL, unet: UNet2DModel, scheduler: DDIMScheduler) -> None:
        super().__init__()
        self.register_modules(vae=vae, unet=unet, scheduler=scheduler)

    @torch.no_grad()
    def __call__(
        self,
        batch_size: int = 1,
        num_inference_steps: int = 50,
        generator: torch.Generator | None = None,
        output_type: str = "pil",
    ) -> ImagePipelineOutput:
        """`output_type` is "pil", or "np" or "pt" for floats in [0, 1]."""
        shape = (batch_size, self.unet.config.in_channels, *self.unet.config.sample_size)
        latents = ddim(self.unet, self.scheduler.alphas_cumprod.to(self.device), shape, num_inference_steps, generator)
        latents = latents / self.vae.config.scaling_factor + self.vae.config.shift_factor
        images = (self.vae.decode(latents.to(self.vae.dtype)).sample.float() / 2 + 0.5).clamp(0, 1)
        if output_type != "pt":
            images = images.permute(0, 2, 3, 1).cpu().numpy()
        return ImagePipelineOutput(self.numpy_to_pil(images) if output_type == "pil" else images)
