"""A denoiser is a sampler made of diffusers' own model and scheduler. It is saved with a copy of its autoencoder."""

import math
import os
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from latentry.components.base import zeroed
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
HEADS, LAYERS_PER_BLOCK, PATCH = 4, 4, 2
STEPS, GUIDANCE, LARGEST_BATCH = Generate().steps, Generate().guidance, 128
AUTOENCODER = "autoencoder"


class Denoiser(Sampler):
    """A denoiser works on scaled latents, (z - mean) / std. `forward` turns noise into its autoencoder's own."""

    steps, guidance = STEPS, GUIDANCE  # of sampling
    mean, std = 0.0, 1.0  # of its autoencoder's latents
    about: dict[str, Any]
    classes: Classes
    scheduler: Any

    def predict(self, latents: Tensor, timesteps: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the network's output for noisy latents, at timesteps up to TIMESTEPS."""
        raise NotImplementedError


class Transformer(Denoiser):
    """A DiT (Peebles and Xie 2023) that predicts the velocity of a straight path from latents to noise."""

    def __init__(self, settings: dict[str, Any], classes: Classes = NO_CLASSES) -> None:
        super().__init__()
        diffusers = library("diffusers")
        self.about, self.classes = {"transformer": settings} | classes.config, classes
        self.transformer = diffusers.DiTTransformer2DModel(**settings, num_embeds_ada_norm=len(classes))
        self.scheduler = diffusers.FlowMatchEulerDiscreteScheduler(TIMESTEPS)
        for layer in self.transformer.transformer_blocks:
            layer.norm1.emb.class_embedder.dropout_prob = 0  # each layer would drop the labels of other examples
            # A layer starts by adding 0, with its two gates open so that it learns from the first step.
            for linear in (layer.norm1.linear, layer.attn1.to_out[0], layer.ff.net[-1]):
                zeroed(linear)
            layer.norm1.linear.bias.data.view(2, 3, -1)[:, 2] = 1
        zeroed(self.transformer.proj_out_1)
        zeroed(self.transformer.proj_out_2)

    def predict(self, latents: Tensor, timesteps: Tensor, labels: Tensor | None = None) -> Tensor:
        from latentry.diffusion.pipeline import velocity  # it needs diffusers

        return velocity(self.transformer, latents, timesteps, labels)

    def error(self, latents: Tensor, noise: Tensor, time: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the mean squared error of the velocity for each latent. `time` is 0 at the latent and 1 at noise."""
        v = self.predict(torch.lerp(latents, noise, time.view(-1, 1, 1, 1)), TIMESTEPS * time, labels)
        return (v - (noise - latents)).square().mean((1, 2, 3))

    def forward(self, noise: Tensor, labels: Tensor | None, generator: torch.Generator | None = None) -> Tensor:
        from latentry.diffusion.pipeline import euler

        return euler(self.transformer, self.scheduler, noise, self.steps, labels, self.guidance) * self.std + self.mean


def transformer_settings(latent_shape: tuple[int, ...], width: int, blocks: int) -> dict[str, Any]:
    return {
        "sample_size": PATCH * math.ceil(max(latent_shape[1:]) / PATCH),
        "patch_size": PATCH,
        "in_channels": latent_shape[0],
        "num_attention_heads": HEADS,
        "attention_head_dim": width,
        "num_layers": LAYERS_PER_BLOCK * blocks,
    }


class UNet(Denoiser):
    """The denoiser of releases up to 0.3.0, which predicts v (Salimans and Ho 2022). It is loaded, never trained."""

    def __init__(self, settings: dict[str, Any], scheduler: dict[str, Any], classes: Classes) -> None:
        super().__init__()
        diffusers = library("diffusers")
        self.about, self.classes = {"unet": settings, "scheduler": scheduler} | classes.config, classes
        self.unet = diffusers.UNet2DModel.from_config(settings).to(memory_format=torch.channels_last)
        self.scheduler = diffusers.DDIMScheduler.from_config(scheduler)

    def predict(self, latents: Tensor, timesteps: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.unet(latents, timesteps, labels).sample

    def forward(self, noise: Tensor, labels: Tensor | None, generator: torch.Generator | None = None) -> Tensor:
        """Denoise by DDIM, whose steps each take further noise from `generator`."""
        from latentry.diffusion.unet_pipeline import ddim  # it needs diffusers

        alphas = self.scheduler.alphas_cumprod.to(noise.device)
        return ddim(self.unet, alphas, noise, self.steps, generator, labels, self.guidance) * self.std + self.mean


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
    def sample_latents(
        self, count: int, generator: torch.Generator, temperature: float = 1.0, labels: Labels | None = None
    ) -> tuple[Tensor, Tensor]:
        """Sample in the order of the exported pipeline, classes first, so that a seed gives the same images there."""
        from latentry.console import progress  # a served VAE imports this file, and may lack tqdm

        if temperature != 1 and isinstance(self.sampler, UNet):
            raise ValueError("This denoiser adds noise at every step, so it takes no temperature. Leave it at 1.")
        numbers, latents = self.sampler_classes.to_sample(labels, count, generator), []
        for own in progress("Sampling", numbers.split(min(self.batch_size, LARGEST_BATCH)), unit=" batches"):
            noise = temperature * torch.randn((len(own), *self.latent_shape), generator=generator)
            latents.append(self.sampler(noise.to(self.device), own if self.sampler_classes else None, generator))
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
        denoiser = (
            UNet(config["unet"], config["scheduler"], Classes.of(config))
            if "unet" in config
            else Transformer(config["transformer"], Classes.of(config))
        )
    denoiser.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return LatentDiffusion(denoiser, vae)
