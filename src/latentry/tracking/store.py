"""Open the MLflow store, search it, and say what to do when it fails."""

import os
import re
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, TypeVar

from latentry.tracking import mlflow_environment

# isort: split
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.entities import PagedList
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from requests import RequestException
from sqlalchemy import Engine, event
from sqlalchemy.exc import SQLAlchemyError

from latentry import fileio
from latentry.environment import variables
from latentry.errors import UserError
from latentry.project import paths
from latentry.tracking.store_address import DATABASE, VARIABLE, Address, address, sqlite_uri

ARTIFACTS = "mlartifacts"
FAULTS = (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error)
PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
# By the words of SQLite and the system. MLflow keeps nothing else of an error, and a server sends nothing else.
ADVICE = {
    "disk is full|No space left|quota exceeded": "The disk is full. Free some space, and run again.",
    "disk I/O error": "The disk is full or failing. Free some space or check the disk, and run again.",
    "is locked": "Another program is writing to it. Let that finish or close it, and run again.",
    "readonly database|Read-only file|Permission denied|unable to open database": (
        "Give your user the right to read and write the store and its folder, and run again."
    ),
    "Invalid Host header": "Start the server with this host name and port in its --allowed-hosts, and run again.",
    "out-of-date database schema": (
        "Another release of MLflow made it. Install that release, or copy the file and run `mlflow db upgrade` on it."
    ),
    "not a database|image is malformed": (
        "It is damaged: restore it from a backup. If there is none, move it away and keep it. "
        "`dvc repro` then starts a new store, without the earlier runs and versions."
    ),
}

T = TypeVar("T")


def every(search: Callable[..., PagedList[T]], *arguments: Any, **options: Any) -> list[T]:
    """Collect all the results of one of the client's searches, which gives a page at a time."""
    found = list(page := search(*arguments, **options))
    while page.token:
        found += (page := search(*arguments, **options, page_token=page.token))
    return found


def scrub(text: str) -> str:
    """Remove the credentials and the query from any URI in `text`."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://\S*@", "://", text))


def store_fault(error: Exception) -> UserError:
    place, text = address(), scrub(str(error))
    cause = text.partition("\n")[0][:300]
    advice = next((advice for words, advice in ADVICE.items() if re.search(words, text)), "")
    if place.database:
        return UserError(f"The MLflow store {place.database} failed: {cause}\n{advice or 'Fix that, and run again.'}")
    if not advice and re.search("Connection|timed out|timeout", text):
        cause, advice = "it does not answer", f"Start it, or fix or unset {VARIABLE}, then run again."
    advice = advice or f"Check the server, and the address and credentials in {VARIABLE}, then run again."
    return UserError(f"Cannot use the MLflow server at {place.uri}: {cause}. {advice}")


def lock() -> AbstractContextManager[object]:
    """Return the lock to hold while the store is made or the registry is changed. DVC's temporary copies share it."""
    if database := address().database:
        return FileLock(f"{database}.lock", is_singleton=True)
    if paths.find_above(".dvc"):
        return FileLock(paths.root() / f"{DATABASE}.lock", is_singleton=True)
    return nullcontext()


@contextmanager
def connect(create: bool = False) -> Iterator[MlflowClient]:
    """Yield a client. Within the block, MLflow has latentry's settings, and the store's faults are short messages."""
    place = address()
    server = {} if place.database else {VARIABLE: place.uri, **place.login}
    with mlflow_environment.applied(), variables(server):
        try:
            if place.database:
                _prepare(place, place.database, create)
            else:
                _require_version_3(place)
            yield MlflowClient(place.uri, place.uri)
        except FAULTS as error:
            raise store_fault(error) from None


def experiment_id(client: MlflowClient, name: str) -> str:
    with lock():
        found = client.get_experiment_by_name(name)
        if found is None:
            database = address().database
            place = f"{_artifacts_uri(database)}/{fileio.digest(name)}" if database else None
            # The tag makes the UI open on runs and models, not on its pages for language models.
            return client.create_experiment(name, place, {"mlflow.experimentKind": "custom_model_development"})
        if found.lifecycle_stage == "deleted":  # it would block its name for ever
            client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)


def serve_ui(database: Path, port: int, announce: Callable[[], None]) -> None:
    """Run MLflow's UI on loopback until it is stopped, calling `announce` once it answers."""
    options = ["--host", "127.0.0.1", "--port", str(port)]
    options += ["--workers", "1", "--no-serve-artifacts", "--default-artifact-root", _artifacts_uri(database)]
    options += ["--uvicorn-opts", "--log-level warning"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment["MLFLOW_BACKEND_STORE_URI"] = sqlite_uri(database)
    command, log = [sys.executable, "-m", "mlflow", "server", *options], Path(f"{database}.log")
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as server:
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                announce()
            if server.wait():
                raise UserError(f"The MLflow UI stopped. {log} says why.")
        finally:
            server.terminate()


def _answers(port: int) -> bool:
    """Ask the UI for its health directly, since `requests` would go through any proxy that the user has set."""
    with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _artifacts_uri(database: Path) -> str:
    return database.with_name(ARTIFACTS).as_uri()


def _require_version_3(place: Address) -> None:
    """Refuse a server before MLflow 3, which takes runs and would refuse only the model, after training."""
    answer = http_request(get_default_host_creds(place.uri), "/version", "GET", raise_on_status=False)
    if answer.ok and re.fullmatch(r"[12]\.[\w.]{1,20}", version := answer.text.strip()):
        raise UserError(
            f"The MLflow server at {place.uri} runs MLflow {version}, and latentry needs 3 or later. "
            f"Upgrade it, or unset {VARIABLE} to use this project's store."
        )


def _prepare(place: Address, database: Path, create: bool) -> None:
    """Make a SQLite store, or follow its move. One that is whole and in its place is only read."""
    if not database.exists():
        if not create:
            raise UserError(f"There is no MLflow store in {database.parent} yet. `dvc repro` makes it.")
        with lock():
            if not database.exists():
                _create(database)
    # MLflow would retry a file that it cannot open for minutes.
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        has_tables = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone()
        if has_tables and place.is_own:
            _follow_move(connection, f"{_artifacts_uri(database)}/")


def _create(database: Path) -> None:
    """Make a store under another name first, since one whose making was cut short cannot be opened.

    It goes to the disk once, at the end. Waiting for the disk after each of MLflow's migrations takes seconds.
    """
    draft = database.with_name(f"{database.name}.{os.getpid()}.new")
    for path in database.parent.iterdir():
        if re.fullmatch(rf"{re.escape(database.name)}\.\d+\.new(-journal)?", path.name):
            path.unlink()
    draft.touch()

    def without_syncing(connection: Any, _: object) -> None:
        if threading.current_thread() is maker:  # another thread's databases are not ours to change
            connection.execute("PRAGMA synchronous = OFF")

    maker = threading.current_thread()
    event.listen(Engine, "connect", without_syncing)
    try:
        MlflowClient(sqlite_uri(draft), sqlite_uri(draft)).search_registered_models()
    finally:
        event.remove(Engine, "connect", without_syncing)
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    draft.replace(database)


def _follow_move(connection: sqlite3.Connection, here: str) -> None:
    """Point the store's absolute paths at where the project is now, if it was moved or copied."""
    places = [row[0] or "" for row in connection.execute("SELECT artifact_location FROM experiments")]
    olds = {match[1] for place in places if (match := re.fullmatch(rf"(file://.*/{ARTIFACTS}/)\w+", place))}
    for old in olds - {here}:
        for table, column in PATH_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"here": here, "old": old},
            )
