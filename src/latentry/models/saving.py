"""Save a VAE to a folder that describes itself, and holds no pickle, run id, time or path."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from latentry.components.distributions import seeded, unvalidated
from latentry.config.components import named
from latentry.config.schema import Model, Params
from latentry.config.validation import validated
from latentry.models.folder import CLUSTERS, CODE, REFERENCE, TRAINED_ON, write_folder

if TYPE_CHECKING:
    from latentry.models.vae import VAE


def weights_of(module: nn.Module) -> bytes:
    """Serialise a module's weights. Each tensor is copied, since safetensors refuses tied weights."""
    state = module.state_dict().items()
    return safetensors.torch.save(
        {name: value.cpu().clone(memory_format=torch.contiguous_format) for name, value in state}
    )


def save_vae(vae: "VAE", folder: Path) -> None:
    config = vae.about | {"shape": vae.shape, "pixels": vae.pixels, "pixel_range": [0, 1]}
    config |= {"latent_shape": vae.latent_shape, "code": list(vae.code)} | vae.known_classes.config
    if vae.sampler is not None:
        config["sampler"] = vae.sampler_classes.config
    others = {f"{CODE}/{name}": text.encode() for name, text in vae.code.items()}
    if own_components(validated(Model, vae.about["model"])):
        config["check_values"] = check_values(vae)
    for name, array in {TRAINED_ON: vae.trained_on, REFERENCE: vae.reference, CLUSTERS: vae.clusters}.items():
        if array is not None:
            np.save(file := io.BytesIO(), array)
            others[name] = file.getvalue()
    write_folder(folder, "vae", config, weights_of(vae), others)


def own_components(model: Model) -> list[str]:
    return [name for _, name in named(Params(model=model))]


@torch.no_grad()
def check_values(vae: "VAE") -> list[float]:
    """Return the terms of two fixed images, by which loading tells whether an edit of a component matters."""
    noise = torch.randn(1, 2, *vae.latent_shape, generator=torch.Generator().manual_seed(0)).to(vae.device)
    training = vae.training
    with seeded(0), unvalidated():
        outputs = vae.eval().outputs(ramps(vae), noise, torch.zeros(2, dtype=torch.long, device=vae.device))
        values = torch.cat([outputs.distortion[0], outputs.sample.log_ratio[0]]).nan_to_num().tolist()
    vae.train(training)
    return values


def ramps(vae: "VAE") -> Tensor:
    """Return two ramps from black to white, at the levels that the model's pixels have."""
    ramp = torch.linspace(0, 1, torch.Size(vae.shape).numel(), device=vae.device).view(vae.shape)
    top = 255 if vae.pixels == "levels" else 1
    return (torch.stack([ramp, 1 - ramp]) * top).round() / top
