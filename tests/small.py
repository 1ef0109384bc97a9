"""Small models that train in a second."""

from latentry.params.schema import Params
from latentry.training.loop import Loop
from latentry.training.vae_task import VaeTask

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
    return Loop(VaeTask(params, train, validation), params.train, params.seed, **options)


def fit(params, train, validation):
    loop = loop_for(params, train, validation)
    list(loop.epochs())
    return loop.task.vae
