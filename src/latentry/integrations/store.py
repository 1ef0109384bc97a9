"""Open the MLflow store: the project's own SQLite file, or whatever MLFLOW_TRACKING_URI names."""

import os
import re
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from latentry import project
from latentry.errors import UserError

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"
SERVERS = ("http://", "https://", "databricks")
FAULTS = (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error)
PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def shared_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI", "")


def scrub(text: str) -> str:
    """`text` without the credentials or the query of any URI in it."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))


def store_fault(error: Exception) -> UserError:
    cause = scrub(str(error)).partition("\n")[0][:300]
    if not shared_uri():
        return UserError(f"The MLflow store {DATABASE} failed: {cause}\nIf it is damaged, move it away: it is rebuilt.")
    if re.search("Connection|timed out|timeout", str(error)):
        cause = "it does not answer"
    return UserError(
        f"Cannot use the MLflow server at {scrub(shared_uri())}: {cause}. "
        "Start it, or mend or unset MLFLOW_TRACKING_URI, then run again."
    )


def lock() -> AbstractContextManager[object]:
    """Held while the store is made or the registry is changed. Experiments' temporary copies share it."""
    if shared_uri() and not project.find_above(".dvc"):
        return nullcontext()
    return FileLock(project.root() / f"{DATABASE}.lock", is_singleton=True)


@contextmanager
def connect(create: bool = False) -> Iterator[MlflowClient]:
    """A client. Within the block, a fault of the store becomes a short message."""
    if shared_uri() and not shared_uri().startswith((*SERVERS, "sqlite:///")):
        raise UserError(
            "MLFLOW_TRACKING_URI must name a server or a SQLite file, so that there is a shared place for models. "
            "Run `mlflow server` on that store, and give its http address."
        )
    try:
        uri = shared_uri() or _embedded_uri(create)
        yield MlflowClient(uri, uri)
    except FAULTS as error:
        raise store_fault(error) from None


def experiment_id(client: MlflowClient, name: str) -> str:
    with lock():
        found = client.get_experiment_by_name(name)
        if found is None:
            served = client.tracking_uri.startswith(SERVERS)
            place = None if served else f"{_artifacts_uri()}/{project.digest(name)}"
            # The tag makes the UI open on runs and models, not on its pages for language models.
            return client.create_experiment(name, place, {"mlflow.experimentKind": "custom_model_development"})
        if found.lifecycle_stage == "deleted":  # it would block its name for ever
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)


def serve_ui(uri: str, port: int) -> None:
    """Run MLflow's UI on loopback until it is stopped."""
    options = ["--host", "127.0.0.1", "--port", str(port)]
    options += ["--workers", "1", "--no-serve-artifacts", "--default-artifact-root", _artifacts_uri()]
    options += ["--uvicorn-opts", "--log-level warning"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_BACKEND_STORE_URI": uri}
    command, log = [sys.executable, "-m", "mlflow", "server", *options], project.root() / f"{DATABASE}.log"
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as server:
        try:
            if server.wait():
                raise UserError(f"The MLflow UI stopped. {log} says why.")
        finally:
            server.terminate()


def _artifacts_uri() -> str:
    """Beside the SQLite file."""
    named = shared_uri().removeprefix("sqlite:///")
    return (Path(named).resolve().with_name(ARTIFACTS) if named else project.root() / ARTIFACTS).as_uri()


def _embedded_uri(create: bool) -> str:
    database = project.root() / DATABASE
    if not (create or database.exists()):
        raise UserError(f"There is no MLflow store in {database.parent} yet. `dvc repro` makes it.")
    with lock():
        if not database.exists():
            _create(database)
        _follow_move(database)
    return f"sqlite:///{database}"


def _create(database: Path) -> None:
    """Under another name first: a store whose making was cut short cannot be opened."""
    draft = database.with_name(f"{DATABASE}.{os.getpid()}.new")
    for stale in database.parent.glob(f"{DATABASE}*.new*"):
        stale.unlink()
    MlflowClient(f"sqlite:///{draft}", f"sqlite:///{draft}").search_registered_models()
    draft.replace(database)


def _follow_move(database: Path) -> None:
    """The store keeps absolute paths. If the project was moved or copied, point them at where it is now."""
    here = f"{_artifacts_uri()}/"
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        places = [row[0] or "" for row in connection.execute("SELECT artifact_location FROM experiments")]
        olds = {match[1] for place in places if (match := re.fullmatch(rf"(file://.*/{ARTIFACTS}/)\w+", place))}
        for old in olds - {here}:
            for table, column in PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"here": here, "old": old},
                )
