"""Sample a latent diffusion model with diffusers and torch alone. An export has a copy of this file."""

# mypy: disable-error-code="attr-defined"

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import AutoencoderKL, DDIMScheduler, DiffusionPipeline, ImagePipelineOutput, UNet2DModel
from torch import Tensor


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


def normal(shape: tuple[int, ...], generator: torch.Generator | None, device: torch.device) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device if generator else "cpu").to(device)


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


class LatentDiffusionPipeline(DiffusionPipeline):
    def __init__(
        self,
        vae: AutoencoderKL,
        unet: UNet2DModel,
        scheduler: DDIMScheduler,
        id2label: dict[str, str] | None = None,
        class_counts: dict[str, int] | None = None,
    ) -> None:
        """A conditional model has the name of each class and its number of training images, both by class number."""
        super().__init__()
        self.register_modules(vae=vae, unet=unet, scheduler=scheduler)
        self.register_to_config(id2label=id2label, class_counts=class_counts)
        self.classes = [id2label[str(number)] for number in range(len(id2label))] if id2label else []

    @torch.no_grad()
    def __call__(
        self,
        batch_size: int = 1,
        num_inference_steps: int = 50,
        generator: torch.Generator | None = None,
        output_type: str = "pil",
        class_labels: Sequence[int | str] | Tensor | int | str | None = None,
        guidance_scale: float = 2.0,
    ) -> ImagePipelineOutput:
        """Sample images. `output_type` is "pil", or "np" or "pt" for floats in [0, 1].

        `class_labels` are names or numbers: one for the whole batch, or a list with one for each image.
        """
        labels, alphas = (
            self._labels(class_labels, batch_size, generator),
            self.scheduler.alphas_cumprod.to(self.device),
        )
        shape = (
            batch_size if labels is None else len(labels),
            self.unet.config.in_channels,
            *self.unet.config.sample_size,
        )
        noise = normal(shape, generator, self.device)
        latents = ddim(self.unet, alphas, noise, num_inference_steps, generator, labels, guidance_scale)
        latents = latents / self.vae.config.scaling_factor + self.vae.config.shift_factor
        images = (self.vae.decode(latents.to(self.vae.dtype)).sample.float() / 2 + 0.5).clamp(0, 1)
        if output_type != "pt":
            images = images.permute(0, 2, 3, 1).cpu().numpy()
        return ImagePipelineOutput(self.numpy_to_pil(images) if output_type == "pil" else images)

    def _labels(self, given: Any, count: int, generator: torch.Generator | None) -> Tensor | None:
        """Return class numbers. Without any `given`, each class is as likely as it was in training."""
        if given is None:
            counts = [self.config.class_counts[str(number)] for number in range(len(self.classes))]
            weights = torch.tensor(counts, dtype=torch.float64, device=generator.device if generator else "cpu")
            return torch.multinomial(weights, count, True, generator=generator) if counts else None
        given = given.tolist() if hasattr(given, "tolist") else given
        each = [given] if isinstance(given, (int, str)) else list(given)
        numbers = {key: number for number, name in enumerate(self.classes) for key in (number, name)}
        if unknown := [label for label in each if label not in numbers]:
            raise ValueError(f"There is no class {unknown[0]!r}. The classes are: {', '.join(self.classes) or 'none'}.")
        if count not in (1, len(each)) and len(each) > 1:
            raise ValueError(f"batch_size is {count}, and there are {len(each)} class_labels. Leave batch_size out.")
        return torch.tensor([numbers[label] for label in each] * (count if len(each) == 1 else 1))
