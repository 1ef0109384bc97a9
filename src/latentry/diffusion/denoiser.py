"""A denoiser is a sampler made of diffusers' UNet and scheduler. It is saved with a copy of its autoencoder."""

import math
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from latentry.components.optional import library
from latentry.components.samplers.base import Sampler
from latentry.config.schema import Generate
from latentry.errors import UserError
from latentry.models.classes import NO_CLASSES, Classes, Labels
from latentry.models.folder import WEIGHTS, copy_model, read_config, write_folder
from latentry.models.saved import load_vae
from latentry.models.saving import save_vae, weights_of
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
STEPS, GUIDANCE, LARGEST_BATCH = 50, Generate().guidance, 128
AUTOENCODER = "autoencoder"


def unet_settings(latent_shape: tuple[int, ...], width: int, blocks: int) -> dict[str, Any]:
    """Give the UNet a level for each time that both sides halve exactly, since it cannot undo an odd halving."""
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


class Denoiser(Sampler):
    """The UNet predicts v (Salimans and Ho 2022) for scaled latents, (z - mean) / std. A `DenoiserPlan` fits it."""

    steps, guidance = STEPS, GUIDANCE  # of sampling
    mean, std = 0.0, 1.0  # of its autoencoder's latents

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
        """Return the mean squared error of v for each latent."""
        signal = self.signal[time]
        rest = (1 - signal.square()).sqrt()
        noisy = (signal * latents + rest * noise).contiguous(memory_format=torch.channels_last)
        v = self.unet(noisy, time, labels).sample.float()
        return (v - (signal * noise - rest * latents)).square().mean((1, 2, 3))

    def forward(self, noise: Tensor, labels: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Turn noise into latents by DDIM, whose steps each take further noise from `generator`."""
        from latentry.diffusion.pipeline import ddim  # it needs diffusers

        alphas, settings = self.scheduler.alphas_cumprod.to(self.signal.device), self.about["unet"]
        noise = noise.view(-1, settings["in_channels"], *settings["sample_size"])
        scaled = ddim(self.unet, alphas, noise, self.steps, generator, labels if self.classes else None, self.guidance)
        return scaled * self.std + self.mean


class LatentDiffusion(VAE):
    """A latent diffusion model is an autoencoder whose sampler is a denoiser. Each is saved in a folder of its own."""

    sampler: Denoiser

    def __init__(self, denoiser: Denoiser, vae: VAE) -> None:
        components = vae.network, vae.posterior_module, vae.prior_module, vae.likelihood
        super().__init__(*components, vae.shape, vae.pixels, vae.conditioning)
        self.autoencoder, self.sampler, self.sampler_classes = vae, denoiser, denoiser.classes
        self.about, self.code, self.trained_on, self.reference = vae.about, vae.code, vae.trained_on, vae.reference
        denoiser.mean, denoiser.std = vae.about["latents"]["mean"], vae.about["latents"]["std"]
        self.eval()

    @torch.no_grad()
    def _sample_latents(
        self, count: int, generator: torch.Generator, temperature: float, labels: Labels | None
    ) -> tuple[Tensor, Tensor]:
        """Sample in the order of the exported pipeline, classes first, so that a seed gives the same images there."""
        from latentry.console import progress  # a served VAE imports this file, and may lack tqdm

        if temperature != 1:
            raise ValueError("A denoiser adds noise at every step, so it takes no temperature. Leave it at 1.")
        numbers, latents = self.sampler_classes.to_sample(labels, count, generator), []
        for own in progress("Sampling", numbers.split(min(self.batch_size, LARGEST_BATCH)), unit=" batches"):
            noise = torch.randn((len(own), math.prod(self.latent_shape)), generator=generator)
            latents.append(self.sampler(noise.to(self.device), own, generator))
        if self.classes:  # the autoencoder may number them otherwise
            numbers = self.known_classes.numbers([self.sampler_classes.names[number] for number in numbers], count)
        return torch.cat(latents), numbers

    def save(self, folder: str | os.PathLike[str]) -> None:
        folder = Path(folder).expanduser()
        save_vae(self.autoencoder, folder / AUTOENCODER)
        _write_denoiser(self.sampler, folder)


def save_denoiser(denoiser: Denoiser, autoencoder: Path, folder: Path) -> None:
    copy_model(autoencoder, folder / AUTOENCODER)
    _write_denoiser(denoiser, folder)


def _write_denoiser(denoiser: Denoiser, folder: Path) -> None:
    config = read_config(folder / AUTOENCODER)
    tie = {"autoencoder": config["weights_sha256"], "shape": config["shape"]}
    tie["requirements"] = sorted({"diffusers", *config["requirements"]})
    write_folder(folder, "denoiser", denoiser.about | tie, weights_of(denoiser))


def load_any(folder: Path, trust: bool = False) -> VAE:
    """Load a saved VAE, or a saved denoiser as its autoencoder's sampler."""
    config = read_config(folder)
    if config.get("kind") != "denoiser":
        return load_vae(folder, trust)
    vae = load_vae(folder / AUTOENCODER, trust)
    if vae.about["weights_sha256"] != config["autoencoder"]:
        raise UserError(f"{folder / AUTOENCODER} is not the autoencoder that this denoiser was trained with.")
    with torch.random.fork_rng(devices=[]):
        denoiser = Denoiser(config["unet"], config["scheduler"], Classes.of(config))
    denoiser.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return LatentDiffusion(denoiser, vae)
