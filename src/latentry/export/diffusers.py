"""Write a model in diffusers' own layout, with the measured scale and shift of its latents."""

import json
import math
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latentry.components.networks.autoencoder_kl import Autoencoder
from latentry.components.networks.autoencoder_small import SmallAutoencoder
from latentry.diffusion.denoiser import GUIDANCE, LatentDiffusion
from latentry.errors import UserError
from latentry.export.as_autoencoder_kl import as_autoencoder_kl
from latentry.models.vae import VAE

CARD = """\
---
library_name: diffusers
tags: [autoencoder, latentry]
---

# {title}

An `AutoencoderKL` from latentry, for {channels}-channel images. It was scored at {height} x {width} pixels. Its latents
have {latent_channels} channels and are {factor}x smaller a side. The weights' SHA-256 in latentry is `{sha}`.

**Pixels** go in and come out in [-1, 1].

**Latents** sampled for its training images have a mean of {mean:.4f} and a standard deviation of {std:.4f}. {scaling}

```python
{imports}from diffusers import AutoencoderKL

vae = AutoencoderKL.from_pretrained("path/to/this/folder")
{constants}
latents = (vae.encode(pixels).latent_dist.sample() - shift) * scale
pixels = vae.decode(latents / scale + shift).sample
```

Stable Diffusion 3 and Flux pipelines apply the shift. Those of Stable Diffusion 1, 2 and XL apply the scale alone, so
train a denoiser for them without the shift.
"""
PLAIN = "scale, shift = vae.config.scaling_factor, vae.config.shift_factor"
BY_CHANNEL = """\
scale = vae.config.scaling_factor / torch.tensor(vae.config.latents_std).view(-1, 1, 1)
shift = torch.tensor(vae.config.latents_mean).view(-1, 1, 1)"""
MEASURED = (
    "`shift_factor` is that mean and `scaling_factor` is one over that deviation. A diffusion model that was trained "
    "with another autoencoder, even the one that this started from, does not work with these latents."
)
KEPT = (
    "The encoder is that of `{pretrained}`, unchanged, so `scaling_factor` and `shift_factor` are its own too, and "
    "diffusion models trained with it keep working."
)
UNKNOWN = (
    "`shift_factor` and `scaling_factor` are measured, because `{pretrained}` gave none. Its encoder is unchanged, so "
    "a diffusion model trained with it keeps working once you put that model's two values in config.json."
)
PIPELINE_CARD = """\
---
library_name: diffusers
tags: [{task}-image-generation, latentry]
---

# {title}

A latent diffusion model from latentry. Loading it runs `pipeline.py`, which needs only diffusers and torch.

```python
from diffusers import DiffusionPipeline

pipeline = DiffusionPipeline.from_pretrained("path/to/this/folder", trust_remote_code=True)
images = pipeline(batch_size=4, num_inference_steps=50{labels}).images
```
{classes}"""
CLASSES = """
`class_labels` are names from `pipeline.classes`, or places in it: one for the batch, or a list with one for each image.
A higher `guidance_scale` keeps closer to the class, with less variety. 1 is unguided.
"""
MODEL_INDEX = {
    "_class_name": ["pipeline", "LatentDiffusionPipeline"],
    "scheduler": ["diffusers", "DDIMScheduler"],
    "unet": ["diffusers", "UNet2DModel"],
    "vae": ["diffusers", "AutoencoderKL"],
}


def write_diffusers(model: VAE, folder: Path, title: str, for_denoiser: bool = False) -> None:
    """Export a model. An unchanged encoder keeps its own scale, unless a denoiser learned on the measured one."""
    if isinstance(model, LatentDiffusion):
        _write_pipeline(model, folder, title)
        return
    settings = model.about["model"]
    if not isinstance(model.network, Autoencoder):
        raise UserError(
            f"This model's network is {settings['network']}, and diffusers can only load an AutoencoderKL. "
            "Train with model.network autoencoder-kl, as the latent-diffusion recipe does."
        )
    if model.likelihood.measure != "density":
        raise UserError(
            "This model's decoder gives the parameters of a discrete likelihood, where diffusers expects pixels. "
            "Train with data.pixels levels and model.likelihood gaussian."
        )
    latents, autoencoder = model.about["latents"], model.network.autoencoder
    if isinstance(autoencoder, SmallAutoencoder):
        autoencoder = as_autoencoder_kl(autoencoder, max(model.shape[1:]))
    unchanged = model.about.get("encoder_unchanged") and not for_denoiser
    if kept := unchanged and autoencoder.config.scaling_factor:
        autoencoder.register_to_config(shift_factor=autoencoder.config.shift_factor or 0.0)
    else:
        scale = {"scaling_factor": 1 / latents["std"], "shift_factor": latents["mean"]}
        autoencoder.register_to_config(**scale, latents_mean=None, latents_std=None)
    # `enable_tiling` overlaps its tiles by a quarter, which must be a whole number of latents.
    unit, side = 4 * model.network.factor, int(np.max(autoencoder.config.sample_size))
    autoencoder.register_to_config(sample_size=math.ceil(side / unit) * unit)
    by_channel = bool(autoencoder.config.latents_mean and autoencoder.config.latents_std)
    _contiguous(autoencoder).save_pretrained(folder)
    channels, height, width = model.shape
    card = CARD.format(
        title=title,
        imports="import torch\n" if by_channel else "",
        constants=BY_CHANNEL if by_channel else PLAIN,
        channels=channels,
        height=height,
        width=width,
        latent_channels=model.latent_shape[0],
        factor=model.network.factor,
        sha=model.about["weights_sha256"],
        mean=latents["mean"],
        std=latents["std"],
        scaling=(KEPT if kept else UNKNOWN if unchanged else MEASURED).format(pretrained=settings["pretrained"]),
    )
    (folder / "README.md").write_text(card, encoding="utf-8")


def _write_pipeline(model: LatentDiffusion, folder: Path, title: str) -> None:
    from latentry.diffusion import pipeline  # it needs diffusers

    write_diffusers(model.autoencoder, folder / "vae", f"The autoencoder of {title}", for_denoiser=True)
    _contiguous(model.sampler.unet).save_pretrained(folder / "unet")
    model.sampler.scheduler.save_pretrained(folder / "scheduler")
    shutil.copyfile(pipeline.__file__, folder / "pipeline.py")
    index: dict[str, Any] = MODEL_INDEX | {"_diffusers_version": version("diffusers")}
    card = {"task": "unconditional", "labels": "", "classes": ""}
    if known := model.sample_classes:  # as mappings, since diffusers takes a list here for a component
        index |= {"id2label": dict(enumerate(known.names)), "class_counts": dict(enumerate(known.counts))}
        labels = f", class_labels={np.argmax(known.counts)}, guidance_scale={GUIDANCE}"
        card = {"task": "class-conditional", "labels": labels, "classes": CLASSES}
    (folder / "model_index.json").write_text(json.dumps(index, indent=2), encoding="utf-8")
    (folder / "README.md").write_text(PIPELINE_CARD.format(title=title, **card), encoding="utf-8")


def _contiguous(module: Any) -> Any:
    return module.to(memory_format=torch.contiguous_format)
