"""Keep a registered model's versions, which are known by their weights' hash, with their scores and aliases."""

import difflib
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.errors import UserError
from latentry.models.folder import CONFIG, TRAINED_ON, WEIGHTS, read_config
from latentry.models.migrations import current_config
from latentry.tracking.logged_models import log_model
from latentry.tracking.mlflow_environment import MlflowClient, MlflowException, ModelVersion, artifacts
from latentry.tracking.packaging import DATA
from latentry.tracking.store import every

CHAMPION, WEIGHTS_TAG, BUDGETS_TAG = "champion", "weights_sha256", "kl_budgets"
WITHHELD_TAG = "withheld"  # "true" on a version that only a user, or a run that may promote, can make the champion
HIDDEN = "mlflow.latentry."  # the UI leaves out tags that start so. Release 0.2.0 wrote its own without it
Scores = dict[str, float]


def parse_name(text: str) -> tuple[str, str]:
    """Split `NAME@ALIAS`, `NAME/VERSION` or `NAME`, with or without `models:/`, into a name and an alias or version."""
    if not (match := re.fullmatch(r"(?:models:/)?(\w[\w.-]*)(?:[@/]([\w-]+))?", text)):
        raise UserError(f"{text!r} is neither a model's folder nor a registry name such as NAME@champion or NAME/3.")
    return match[1], match[2] or CHAMPION


def protocol_key(protocol: dict[str, Any], **others: str) -> str:
    """Return the key under which validation scores are stored. `others` are fingerprints of what else made them."""
    return fileio.digest({key: value for key, value in protocol.items() if key != "test_images"} | others)


def protocols(version: ModelVersion) -> list[str]:
    """List the keys under which a version has scores."""
    return [tag.removeprefix("scores.") for tag in version.tags if tag.startswith("scores.")]


def is_collapsed(version: ModelVersion) -> bool:
    return version.tags.get("verdict") == "collapsed"


def is_registered(client: MlflowClient, name: str) -> bool:
    return bool(every(client.search_registered_models, f"name = '{name}'"))


class Registry:
    """Read and change one registered model."""

    def __init__(self, client: MlflowClient, name: str) -> None:
        self.client, self.name = client, name
        if not is_registered(client, name):
            names = [model.name for model in every(client.search_registered_models)]
            known = ", ".join(difflib.get_close_matches(name, names, 20, 0)) + (", ..." if len(names) > 20 else "")
            raise UserError(f"No model is registered as {name}. The registry has: {known or 'nothing yet'}.")

    @classmethod
    def create(cls, client: MlflowClient, name: str, notes: dict[str, Any]) -> "Registry":
        """Open the registered model `name`, making it with these notes if it does not exist."""
        if not is_registered(client, name):
            try:
                client.create_registered_model(name, {HIDDEN + key: json.dumps(v) for key, v in notes.items()})
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another machine got there first
                    raise
        return cls(client, name)

    def resolve(self, which: str) -> ModelVersion:
        """Find a version by its alias or its number."""
        found = self.holder(which) or next((v for v in self.versions() if str(v.version) == which), None)
        if found is None:
            aliases = self.client.get_registered_model(self.name).aliases
            known = [*(f"@{alias}" for alias in aliases), *(f"/{v.version}" for v in self.versions()[:10])]
            raise UserError(f"{self.name} has no alias or version {which}. It has: {', '.join(known) or 'none'}.")
        return found

    def holder(self, alias: str) -> ModelVersion | None:
        number = self.client.get_registered_model(self.name).aliases.get(alias)
        return self._completed(self.client.get_model_version(self.name, str(number))) if number else None

    def earlier_holders(self, alias: str) -> list[ModelVersion]:
        """List the versions that have had `alias` and still have their files, the latest last."""
        existing = {int(version.version): version for version in self.versions()}
        held = [existing[number] for number in self.note(f"before.{alias}", []) if number in existing]
        return [version for version in held if self.has_files(version)]

    def versions(self, condition: str = "") -> list[ModelVersion]:
        """List the versions, the newest first."""
        query = f"name = '{self.name}'{condition}"
        found = every(self.client.search_model_versions, query, order_by=["version_number DESC"])
        return [self._completed(version) for version in found]

    def add(self, folder: Path, run_id: str, trained_on: np.ndarray, tags: dict[str, str]) -> tuple[ModelVersion, bool]:
        """Return the version that has the folder's weights, and whether it had to be made."""
        config = read_config(folder)
        same = self.versions(f" AND tags.{WEIGHTS_TAG} = '{config[WEIGHTS_TAG]}'")
        if whole := [version for version in same if self.has_files(version)]:
            for key, value in tags.items():
                self.tag(whole[0], key, value)
            return whole[0], False
        logged = log_model(self.client, self.name, folder, run_id, trained_on)
        tags = tags | {WEIGHTS_TAG: config[WEIGHTS_TAG], HIDDEN + BUDGETS_TAG: "[]"}
        source = logged.artifact_location  # MLflow would look a models:/ source up in the working directory's store
        version = self.client.create_model_version(self.name, source, run_id, tags, model_id=logged.model_id)
        return self._completed(version), True

    def has_files(self, version: ModelVersion) -> bool:
        return {WEIGHTS, CONFIG} <= self._listed(version, DATA)

    @contextmanager
    def fetched(self, version: ModelVersion) -> Iterator[Path]:
        """Yield a temporary copy of a version's folder, checked against the registry's hash. No code in it is run."""
        with self._download(version, DATA) as folder:
            if read_config(folder)[WEIGHTS_TAG] != version.tags.get(WEIGHTS_TAG):
                raise UserError(f"The files of {self.name} version {version.version} are not those it was given.")
            yield folder

    def config(self, version: ModelVersion) -> dict[str, Any]:
        with self._download(version, f"{DATA}/{CONFIG}") as path:
            return current_config(fileio.read_json(path))

    def trained_on(self, version: ModelVersion) -> np.ndarray:
        with self._download(version, TRAINED_ON) as path:
            return np.load(path)

    def scores(self, version: ModelVersion, protocol: str) -> Scores | None:
        text = version.tags.get(f"scores.{protocol}")
        return json.loads(text) if text else None

    def set_scores(self, version: ModelVersion, protocol: str, scores: Scores) -> None:
        self.tag(version, f"scores.{protocol}", json.dumps((self.scores(version, protocol) or {}) | scores))

    def rules(self, version: ModelVersion) -> list[Any]:
        """List the selection rules that have chosen these weights, each as its `tag`, the latest last."""
        text = version.tags.get(BUDGETS_TAG)
        return json.loads(text) if text else [self.note("kl_budget")]  # release 0.2.0 kept one for all versions

    def add_rule(self, version: ModelVersion, rule: Any) -> None:
        self.tag(version, BUDGETS_TAG, json.dumps([*(r for r in self.rules(version) if r != rule), rule][-100:]))

    def note(self, key: str, default: Any = None) -> Any:
        """Read a value that is kept on the registered model."""
        tags = self.client.get_registered_model(self.name).tags
        text = tags.get(HIDDEN + key) or tags.get(f"latentry.{key}")
        return json.loads(text) if text else default

    def set_note(self, key: str, value: Any) -> None:
        if self.note(key) != value:
            self.client.set_registered_model_tag(self.name, HIDDEN + key, json.dumps(value))
            if f"latentry.{key}" in self.client.get_registered_model(self.name).tags:
                self.client.delete_registered_model_tag(self.name, f"latentry.{key}")

    def move(self, alias: str, version: ModelVersion, remember: bool = True) -> None:
        """Give `alias` to `version`. With `remember`, a rollback can return to the version that had it."""
        before = self.holder(alias)
        self.client.set_registered_model_alias(self.name, alias, version.version)
        if remember and before and before.version != version.version:
            self.set_note(f"before.{alias}", [*self.note(f"before.{alias}", []), int(before.version)][-100:])

    def _completed(self, version: ModelVersion) -> ModelVersion:
        """Give a version its hidden tags under their plain names.

        One that the UI registered has none, so it gets those of latentry's version of the same files, or at least its
        weights' hash.
        """
        if WEIGHTS_TAG not in version.tags and version.run_id:
            others = every(self.client.search_model_versions, f"run_id = '{version.run_id}'")
            files = self._uri(version, "")
            twin = next((one.tags for one in others if WEIGHTS_TAG in one.tags and self._uri(one, "") == files), {})
            version.tags.update(twin | version.tags)
        if WEIGHTS_TAG not in version.tags and self.has_files(version):
            version.tags[WEIGHTS_TAG] = self.config(version)[WEIGHTS_TAG]
        version.tags.update({key.removeprefix(HIDDEN): v for key, v in version.tags.items() if key.startswith(HIDDEN)})
        return version

    def tag(self, version: ModelVersion, key: str, value: str) -> None:
        """Tag a version, hiding from the UI the tags that only latentry reads."""
        if version.tags.get(key) != value:
            stored = HIDDEN + key if key.startswith(("scores.", BUDGETS_TAG, WITHHELD_TAG, "seed_noise")) else key
            version.tags.update({key: value, stored: value})
            self.client.set_model_version_tag(self.name, version.version, stored, value)

    def _listed(self, version: ModelVersion, folder: str) -> set[str]:
        uri = self._uri(version, folder).rstrip("/")
        entries = artifacts.list_artifacts(uri, tracking_uri=self.client.tracking_uri)
        return {entry.path.rpartition("/")[2] for entry in entries}

    def _uri(self, version: ModelVersion, path: str) -> str:
        return f"{self.client.get_model_version_download_uri(version.name, version.version)}/{path}"

    @contextmanager
    def _download(self, version: ModelVersion, path: str) -> Iterator[Path]:
        uri = self._uri(version, path)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                local = artifacts.download_artifacts(uri, dst_path=scratch, tracking_uri=self.client.tracking_uri)
            except (MlflowException, FileNotFoundError):
                if self.has_files(version) if path.startswith(DATA) else path in self._listed(version, ""):
                    raise
                raise UserError(f"The store has lost the files of {self.name} version {version.version}.") from None
            yield Path(local)
