"""The model registry: versions known by their weights' hash, their scores under each protocol, and aliases."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow.artifacts
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from latentry import project
from latentry.errors import UserError
from latentry.integrations.packaging import DATA, packaged
from latentry.models.folder import WEIGHTS, read_config

CHAMPION, WEIGHTS_TAG = "champion", "weights_sha256"
Scores = dict[str, float]


def parse_name(text: str) -> tuple[str, str]:
    """`NAME@ALIAS`, `NAME/VERSION` or `NAME`, with or without `models:/`, as the name and the alias or version."""
    if not (match := re.fullmatch(r"(?:models:/)?(\w[\w.-]*)(?:[@/]([\w-]+))?", text)):
        raise UserError(f"{text!r} is neither a model's folder nor a registry name such as NAME@champion or NAME/3.")
    return match[1], match[2] or CHAMPION


def protocol_key(protocol: dict[str, Any]) -> str:
    """Validation scores compare when this is equal."""
    return project.digest({key: value for key, value in protocol.items() if key != "test_images"})


class Registry:
    """One registered model."""

    def __init__(self, client: MlflowClient, name: str, create: bool = False) -> None:
        self.client, self.name = client, name
        if not client.search_registered_models(f"name = '{name}'"):
            if not create:
                known = ", ".join(model.name for model in client.search_registered_models(max_results=20))
                raise UserError(f"No model is registered as {name}. The registry has: {known or 'nothing yet'}.")
            try:
                client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another machine got there first
                    raise

    def resolve(self, which: str) -> ModelVersion:
        """By alias or by number."""
        found = self.holder(which) or next((v for v in self.versions() if str(v.version) == which), None)
        if found is None:
            aliases = self.client.get_registered_model(self.name).aliases
            known = [*(f"@{alias}" for alias in aliases), *(f"/{v.version}" for v in self.versions()[:10])]
            raise UserError(f"{self.name} has no alias or version {which}. It has: {', '.join(known) or 'none'}.")
        return found

    def holder(self, alias: str) -> ModelVersion | None:
        number = self.client.get_registered_model(self.name).aliases.get(alias)
        return self.client.get_model_version(self.name, str(number)) if number else None

    def versions(self, condition: str = "") -> list[ModelVersion]:
        """The newest first."""
        return list(
            self.client.search_model_versions(f"name = '{self.name}'{condition}", order_by=["version_number DESC"])
        )

    def add(self, folder: Path, run_id: str, trained_on: np.ndarray, tags: dict[str, str]) -> tuple[ModelVersion, bool]:
        """The version that has the folder's weights, and whether it had to be made."""
        config = read_config(folder)
        same = self.versions(f" AND tags.{WEIGHTS_TAG} = '{config[WEIGHTS_TAG]}'")
        if whole := [version for version in same if self.has_files(version)]:
            return whole[0], False
        experiment = self.client.get_run(run_id).info.experiment_id
        logged = self.client.create_logged_model(experiment, config["kind"], run_id)
        with packaged(folder, config, trained_on, Model(run_id=run_id, model_id=logged.model_id)) as files:
            self.client.log_model_artifacts(logged.model_id, str(files))
        self.client.finalize_logged_model(logged.model_id, "READY")
        self.client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
        tags = tags | {WEIGHTS_TAG: config[WEIGHTS_TAG]}
        source = logged.artifact_location  # MLflow would look a models:/ source up in the working directory's store
        return self.client.create_model_version(self.name, source, run_id, tags, model_id=logged.model_id), True

    def has_files(self, version: ModelVersion) -> bool:
        listed = mlflow.artifacts.list_artifacts(self._uri(version, DATA), tracking_uri=self.client.tracking_uri)
        return any(entry.path.endswith(WEIGHTS) for entry in listed)

    @contextmanager
    def fetched(self, version: ModelVersion) -> Iterator[Path]:
        """A temporary copy of the saved folder, checked against the registry's hash. None of its code is run."""
        with self._download(version, DATA) as folder:
            if read_config(folder)[WEIGHTS_TAG] != version.tags.get(WEIGHTS_TAG):
                raise UserError(f"The files of {self.name} version {version.version} are not those it was given.")
            yield folder

    def trained_on(self, version: ModelVersion) -> np.ndarray:
        with self._download(version, "trained_on.npy") as path:
            return np.load(path)

    def scores(self, version: ModelVersion, protocol: str) -> Scores | None:
        text = version.tags.get(f"scores.{protocol}")
        return json.loads(text) if text else None

    def set_scores(self, version: ModelVersion, protocol: str, scores: Scores) -> None:
        if self.scores(version, protocol) != scores:
            version.tags[f"scores.{protocol}"] = text = json.dumps(scores)
            self.client.set_model_version_tag(self.name, version.version, f"scores.{protocol}", text)

    def note(self, key: str, default: Any = None) -> Any:
        """A value kept on the registered model."""
        text = self.client.get_registered_model(self.name).tags.get(f"latentry.{key}")
        return json.loads(text) if text else default

    def set_note(self, key: str, value: Any) -> None:
        if self.note(key) != value:
            self.client.set_registered_model_tag(self.name, f"latentry.{key}", json.dumps(value))

    def move(self, alias: str, version: ModelVersion, remember: bool = True) -> None:
        """With `remember`, a rollback can return to the version that had the alias."""
        before = self.holder(alias)
        self.client.set_registered_model_alias(self.name, alias, version.version)
        if remember and before and str(before.version) != str(version.version):
            self.set_note(f"before.{alias}", [*self.note(f"before.{alias}", []), int(before.version)][-100:])

    def _uri(self, version: ModelVersion, path: str) -> str:
        return f"{self.client.get_model_version_download_uri(self.name, version.version)}/{path}"

    @contextmanager
    def _download(self, version: ModelVersion, path: str) -> Iterator[Path]:
        uri = self._uri(version, path)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                local = mlflow.artifacts.download_artifacts(
                    uri, dst_path=scratch, tracking_uri=self.client.tracking_uri
                )
            except (MlflowException, FileNotFoundError):
                if self.has_files(version) and path == DATA:
                    raise
                raise UserError(f"The store has lost the files of {self.name} version {version.version}.") from None
            yield Path(local)
