"""List the store's runs as plain rows."""

import re
from typing import Any

from latentry.errors import UserError
from latentry.tracking.mlflow_environment import MlflowClient
from latentry.tracking.store import every


def list_runs(client: MlflowClient, experiment: str, trials: bool) -> list[dict[str, Any]]:
    """List the main model's trainings, the newest first, and with `trials` those of searches."""
    found = client.get_experiment_by_name(experiment)
    if found is None or found.lifecycle_stage == "deleted":
        known = ", ".join(e.name for e in every(client.search_experiments) if e.name != "Default")
        raise UserError(f"There are no runs in {experiment}. The store has: {known or 'none yet'}.")
    labels = _version_labels(client)
    return [
        {
            "name": re.sub(r"^(trial \d+):.*", r"\1", run.info.run_name),  # the params' columns say the rest
            "user": run.data.tags.get("mlflow.user", ""),
            "experiment": run.data.tags.get("dvc_experiment", ""),
            "status": run.info.status,
            "data": run.data.tags.get("data_fingerprint", ""),
            "measure": _measure(run.data.params),
            "version": ", ".join(labels.get(run.info.run_id, [])),
            "params": run.data.params,
            "epochs": run.data.metrics.get("epochs_trained"),
            "metrics": {
                key.removeprefix("validation_"): value
                for key, value in run.data.metrics.items()
                if key.startswith("validation_")
            },
        }
        for stage in ("train", "trial")[: 1 + trials]
        for run in every(client.search_runs, [found.experiment_id], f"tags.stage = '{stage}'")
    ]


def _version_labels(client: MlflowClient) -> dict[str, list[str]]:
    """Label each run's versions, as in `v3 @champion`."""
    labels: dict[str, list[str]] = {}
    aliases = {model.name: model.aliases for model in every(client.search_registered_models)}
    for version in every(client.search_model_versions):
        held = aliases.get(version.name, {}).items()
        own = [f"@{alias}" for alias, number in held if str(number) == str(version.version)]
        labels.setdefault(str(version.run_id), []).append(" ".join([f"v{version.version}", *own]))
    return labels


def _measure(params: dict[str, str]) -> str:
    """Say whether a run's nats are of a mass or a density. Release 0.2.0 did not log it, and had one density."""
    measure = params.get("likelihood.measure") or (
        "density" if params.get("model.likelihood") == "gaussian" else "mass"
    )
    return f"{measure}, given the label" if params.get("model.conditional", "").lower() == "true" else measure
