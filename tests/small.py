"""Small models that train in a second."""

import contextlib

import torch

from latentry.config.resolve import resolve
from latentry.config.schema import Params
from latentry.data.prepared import resolve_pixels
from latentry.training import checkpoint, loop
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
    changes = {name.replace("__", "."): value for name, value in changes.items()}
    return resolve_pixels(Params().replace(SMALL | changes), None)


def split_of(images, labels=None):
    return {"images": images} if labels is None else {"images": images, "labels": labels}


def vae_run(params, train, validation, labels=None, validation_labels=None, **options):
    """A run on arrays of images."""
    config = resolve(resolve_pixels(params, None), train.shape, len(validation))
    return VaeRun(config, split_of(train, labels), split_of(validation, validation_labels), **options)


def loop_for(params, train, validation, **options):
    return vae_run(params, train, validation, **options).loops[0]


def whole_and_resumed(params, data, stop, path, monkeypatch):
    """An unbroken loop with its curves, and one that opens the checkpoint of a run interrupted after `stop` steps."""
    monkeypatch.setattr(loop, "BLOCK_STEPS", 1)
    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    whole = loop_for(params, *data)
    curves = list(whole.epochs())

    def interrupt(done):
        if done == stop:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        list(loop_for(params, *data, checkpoint=path).epochs(interrupt))
    return whole, curves, loop_for(params, *data, checkpoint=path)


def fit(params, train, validation):
    run = vae_run(params, train, validation)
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
