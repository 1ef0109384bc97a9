"""Runs from the store, as plain rows."""

from typing import Any

from mlflow import MlflowClient

from latentry.errors import UserError


def list_runs(client: MlflowClient, experiment: str, trials: bool) -> list[dict[str, Any]]:
    """The newest first: trainings of the main model, and with `trials` those of searches."""
    found = client.get_experiment_by_name(experiment)
    if found is None or found.lifecycle_stage == "deleted":
        known = ", ".join(e.name for e in client.search_experiments() if e.name != "Default")
        raise UserError(f"There are no runs in {experiment}. The store has: {known or 'none yet'}.")
    labels: dict[str, list[str]] = {}
    for model in client.search_registered_models():
        for version in client.search_model_versions(f"name = '{model.name}'"):
            aliases = [f"@{alias}" for alias, number in model.aliases.items() if str(number) == str(version.version)]
            labels.setdefault(str(version.run_id), []).append(" ".join([f"v{version.version}", *aliases]))
    return [
        {
            "name": run.info.run_name,
            "status": run.info.status,
            "data": run.data.tags.get("data_fingerprint", ""),
            "measure": "density" if run.data.params.get("model.likelihood") == "gaussian" else "mass",
            "version": ", ".join(labels.get(run.info.run_id, [])),
            **{
                key.removeprefix("validation_"): v
                for key, v in run.data.metrics.items()
                if key.startswith("validation_")
            },
        }
        for stage in ("train", "trial")[: 1 + trials]
        for run in client.search_runs([found.experiment_id], f"tags.stage = '{stage}'")
    ]
