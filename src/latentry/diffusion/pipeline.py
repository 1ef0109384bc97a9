"""Sample a latent diffusion model with diffusers and torch alone. An export has a copy of this file."""

# mypy: disable-error-code="attr-defined"

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    DiffusionPipeline,
    DiTTransformer2DModel,
    FlowMatchEulerDiscreteScheduler,
    ImagePipelineOutput,
)
from torch import Tensor
from torch.nn import functional as F


def velocity(transformer: Any, latents: Tensor, timesteps: Tensor, labels: Tensor | None = None) -> Tensor:
    """Predict the noise minus the clean latents. A DiT takes only squares, so other latents are padded."""
    side, (count, _, height, width) = transformer.config.sample_size, latents.shape
    if labels is None:  # the last class embedding stands for no label
        labels = latents.new_full((count,), transformer.config.num_embeds_ada_norm, dtype=torch.long)
    square = F.pad(latents.to(transformer.dtype), (0, side - width, 0, side - height))
    return transformer(square, timesteps, labels.to(latents.device)).sample[..., :height, :width].float()


@torch.no_grad()
def euler(
    transformer: Any, scheduler: Any, latents: Tensor, steps: int, labels: Tensor | None = None, guidance: float = 1.0
) -> Tensor:
    """Follow the flow from noise to latents, with classifier-free guidance (Ho and Salimans 2022)."""
    if steps < 1:
        raise ValueError(f"The number of steps must be at least 1, not {steps}.")
    scheduler = scheduler.from_config(scheduler.config)  # it counts its steps, so two threads cannot share one
    scheduler.set_timesteps(sigmas=[1 - step / steps for step in range(steps)], device=latents.device)
    for time in scheduler.timesteps:
        v = velocity(transformer, latents, time.expand(len(latents)), labels)
        if labels is not None and guidance != 1:
            v = torch.lerp(velocity(transformer, latents, time.expand(len(latents))), v, guidance)
        latents = scheduler.step(v, time, latents).prev_sample
    return latents


def normal(shape: tuple[int, ...], generator: torch.Generator | None, device: torch.device) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device if generator else "cpu").to(device)


class LatentDiffusionPipeline(DiffusionPipeline):
    def __init__(
        self,
        vae: AutoencoderKL,
        transformer: DiTTransformer2DModel,
        scheduler: FlowMatchEulerDiscreteScheduler,
        latent_height: int = 8,
        latent_width: int = 8,
        id2label: dict[str, str] | None = None,
        class_counts: dict[str, int] | None = None,
    ) -> None:
        """A conditional model has the name of each class and its number of training images, both by class number."""
        super().__init__()
        self.register_modules(vae=vae, transformer=transformer, scheduler=scheduler)
        self.register_to_config(latent_height=latent_height, latent_width=latent_width)
        self.register_to_config(id2label=id2label, class_counts=class_counts)

    @property
    def classes(self) -> list[str]:
        return [self.config.id2label[str(number)] for number in range(len(self.config.id2label or ()))]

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
        labels = self._labels(class_labels, batch_size, generator)
        count = batch_size if labels is None else len(labels)
        latents = self._latents(count, num_inference_steps, generator, labels, guidance_scale)
        latents = latents / self.vae.config.scaling_factor + self.vae.config.shift_factor
        images = (self.vae.decode(latents.to(self.vae.dtype)).sample.float() / 2 + 0.5).clamp(0, 1)
        if output_type != "pt":
            images = images.permute(0, 2, 3, 1).cpu().numpy()
        return ImagePipelineOutput(self.numpy_to_pil(images) if output_type == "pil" else images)

    def _latents(
        self, count: int, steps: int, generator: torch.Generator | None, labels: Tensor | None, guidance: float
    ) -> Tensor:
        shape = (count, self.vae.config.latent_channels, self.config.latent_height, self.config.latent_width)
        return euler(self.transformer, self.scheduler, normal(shape, generator, self.device), steps, labels, guidance)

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
            fix = f"The classes are: {', '.join(self.classes)}" if self.classes else "Leave class_labels out"
            raise ValueError(f"There is no class {unknown[0]!r}. {fix}.")
        if count not in (1, len(each)) and len(each) > 1:
            raise ValueError(f"batch_size is {count}, and there are {len(each)} class_labels. Leave batch_size out.")
        return torch.tensor([numbers[label] for label in each] * (count if len(each) == 1 else 1))
