"""Fit a sampler to a trained model's latents."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from latentry.components.distributions import seeded
from latentry.config.components import sampler_of
from latentry.config.imports import reported
from latentry.config.schema import Model
from latentry.data.split import Split, labels_of, subset
from latentry.metrics.sampling import posteriors
from latentry.models.build import add_sampler
from latentry.models.classes import NO_CLASSES, Classes
from latentry.models.vae import VAE

MOST_IMAGES, QUICK_IMAGES = 50_000, 1000
LATENTS, MOST_PER_IMAGE, MOST_VALUES = 50_000, 32, 1 << 26
IMAGES_PER_CLASS = 10  # on average. With fewer, a class's samples would be near copies of its images


@torch.no_grad()
def fit_sampler(vae: VAE, model: Model, train: Split, class_names: Sequence[str], seed: int) -> None:
    """Give `vae` the sampler that `model` names. It learns the classes, if every training image has one."""
    if not (selected := sampler_of(model)).cls.fitted:
        return
    units = math.prod(vae.latent_shape)
    train = subset(train, min(MOST_IMAGES, MOST_VALUES // units))
    labels = labels_of(train)
    labelled = (labels >= 0).all() and 0 < len(class_names) <= len(labels) / IMAGES_PER_CLASS
    classes = vae.known_classes or (Classes.counted(class_names, labels) if labelled else NO_CLASSES)
    samples = max(1, min(MOST_PER_IMAGE, min(LATENTS, MOST_VALUES // units) // len(labels)))
    with seeded(seed, vae.device):
        latents = torch.cat([q.sample((samples,)) for _, q in posteriors(vae, train)], 1)
        sampler = add_sampler(vae, selected, classes)
        numbers = torch.tensor(labels if classes else np.zeros_like(labels), dtype=torch.long, device=vae.device)
        with reported(selected.label):
            sampler.train().fit(latents, numbers)
    sampler.eval()


@contextmanager
def quick_sampler(vae: VAE, model: Model, train: Split) -> Iterator[None]:
    """Within the block, a model in training samples from a mixture, in place of the sampler that it will get."""
    about = vae.about
    if sampler_of(model).cls.fitted and vae.network.has("vector"):
        fit_sampler(vae, Model(sampler="mixture"), subset(train, QUICK_IMAGES), (), 0)
    try:
        yield
    finally:
        vae.sampler, vae.sampler_classes, vae.about = None, NO_CLASSES, about
