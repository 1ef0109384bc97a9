"""The `train-2d` stage trains a small model with a 2-D latent, whose whole latent space can be plotted."""

import shutil

import torch

from latentry import fileio
from latentry.config.schema import Params
from latentry.console import say
from latentry.models.folder import CONFIG, WEIGHTS
from latentry.models.saving import save_vae
from latentry.project import paths
from latentry.project.inputs import config_for, read_inputs
from latentry.record import logged_params, run_name
from latentry.tracking.ownership import check_name
from latentry.tracking.training import tracked_training
from latentry.training.vae_run import VaeRun

LARGEST_FOR_MLP, VALUES_PER_BATCH = 32 * 32, 200_000
FIXED = {"model.latent_size": 2, "train.epochs": 100, "train.optimiser": "adam", "train.learning_rate": 4e-3}
SMALL = {"model.network": "residual-mlp", "model.width": 128, "model.blocks": 2, "train.batch_size": 128}
LARGE = {"model.network": "conv", "model.width": 16, "model.blocks": 1}
FOLLOWED = ("seed", "data.source", "data.pixels", "train.device")


def run() -> None:
    torch.set_flush_denormal(True)  # before torch starts its threads: they inherit it, and cannot be told later
    given, data = read_inputs()
    if not given.train_2d.steps:  # DVC wants its outputs all the same, and warns of an empty folder
        shutil.rmtree(paths.MODEL_2D, ignore_errors=True)
        for output in (paths.MODEL_2D / CONFIG, paths.TRAINING_2D):
            fileio.write_json(output, None)
        say("No 2-D model: train_2d.steps is 0.")
        return
    if not (paths.MODEL_2D / WEIGHTS).exists():
        (paths.MODEL_2D / CONFIG).unlink(missing_ok=True)
    check_name(given.model_name)
    size = data.split("train")["images"][0].size
    sized = (
        SMALL if size <= LARGEST_FOR_MLP else LARGE | {"train.batch_size": max(4, min(32, VALUES_PER_BATCH // size))}
    )
    followed = {name: given.flat()[name] for name in FOLLOWED} | {"train.max_steps": given.train_2d.steps}
    values = logged_params(params := config_for(Params().replace(FIXED | sized | followed), data))
    del values["train.epochs"]  # its length is train.max_steps
    name = f"2-D model: {run_name(values)}"
    with tracked_training("train_2d", name, values, params.experiment, data, paths.TRAINING_2D) as tracked:
        training = VaeRun.on(params, data, tracked.checkpoint)
        training.loops[0].plan.counts_epochs = False
        tracked.train(training)
        save_vae(training.finished_model(data), paths.MODEL_2D)
