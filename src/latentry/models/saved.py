"""Save and load a VAE. The folder describes itself, and holds no pickle, run id, time or path."""

from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from latentry.errors import UserError
from latentry.models.build import build_vae
from latentry.models.folder import CONFIG, WEIGHTS, read_config, write_folder
from latentry.models.vae import VAE
from latentry.params.schema import Model
from latentry.params.typed import build


def weights_of(module: nn.Module) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in module.state_dict().items()})


def save_vae(vae: VAE, folder: Path) -> None:
    image = {"shape": vae.shape, "pixels": vae.pixels, "pixel_range": [0, 1], "latent_shape": vae.latent_shape}
    write_folder(folder, "vae", vae.about | image, weights_of(vae))


def load_vae(folder: Path) -> VAE:
    config = read_config(folder)
    if config.get("kind") != "vae":
        raise UserError(f"{folder} holds a {config.get('kind')}, not a VAE.")
    try:
        with torch.random.fork_rng(devices=[]):  # building draws weights, which must not move the caller's generator
            model = build(Model, config["model"], "model.")
            vae = build_vae(model, tuple(config["shape"]), config["pixels"], config.get("autoencoder"))
        vae.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (KeyError, TypeError, ValueError, RuntimeError):
        raise UserError(f"{folder / CONFIG} does not describe the weights beside it. Restore the folder.") from None
    vae.about = config
    return vae.eval()
