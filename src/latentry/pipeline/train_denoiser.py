"""Fit the denoiser to the autoencoder's latents."""

import torch

from latentry.diffusion.denoiser import save_denoiser
from latentry.diffusion.plan import DenoiserPlan
from latentry.export.latents import read_latents
from latentry.models.classes import NO_CLASSES, Classes
from latentry.models.folder import read_config
from latentry.project import paths
from latentry.project.inputs import read_inputs
from latentry.tracking.training import tracked_training
from latentry.training.run import TrainingRun


def run() -> None:
    (params, data), config = read_inputs(), read_config(paths.AUTOENCODER)
    conditional = params.model.conditional
    classes = Classes.counted(data.classes, data.split("train")["labels"]) if conditional else NO_CLASSES
    train, validation = (
        {"posteriors": torch.from_numpy(read_latents(paths.LATENTS / f"{split}.npy", config))}
        | ({"labels": torch.tensor(data.split(split)["labels"], dtype=torch.long)} if conditional else {})
        for split in ("train", "validation")
    )
    plan = DenoiserPlan(params, train, validation, config["latents"]["mean"], config["latents"]["std"], classes)
    values = params.flat("seed", "data", "denoiser") | {"autoencoder_sha256": config["weights_sha256"]}
    values |= {"train.device": params.train.device, "train.precision": params.train.precision}
    values |= {"model.conditional": True} if conditional else {}
    name = f"denoiser: width={params.denoiser.width} steps={params.denoiser.steps} seed={params.seed}"
    with tracked_training("denoiser", name, values, params.experiment, data, paths.TRAINING_DENOISER) as tracked:
        tracked.train(TrainingRun([plan], params.seed, checkpoint=tracked.checkpoint))
        save_denoiser(plan.denoiser, paths.AUTOENCODER, paths.DENOISER)
