"""What a Ray worker runs for one trial. It trains and reports, and imports no more than that needs."""

import math
from pathlib import Path
from typing import Any

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import torch
from ray import tune

from latentry.cluster.session import Inputs
from latentry.config.imports import importable
from latentry.errors import UserError
from latentry.models.saved import save_vae
from latentry.training.vae_run import VaeRun


def run_trial(config: dict[str, Any], inputs: Inputs, folder: Path) -> None:
    torch.set_num_threads(inputs.params.cluster.cpus_per_trial)
    try:
        with importable(inputs.code):
            params, checkpoint = inputs.params.replace(config["changes"]), folder / f"{config['number']}.safetensors"
            train, validation, labels, validation_labels = inputs.arrays()
            run = VaeRun(params, train, validation, labels, params.tune.share, checkpoint, validation_labels)
            for epoch in run.epochs():
                judged = epoch["settled"] and epoch["progress"] < 1
                report = {"percent": 100 * epoch["progress"], "judged": judged, "score": (run.best or epoch)["score"]}
                tune.report(report | {"curve": epoch, "seconds": run.seconds})
            if params.objective.beta in params.tune.show_betas:
                save_vae(run.vae, folder / f"model-{config['number']}")
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        tune.report({"failure": cause, "score": math.inf})  # Tune insists on a score in every report
