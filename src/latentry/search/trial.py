"""Run one trial on a Ray worker. This trains and reports, and imports no more than that needs."""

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
from latentry.models.saving import save_vae
from latentry.models.schedules import warmup_end


def run_trial(config: dict[str, Any], inputs: Inputs, folder: Path) -> None:
    torch.set_num_threads(inputs.params.cluster.cpus_per_trial)
    try:
        with importable(inputs.code):
            params, share = inputs.params.replace(config["changes"]), config["share"]
            run = inputs.run(params, share, folder / f"{config['key']}.safetensors")
            per_epoch, phases = run.loops[0].per_epoch, len(run.loops)
            warmup = max([warmup_end(params.objective), *run.loops[0].plan.starts.values()])
            warm = (phases - 1 + (warmup if phases == 1 else 0)) / phases
            for epoch in run.epochs():
                steps = round(epoch["progress"] * run.steps)
                results = {"steps_trained": steps, "epochs_trained": steps / per_epoch, "seconds_training": run.seconds}
                results["cost"] = share * epoch["progress"]
                report = {"progress": epoch["progress"], "warm": warm, "score": (run.best or epoch)["score"]}
                tune.report(report | {"curve": epoch, "results": results})
            if params.objective.beta in params.tune.show_betas:
                save_vae(run.vae, folder / f"model-{config['key']}")
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        tune.report({"failure": cause, "score": math.inf})  # Tune insists on a score in every report
