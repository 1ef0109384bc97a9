"""Compose a VAE from params."""

import dataclasses
import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch

from latentry.core import factorised
from latentry.core.categorical import CategoriesPart
from latentry.core.codebook import Codebook, CodePrior
from latentry.core.factorised import FactorisedPart
from latentry.core.flows import FlowPart, Iaf
from latentry.core.hierarchy import Hierarchy, level_sizes
from latentry.core.latent import PosteriorPart, PriorPart
from latentry.core.levels import Logistic, LogisticMixture, Softmax
from latentry.core.likelihoods import Bernoulli, Gaussian, Likelihood
from latentry.core.pixelcnn import PixelCNN
from latentry.core.priors import FullGaussianPart, Vamp
from latentry.errors import UserError
from latentry.models.vae import VAE
from latentry.nets.autoencoder_kl import Autoencoder, new_settings, read_pretrained
from latentry.nets.base import Network, Shape, Sizes, VectorNetwork
from latentry.nets.conv import Conv, ConvGrid
from latentry.nets.mlp import Mlp, ResidualMlp
from latentry.params.combinations import require_few
from latentry.params.schema import Model, Pixels

MAX_PARAMETERS = 1_000_000_000
MAX_PSEUDO_VALUES = 1 << 23

LIKELIHOODS: dict[str, Callable[[Model], Likelihood]] = {
    "bernoulli": lambda m: Bernoulli(),
    "logistic": lambda m: Logistic(),
    "logistic-mixture": lambda m: LogisticMixture(),
    "categorical": lambda m: Softmax(),
    "gaussian": lambda m: Gaussian(m.pixel_scale),
}
POSTERIORS: dict[str, Callable[[Model], PosteriorPart]] = {
    "gaussian": lambda m: FactorisedPart(factorised.DiagonalGaussian, m.latent_size),
    "uniform": lambda m: FactorisedPart(factorised.Uniform, m.latent_size),
    "exponential": lambda m: FactorisedPart(factorised.Exponential, m.latent_size),
    "iaf": lambda m: Iaf(m.latent_size, m.flow_steps, m.latent_width),
    "categorical": lambda m: CategoriesPart(m.latent_size, m.classes),
    "codebook": lambda m: Codebook(m.latent_size, m.classes),
}
PRIORS: dict[str, Callable[[Model, Shape, Network], PriorPart]] = {
    "standard": lambda m, image, network: PriorPart(),
    "full-gaussian": lambda m, image, network: FullGaussianPart(m.latent_size),
    "vamp": lambda m, image, network: Vamp(image, m.pseudo_inputs),
    "flow": lambda m, image, network: FlowPart(m.latent_size, m.flow_steps, m.latent_width),
    "autoregressive": lambda m, image, network: CodePrior(m.classes, network.places, m.latent_width),
}
NETWORKS: dict[str, Callable[[Model, Sizes], Network]] = {
    "mlp": lambda m, sizes: Mlp(sizes, m.width),
    "residual-mlp": lambda m, sizes: ResidualMlp(sizes, m.width, m.blocks),
    "conv": lambda m, sizes: Conv(sizes, m.width, m.blocks),
    "conv-grid": lambda m, sizes: ConvGrid(sizes, m.width, m.blocks, m.downsample),
}


def build_vae(model: Model, shape: Shape, pixels: Pixels, autoencoder: dict[str, Any] | None = None) -> VAE:
    """With untrained weights. `autoencoder` gives diffusers' settings where they don't follow from `model`."""
    likelihood = LIKELIHOODS[model.likelihood_for(pixels)](model)
    if model.pixelcnn:
        require_few("model.pixelcnn draws pixels", shape[1:])
        likelihood = PixelCNN(likelihood, shape[0], model.pixelcnn_width, model.pixelcnn, model.skip)
    if model.prior == "vamp" and model.pseudo_inputs > (most := MAX_PSEUDO_VALUES // math.prod(shape)):
        raise UserError(f"Every step encodes all the VampPrior's images. Lower model.pseudo_inputs to {most}.")
    if model.hierarchy > 1:
        posterior: PosteriorPart = Hierarchy(model.latent_size, model.hierarchy, model.latent_width)
    else:
        size = autoencoder["latent_channels"] if autoencoder else model.latent_size
        posterior = POSTERIORS[model.posterior](dataclasses.replace(model, latent_size=size))
    sizes = Sizes(shape, posterior.encoded, math.prod(posterior.shape), (shape[0] * likelihood.values, *shape[1:]))
    if max(model.width, sizes.latents) > 256 or likelihood.values > 2:
        with torch.device("meta"):
            count = sum(p.numel() for p in _network(model, sizes, autoencoder).parameters())
        if count > MAX_PARAMETERS:
            raise UserError(f"This model has {count:,} parameters, over {MAX_PARAMETERS:,}. Lower model.width.")
    network = _network(model, sizes, autoencoder)
    if model.prior == "autoregressive":
        require_few("model.prior autoregressive draws codes", network.places)
    vae = VAE(network, posterior, PRIORS[model.prior](model, shape, network), likelihood, shape, pixels)
    vae.about = {"model": dataclasses.asdict(model)}
    if isinstance(network, Autoencoder):
        vae.about["autoencoder"] = network.settings
    return vae.to(memory_format=torch.channels_last)


def _network(model: Model, sizes: Sizes, autoencoder: dict[str, Any] | None) -> Network:
    if autoencoder:
        return Autoencoder(sizes.image, autoencoder)
    if model.network == "autoencoder-kl":
        own = (sizes.output[0], model.latent_size, model.width, model.blocks, model.downsample)
        fresh = Autoencoder(sizes.image, new_settings(sizes.image, *own))
        fresh.start_near_linear()
        return fresh
    network = NETWORKS[model.network](model, sizes)
    if isinstance(network, VectorNetwork) and (model.skip or model.hierarchy > 1):
        ends = accumulate(level_sizes(model.latent_size, model.hierarchy))
        network.add_skips(sizes.latents, [slice(None)] if model.skip else [slice(*pair) for pair in pairwise(ends)])
    return network


def initial_vae(model: Model, shape: Shape, pixels: Pixels, seed: int) -> VAE:
    """The model that training starts from: seeded weights, or those of `model.pretrained`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return _pretrained(model, shape, pixels) if model.pretrained else build_vae(model, shape, pixels)


def _pretrained(model: Model, shape: Shape, pixels: Pixels) -> VAE:
    name = str(model.pretrained)
    settings, weights = read_pretrained(name)
    folder = Path(name).expanduser()
    model = dataclasses.replace(model, pretrained=folder.resolve().name if folder.exists() else name)
    vae = build_vae(model, shape, pixels, settings)
    vae.network.get_submodule("autoencoder").load_state_dict(weights)
    return vae
