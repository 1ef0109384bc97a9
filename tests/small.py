"""Small models that train in a second."""

import torch

from latentry.params.schema import Params
from latentry.training.course import Course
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


def course_for(params, train, validation, **options):
    return Course(VaeTask(params, train, validation).stages(), params.train, params.seed, **options)


def fit(params, train, validation):
    course = course_for(params, train, validation)
    list(course.epochs())
    return course.loops[-1].task.vae


def stirred(module, size=0.3):
    """With noise added to its weights, since many parts start as the identity."""
    generator = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        weight.data += size * torch.randn(weight.shape, generator=generator)
    return module
