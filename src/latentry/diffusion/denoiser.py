"""A latent diffusion model from diffusers' UNet and scheduler. It is saved with the autoencoder that it is tied to."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from latentry.components.optional import library
from latentry.config.schema import Generate
from latentry.errors import UserError
from latentry.models.classes import NO_CLASSES, Classes, Labels
from latentry.models.folder import WEIGHTS, copy_model, read_config, write_folder
from latentry.models.saved import load_vae, weights_of
from latentry.models.vae import VAE

TIMESTEPS = 1000
SCHEDULER = {
    "num_train_timesteps": TIMESTEPS,
    "beta_schedule": "squaredcos_cap_v2",
    "prediction_type": "v_prediction",
    "timestep_spacing": "trailing",
    "clip_sample": False,  # latents are not bounded as pixels are
}
SMALLEST_SIDE, MOST_LEVELS = 4, 4
GUIDANCE = Generate().guidance
AUTOENCODER = "autoencoder"


def unet_settings(latent_shape: tuple[int, ...], width: int, blocks: int) -> dict[str, Any]:
    """A level for each time that both sides halve exactly, since diffusers' UNet cannot undo an odd halving."""
    channels, *sides = latent_shape
    levels = 1
    while levels < MOST_LEVELS and all(side % 2**levels == 0 and side >> levels >= SMALLEST_SIDE for side in sides):
        levels += 1
    return {
        "sample_size": sides,
        "in_channels": channels,
        "out_channels": channels,
        "block_out_channels": [width * min(level + 1, 2) for level in range(levels)],
        "down_block_types": ["DownBlock2D"] * levels,
        "up_block_types": ["UpBlock2D"] * levels,
        "layers_per_block": blocks,
        "norm_num_groups": math.gcd(width // 4 or 1, width, 32),
        "attention_head_dim": math.gcd(width, 32),
    }


class Denoiser(nn.Module):
    """It works on scaled latents, (z - mean) / std, and predicts v (Salimans and Ho 2022)."""

    def __init__(
        self, settings: dict[str, Any], scheduler: dict[str, Any] = SCHEDULER, classes: Classes = NO_CLASSES
    ) -> None:
        super().__init__()
        diffusers = library("diffusers")
        settings = settings | ({"num_class_embeds": len(classes) + 1} if classes else {})  # the last is for no label
        self.about, self.classes = {"unet": settings, "scheduler": scheduler} | classes.config, classes
        self.unet = diffusers.UNet2DModel.from_config(settings).to(memory_format=torch.channels_last)
        self.scheduler = diffusers.DDIMScheduler.from_config(scheduler)
        self.signal = nn.Buffer(self.scheduler.alphas_cumprod.sqrt().view(-1, 1, 1, 1), persistent=False)

    def error(self, latents: Tensor, noise: Tensor, time: Tensor, labels: Tensor | None = None) -> Tensor:
        """The mean squared error of v for each latent."""
        signal = self.signal[time]
        rest = (1 - signal.square()).sqrt()
        noisy = (signal * latents + rest * noise).contiguous(memory_format=torch.channels_last)
        v = self.unet(noisy, time, labels).sample.float()
        return (v - (signal * noise - rest * latents)).square().mean((1, 2, 3))

    def sample(
        self,
        shape: tuple[int, ...],
        steps: int,
        generator: torch.Generator | None,
        labels: Tensor | None,
        guidance: float,
    ) -> Tensor:
        from latentry.diffusion.pipeline import ddim  # it needs diffusers

        alphas = self.scheduler.alphas_cumprod.to(self.signal.device)
        return ddim(self.unet, alphas, shape, steps, generator, labels, guidance)


@dataclass(frozen=True)
class Pipeline:
    denoiser: Denoiser
    vae: VAE

    @property
    def classes(self) -> list[str]:
        return list(self.known_classes.names)

    @property
    def known_classes(self) -> Classes:
        return self.denoiser.classes

    def to(self, device: torch.device) -> "Pipeline":
        return Pipeline(self.denoiser.to(device), self.vae.to(device))

    def sample(
        self,
        count: int,
        seed: int | None = None,
        steps: int = 50,
        advance: Callable[[int], object] = int,
        labels: Labels | None = None,
        guidance: float = GUIDANCE,
    ) -> Tensor:
        """Images in [0, 1]. Without `labels`, each class is as likely as it was in training."""
        generator = torch.default_generator if seed is None else torch.Generator().manual_seed(seed)
        numbers = self.known_classes.to_sample(labels, count, generator)
        statistics, size, images = self.vae.about["latents"], min(self.vae.batch_size, 128), []
        for own in numbers.split(size):
            shape = (len(own), *self.vae.latent_shape)
            scaled = self.denoiser.sample(shape, steps, generator, own if self.classes else None, guidance)
            names = [self.known_classes.names[number] for number in own] if self.vae.classes else None
            images.append(self.vae.decode_mean(scaled * statistics["std"] + statistics["mean"], labels=names))
            advance(len(scaled))
        return torch.cat(images)


def save_denoiser(denoiser: Denoiser, autoencoder: Path, folder: Path) -> None:
    copy_model(autoencoder, folder / AUTOENCODER)
    config = read_config(autoencoder)
    tie = {"autoencoder": config["weights_sha256"], "shape": config["shape"]}
    tie["requirements"] = sorted({"diffusers", *config["requirements"]})
    write_folder(folder, "denoiser", denoiser.about | tie, weights_of(denoiser))


def load_any(folder: Path, trust: bool = False) -> VAE | Pipeline:
    config = read_config(folder)
    if config.get("kind") != "denoiser":
        return load_vae(folder, trust)
    vae = load_vae(folder / AUTOENCODER, trust)
    if vae.about["weights_sha256"] != config["autoencoder"]:
        raise UserError(f"{folder / AUTOENCODER} is not the autoencoder that this denoiser was trained with.")
    with torch.random.fork_rng(devices=[]):
        denoiser = Denoiser(config["unet"], config["scheduler"], Classes.of(config))
    denoiser.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return Pipeline(denoiser.eval(), vae)
