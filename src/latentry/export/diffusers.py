"""Write a model in diffusers' own layout, with the measured scale and shift of its latents, and read one back."""

import json
import math
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latentry import fileio
from latentry.components.networks.autoencoder_kl import Autoencoder
from latentry.components.networks.autoencoder_small import SmallAutoencoder
from latentry.config.schema import Model
from latentry.diffusion.denoiser import GUIDANCE, LatentDiffusion, UNet
from latentry.errors import UserError
from latentry.evaluation.cost import parameters, seconds
from latentry.export.as_autoencoder_kl import as_autoencoder_kl
from latentry.models.build import initial_vae
from latentry.models.vae import VAE

SCALING = ("scaling_factor", "shift_factor", "latents_mean", "latents_std")
FACTS = "latentry.json"  # how the original model reads images, and the hash that ties latents to it
KEPT_FACTS = ("weights_sha256", "latents", "bit_depth", "resize", "alpha", "own_resolution")
CARD = """\
---
library_name: diffusers
tags: [autoencoder, latentry]
---

# {title}

An `AutoencoderKL` from latentry, for {channels}-channel images. It was scored at {height} x {width} pixels. Its latents
have {latent_channels} channels and are {factor}x smaller a side. The weights' SHA-256 in latentry is `{sha}`.

**Pixels** go in and come out in [-1, 1].{alpha} Its images were fitted to that size by `data.resize: {resize}`.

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
{cost}"""
COST = """
**This export has {exported:,} parameters, and latentry's own network has {native:,}.** Both give the same latents and
images, but here spare channels cancel the norms that diffusers always applies. On the CPU that wrote it, encoding and
decoding an image took {ratio:.1f} times as long.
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
images = pipeline(batch_size=4, num_inference_steps=50{labels}{output}).images
```
{classes}"""
CLASSES = """
`class_labels` are names from `pipeline.classes`, or places in it: one for the batch, or a list with one for each image.
A higher `guidance_scale` keeps closer to the class, with less variety. 1 is unguided.
"""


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
            "Train with data.pixels levels and model.likelihood gaussian or laplace."
        )
    latents, autoencoder = model.about["latents"], model.network.autoencoder
    cost = ""
    if isinstance(autoencoder, SmallAutoencoder):
        autoencoder = as_autoencoder_kl(autoencoder, max(model.shape[1:]))
        cost = COST.format(**export_cost(model, autoencoder))
    unchanged = model.about.get("encoder_unchanged") and not for_denoiser
    kept = unchanged and autoencoder.config.scaling_factor
    autoencoder.register_to_config(**latent_scaling(model, for_denoiser))
    # `enable_tiling` overlaps its tiles by a quarter, which must be a whole number of latents.
    unit, side = 4 * model.network.factor, int(np.max(autoencoder.config.sample_size))
    autoencoder.register_to_config(sample_size=math.ceil(side / unit) * unit)
    by_channel = bool(autoencoder.config.latents_mean and autoencoder.config.latents_std)
    _contiguous(autoencoder).save_pretrained(folder)
    facts = {key: value for key, value in model.about.items() if key in KEPT_FACTS}
    fileio.write_json(folder / FACTS, facts | {"shape": model.shape})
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
        cost=cost,
        alpha=" The fourth channel is opacity." if model.about.get("alpha") else "",
        resize=model.about.get("resize", "crop"),
        sha=model.about["weights_sha256"],
        mean=latents["mean"],
        std=latents["std"],
        scaling=(KEPT if kept else UNKNOWN if unchanged else MEASURED).format(pretrained=settings["pretrained"]),
    )
    (folder / "README.md").write_text(card, encoding="utf-8")


def latent_scaling(model: VAE, for_denoiser: bool = False) -> dict[str, Any]:
    """Return the keys of an AutoencoderKL's config that scale its latents."""
    own = model.network.settings or {}
    if model.about.get("encoder_unchanged") and own.get("scaling_factor") and not for_denoiser:
        return {key: own.get(key) for key in SCALING} | {"shift_factor": own.get("shift_factor") or 0.0}
    latents = model.about["latents"]
    return dict.fromkeys(SCALING) | {"scaling_factor": 1 / latents["std"], "shift_factor": latents["mean"]}


def autoencoder_folder(folder: Path) -> Path | None:
    """Return where a folder in diffusers' layout has its autoencoder, or None for any other folder."""
    return next((one for one in (folder, folder / "vae") if any(one.glob("diffusion_pytorch_model*"))), None)


def read_diffusers(folder: Path) -> VAE:
    """Open an AutoencoderKL for encoding. One that latentry exported reads images as its original does."""
    config = fileio.read_json(folder / "config.json")
    if (folder / FACTS).exists():
        facts = fileio.read_json(folder / FACTS)
    else:
        facts = {"shape": (config.get("in_channels", 3), *np.broadcast_to(config.get("sample_size", 512), 2).tolist())}
        facts["weights_sha256"] = fileio.digest(list(map(fileio.file_digest, sorted(folder.glob("*.safetensors")))))
    vae = initial_vae(Model(network="autoencoder-kl", pretrained=str(folder)), tuple(facts["shape"]), "levels", 0)
    scale, shift = config.get("scaling_factor") or 1.0, config.get("shift_factor") or 0.0
    vae.about |= {"latents": {"mean": shift, "std": 1 / scale}, "latent_shape": vae.latent_shape} | facts
    vae.about["encoder_unchanged"] = True
    return vae.eval()


def export_cost(model: VAE, exported: Any) -> dict[str, float]:
    """Return the parameters of a model's network and of its export, and the ratio of their times for an image."""
    x, network = torch.zeros(1, *model.shape), model.network
    ours, theirs = seconds(
        lambda: network.decode(network.encode(x).chunk(2, 1)[0]),
        lambda: exported(x).sample,
    )
    return {"native": parameters(network), "exported": parameters(exported), "ratio": theirs / ours}


def _write_pipeline(model: LatentDiffusion, folder: Path, title: str) -> None:
    from latentry.diffusion import pipeline, unet_pipeline  # they need diffusers

    write_diffusers(model.autoencoder, folder / "vae", f"The autoencoder of {title}", for_denoiser=True)
    shutil.copyfile(pipeline.__file__, folder / "pipeline.py")
    index: dict[str, Any] = {"_diffusers_version": version("diffusers"), "vae": ["diffusers", "AutoencoderKL"]}
    if isinstance(model.sampler, UNet):
        shutil.copyfile(unet_pipeline.__file__, folder / "unet_pipeline.py")
        index["_class_name"] = ["unet_pipeline", "UNetPipeline"]
    else:
        index["_class_name"] = ["pipeline", "LatentDiffusionPipeline"]
        index["latent_height"], index["latent_width"] = model.latent_shape[1:]
    components = {name: _contiguous(network) for name, network in model.sampler.named_children()}
    for name, component in (components | {"scheduler": model.sampler.scheduler}).items():
        component.save_pretrained(folder / name)
        index[name] = ["diffusers", type(component).__name__]
    card = {"task": "unconditional", "labels": "", "classes": ""}
    if known := model.sample_classes:  # as mappings, since diffusers takes a list here for a component
        index |= {"id2label": dict(enumerate(known.names)), "class_counts": dict(enumerate(known.counts))}
        labels = f", class_labels={np.argmax(known.counts)}, guidance_scale={GUIDANCE}"
        card = {"task": "class-conditional", "labels": labels, "classes": CLASSES}
    output = "" if model.shape[0] in (1, 3) or model.about.get("alpha") else ', output_type="pt"'
    (folder / "model_index.json").write_text(json.dumps(index, indent=2), encoding="utf-8")
    (folder / "README.md").write_text(PIPELINE_CARD.format(title=title, output=output, **card), encoding="utf-8")


def _contiguous(module: Any) -> Any:
    return module.to(memory_format=torch.contiguous_format)
