"""Log a model's files, which stand behind one or more versions, with the params of the run that trained it."""

import json
import re
from pathlib import Path

import numpy as np

from latentry.models.folder import read_config
from latentry.tracking.mlflow_environment import MlflowClient, MlflowException, Model, ModelVersion, entities
from latentry.tracking.packaging import packaged

VERSIONS = "mlflow.modelVersions"  # a server sets it by itself, and a SQLite file does not


def log_model(
    client: MlflowClient, name: str, folder: Path, run_id: str, trained_on: np.ndarray
) -> entities.LoggedModel:
    config, run = read_config(folder), client.get_run(run_id)
    tags = {key: value for key, value in run.data.tags.items() if key.startswith(("mlflow.source.", "mlflow.user"))}
    tags["mlflow.note.content"] = "Its version's page has the model card, with the lines that load it."
    logged = client.create_logged_model(run.info.experiment_id, name.replace(".", "-"), run_id, tags)
    with packaged(folder, config, trained_on, Model(run_id=run_id, model_id=logged.model_id)) as files:
        client.log_model_artifacts(logged.model_id, str(files))
    client.finalize_logged_model(logged.model_id, "READY")
    return logged


def model_id(version: ModelVersion) -> str | None:
    """Read the id of a version's logged model from its source, since the store keeps no such field."""
    found = re.findall(r"\bm-[0-9a-f]{32}\b", version.source or "")
    return found[-1] if found else None


def link(client: MlflowClient, version: ModelVersion, run_id: str) -> str | None:
    """Tie a version's logged model to it and to a run that made its weights. Return its id, unless it was deleted."""
    wanted = model_id(version)
    try:
        logged, run = client.get_logged_model(wanted or ""), client.get_run(run_id)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        return None
    if not logged.params:
        client.log_model_params(logged.model_id, run.data.params)
    listed = json.loads(logged.tags.get(VERSIONS, "[]"))
    if not any((one["name"], str(one["version"])) == (version.name, str(version.version)) for one in listed):
        listed.append({"name": version.name, "version": str(version.version)})
        client.set_logged_model_tags(logged.model_id, {VERSIONS: json.dumps(listed)})
    if not run.outputs or all(output.model_id != wanted for output in run.outputs.model_outputs):
        client.log_outputs(run_id, [entities.LoggedModelOutput(logged.model_id, 0)])
    return wanted
