"""Compose a VAE from params."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from latentry.core.likelihoods import Bernoulli, Gaussian, Likelihood, Logistic
from latentry.errors import UserError
from latentry.models.vae import VAE
from latentry.nets.autoencoder_kl import Autoencoder, new_settings, read_pretrained
from latentry.nets.base import Network, Shape
from latentry.nets.conv import Conv
from latentry.nets.mlp import Mlp, ResidualMlp
from latentry.params.schema import Model, Pixels

MAX_PARAMETERS = 1_000_000_000


def build_vae(model: Model, shape: Shape, pixels: Pixels, autoencoder: dict[str, Any] | None = None) -> VAE:
    """With untrained weights. `autoencoder` gives diffusers' settings where they don't follow from `model`."""
    likelihoods: dict[str, Likelihood] = {
        "bernoulli": Bernoulli(),
        "logistic": Logistic(),
        "gaussian": Gaussian(model.pixel_scale),
    }
    likelihood = likelihoods[model.likelihood_for(pixels)]
    output = (shape[0] * likelihood.values, *shape[1:])
    network: Network
    if model.network == "mlp":
        network = Mlp(shape, output, model.latent_size, model.width)
    elif model.network == "residual-mlp":
        network = ResidualMlp(shape, output, model.latent_size, model.width, model.blocks)
    elif model.network == "conv":
        network = Conv(shape, output, model.latent_size, model.width, model.blocks)
    else:
        sizes = (model.latent_size, model.width, model.blocks, model.downsample)
        fresh = autoencoder is None
        network = Autoencoder(shape, autoencoder := autoencoder or new_settings(shape, output[0], *sizes))
        if fresh:
            network.start_near_linear()
    vae = VAE(network, likelihood, shape, pixels)
    vae.about = {"model": dataclasses.asdict(model), **({"autoencoder": autoencoder} if autoencoder else {})}
    return vae.to(memory_format=torch.channels_last)


def initial_vae(model: Model, shape: Shape, pixels: Pixels, seed: int) -> VAE:
    """The model that training starts from: seeded weights, or those of `model.pretrained`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if model.pretrained:
            return _pretrained(model, shape, pixels)
        if model.width > 256 or model.latent_size > 256:
            with torch.device("meta"):
                count = sum(p.numel() for p in build_vae(model, shape, pixels).parameters())
            if count > MAX_PARAMETERS:
                raise UserError(f"This model has {count:,} parameters, over {MAX_PARAMETERS:,}. Lower model.width.")
        return build_vae(model, shape, pixels)


def _pretrained(model: Model, shape: Shape, pixels: Pixels) -> VAE:
    name = str(model.pretrained)
    settings, weights = read_pretrained(name)
    folder = Path(name).expanduser()
    model = dataclasses.replace(model, pretrained=folder.resolve().name if folder.exists() else name)
    vae = build_vae(model, shape, pixels, settings)
    vae.network.get_submodule("autoencoder").load_state_dict(weights)
    return vae
