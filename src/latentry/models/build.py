"""Compose a VAE from the components that params name."""

import math
from pathlib import Path
from typing import Any

import torch

from latentry.components.distributions import seeded
from latentry.config.components import model_components, option_values
from latentry.config.imports import code_of, reported, requirements_of
from latentry.config.schema import Model, Pixels, Shape
from latentry.errors import UserError
from latentry.models.contracts import check_contracts
from latentry.models.vae import VAE

MAX_PARAMETERS = 1_000_000_000
SMALL_WIDTH = 256  # no built-in network up to this wide is near that limit, and counting costs a second


def build_vae(model: Model, shape: Shape, pixels: Pixels, settings: dict[str, Any] | None = None) -> VAE:
    """With untrained weights. `settings` are the network's, where they don't follow from `model`."""
    chosen = model_components(model, pixels != "levels")
    own = [one.name for one in chosen.values() if ":" in one.name]
    likelihood = chosen["likelihood"].build(image_shape=shape)
    if "pixelcnn" in chosen:
        likelihood = chosen["pixelcnn"].build(image_shape=shape, within=likelihood)
    posterior = chosen["posterior"].build()
    posterior.latent_size = model.latent_size
    latents, values = math.prod(posterior.position_shape), likelihood.parameters_per_value
    sizes = {
        "image_shape": shape,
        "encoder_outputs": posterior.encoder_outputs,
        "decoder_inputs": latents,
        "output_shape": (shape[0] * values, *shape[1:]),
        "settings": settings,
    }
    wide = max(chosen["network"].values.get("model.width", 0), latents) > SMALL_WIDTH or values > 2
    if wide and model.network not in own:  # the user's own might not run on the meta device
        with torch.device("meta"):
            count = sum(weight.numel() for weight in chosen["network"].build(**sizes).parameters())
        if count > MAX_PARAMETERS:
            raise UserError(f"This model has {count:,} parameters, over {MAX_PARAMETERS:,}. Lower model.width.")
    network = chosen["network"].build(**sizes)
    if slices := [slice(None)] if model.skip else posterior.skip_slices():
        network.add_skips(latents, slices)
    with reported(chosen["network"].label):
        latent_shape = posterior.position_shape + network.positions_for(shape)
    prior = chosen["prior"].build(latent_shape=latent_shape, image_shape=shape)
    vae = VAE(network, posterior, prior, likelihood, shape, pixels).to(memory_format=torch.channels_last)
    if own:
        check_contracts(vae, chosen)
    vae.code = code_of(own)
    options = {name.removeprefix("model."): value for name, value in option_values(list(chosen.values())).items()}
    vae.about = {
        "model": model.model_dump(include=set(Model.model_fields)) | options,
        "network_settings": network.settings,
        "requirements": sorted(
            {*requirements_of(own, vae.code), *(n for c in chosen.values() for n in c.cls.requirements)}
        ),
    }
    return vae


def initial_vae(model: Model, shape: Shape, pixels: Pixels, seed: int) -> VAE:
    """The model that training starts from: seeded weights, or those of `model.pretrained`."""
    with seeded(seed):
        if not model.pretrained:
            return build_vae(model, shape, pixels)
        found = model_components(model, pixels != "levels")["network"].cls.read_pretrained(model.pretrained)
        folder = Path(model.pretrained).expanduser()
        name = folder.resolve().name if folder.exists() else model.pretrained  # a saved model holds no path
        model = model.model_copy(update={"pretrained": name, "latent_size": found.latent_size})
        vae = build_vae(model, shape, pixels, found.settings)
        vae.network.load_state_dict(found.weights)
        return vae
