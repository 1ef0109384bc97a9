"""Small models that train in a second."""

import torch

from latentry.config.schema import Params
from latentry.training.vae_run import VaeRun

SMALL = {
    "model.network": "residual-mlp",
    "model.width": 48,
    "model.blocks": 1,
    "model.latent_size": 8,
    "train.epochs": 3,
    "train.batch_size": 64,
    "train.device": "cpu",
    "train.precision": "float32",
}


def small(**changes):
    """Params, with `train__epochs=2` for train.epochs."""
    return Params().replace(SMALL | {name.replace("__", "."): value for name, value in changes.items()})


def loop_for(params, train, validation, **options):
    return VaeRun(params, train, validation, **options).loops[0]


def fit(params, train, validation):
    run = VaeRun(params, train, validation)
    list(run.epochs())
    return run.vae


def first_batch(plan, count):
    return plan.batch({name: rows[:count] for name, rows in plan.data.items()}, torch.Generator().manual_seed(0))


def stirred(module, size=0.3):
    """With noise added to its weights, since many parts start as the identity."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight.data += size * torch.randn(weight.shape, generator=generator)
    return module
