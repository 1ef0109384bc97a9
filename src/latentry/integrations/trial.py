"""What a Ray worker runs for one trial. It trains and reports, and imports no more than that needs."""

import math
from pathlib import Path
from typing import Any

from latentry.integrations import ray_environment  # noqa: F401

# isort: split
import torch
from ray import tune

from latentry.errors import UserError
from latentry.integrations.cluster import Splits
from latentry.models.saved import save_vae
from latentry.params.schema import Params
from latentry.training.course import Course
from latentry.training.vae_task import VaeTask


def run_trial(config: dict[str, Any], params: Params, splits: Splits, folder: Path) -> None:
    torch.set_num_threads(params.cluster.cpus_per_trial)
    try:
        params = params.replace(config["changes"])
        task = VaeTask(params, *splits.get())
        checkpoint = folder / f"{config['number']}.safetensors"
        course = Course(task.stages(), params.train, params.seed, params.tune.share, checkpoint)
        for epoch in course.epochs():
            judged = epoch["settled"] and epoch["progress"] < 1
            score = (course.best or epoch)["score"]
            report = {"percent": 100 * epoch["progress"], "judged": judged, "score": score}
            tune.report(report | {"curve": epoch, "seconds": course.seconds})
        if params.objective.beta in params.tune.show_betas:
            save_vae(task.vae, folder / f"model-{config['number']}")
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        tune.report({"failure": cause, "score": math.inf})  # Tune insists on a score in every report
