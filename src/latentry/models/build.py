"""Compose a VAE from the components that params name."""

import math
from pathlib import Path
from typing import Any

import torch

from latentry.components.distributions import seeded
from latentry.components.networks.base import Network
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.samplers.base import Sampler
from latentry.config.components import SelectedComponent, model_components, option_values
from latentry.config.imports import code_of, reported, requirements_of
from latentry.config.schema import Model, Params, Pixels, Shape
from latentry.errors import UserError
from latentry.models.classes import NO_CLASSES, Classes
from latentry.models.conditioning import EMBEDDING_SIZE, Conditioning
from latentry.models.contracts import check_contracts
from latentry.models.vae import VAE

MAX_PARAMETERS = 1_000_000_000
SMALL_WIDTH = 256  # no built-in network up to this wide is near that limit, and counting costs a second


def build_vae(
    model: Model,
    shape: Shape,
    pixels: Pixels,
    settings: dict[str, Any] | None = None,
    training_shape: Shape | None = None,
    classes: Classes = NO_CLASSES,
) -> VAE:
    """Build a VAE with untrained weights.

    `settings` are the network's, where they don't follow from `model` and the shapes.
    """
    chosen = model_components(model, pixels != "levels")
    likelihood = chosen["likelihood"].build(image_shape=shape)
    if "pixelcnn" in chosen:
        likelihood = chosen["pixelcnn"].build(image_shape=shape, within=likelihood)
    context = {
        "image_shape": shape,
        "output_shape": (shape[0] * likelihood.parameters_per_value, *shape[1:]),
        "training_shape": training_shape or shape,
        "likelihood": likelihood,
        "settings": settings,
    }
    conditional, handed = bool(classes) and chosen["network"].cls.takes_classes, chosen["network"].cls.takes_embedding
    context["embedding_size"] = EMBEDDING_SIZE * conditional
    if chosen["network"].cls.own_posterior:
        network = chosen["network"].build(**context)
        posterior = chosen["posterior"].build(network=network, image_shape=shape)
    else:
        posterior = chosen["posterior"].build()
        posterior.latent_size = model.latent_size
        network = _network_for(posterior, chosen["network"], model.skip, context, conditional and not handed)
    with reported(chosen["network"].label):
        latent_shape = posterior.latent_shape(network.positions_for(shape))
    prior = chosen["prior"].build(latent_shape=latent_shape, image_shape=shape)
    if conditional and handed:
        network.add_embedding(EMBEDDING_SIZE)
    conditioning = Conditioning(classes, None if handed else posterior.encoder_outputs) if conditional else None
    vae = VAE(network, posterior, prior, likelihood, shape, pixels, conditioning)
    if any(":" in one.name for one in chosen.values()):
        check_contracts(vae, chosen)
    if network.patchwise:  # nats of features compare with no others, so they are a protocol of their own
        likelihood.measure = f"{likelihood.measure} of {network.observes}"
    vae.to(memory_format=torch.channels_last)
    fields = model.model_dump(include=set(Model.model_fields)) | {
        "conditional": conditional,
        "sampler": Model().sampler,
    }
    vae.about = {"model": fields, "network_settings": network.settings, "requirements": []}
    _record_components(vae, list(chosen.values()))
    vae.about |= {"patchwise": True} if network.patchwise else {}  # for readers that build no model
    return vae


def add_sampler(vae: VAE, selected: SelectedComponent, classes: Classes) -> Sampler:
    """Give the model an unfitted sampler, and note that in what the model says of itself."""
    sampler = selected.build(latent_shape=vae.latent_shape, class_count=max(1, len(classes))).to(vae.device)
    vae.sampler, vae.sampler_classes = sampler, classes
    _record_components(vae, [selected])
    vae.about["model"]["sampler"] = selected.name
    return sampler


def _record_components(vae: VAE, components: list[SelectedComponent]) -> None:
    """Add the components' code, options and requirements to a new copy of what the model says of itself."""
    own = [one.name for one in components if ":" in one.name]
    vae.code = vae.code | code_of(own)
    options = {name.removeprefix("model."): value for name, value in option_values(components).items()}
    declared = [name for one in components for name in one.cls.requirements]
    requirements = sorted({*vae.about["requirements"], *requirements_of(own, vae.code), *declared})
    vae.about = vae.about | {"model": vae.about["model"] | options, "requirements": requirements}


def latent_shape_of(params: Params, shape: Shape) -> tuple[int, ...]:
    """Return the shape of the latent that `params` give to an image of this shape."""
    return initial_vae(params.model, shape, params.pixels, params.seed).latent_shape


def _network_for(
    posterior: PosteriorModule, chosen: SelectedComponent, skip: bool, context: dict[str, Any], joined: bool
) -> Network:
    """Build the network around a posterior. With `joined`, the decoder's inputs end with a class's embedding."""
    latents = math.prod(posterior.position_shape) + EMBEDDING_SIZE * joined
    context = context | {"encoder_outputs": posterior.encoder_outputs, "decoder_inputs": latents}
    wide = max(chosen.values.get("model.width", 0), latents) > SMALL_WIDTH
    # The user's own might not run on the meta device.
    if (wide or context["likelihood"].parameters_per_value > 2) and ":" not in chosen.name:
        with torch.device("meta"):
            count = sum(weight.numel() for weight in chosen.build(**context).parameters())
        if count > MAX_PARAMETERS:
            raise UserError(f"This model has {count:,} parameters, over {MAX_PARAMETERS:,}. Lower model.width.")
    network = chosen.build(**context)
    if slices := [slice(None)] if skip else posterior.skip_slices():
        network.add_skips(latents, slices)
    return network


def initial_vae(
    model: Model,
    shape: Shape,
    pixels: Pixels,
    seed: int,
    training_shape: Shape | None = None,
    classes: Classes = NO_CLASSES,
) -> VAE:
    """Return the model that training starts from: seeded weights, or those of `model.pretrained`."""
    with seeded(seed):
        if not model.pretrained:
            return build_vae(model, shape, pixels, None, training_shape, classes)
        found = model_components(model, pixels != "levels")["network"].cls.read_pretrained(model.pretrained)
        folder = Path(model.pretrained).expanduser()
        name = folder.resolve().name if folder.exists() else model.pretrained  # a saved model holds no path
        model = model.model_copy(update={"pretrained": name, "latent_size": found.latent_size})
        vae = build_vae(model, shape, pixels, found.settings, classes=classes)
        vae.network.load_state_dict(found.weights)
        return vae
