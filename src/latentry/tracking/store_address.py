"""Find the MLflow store: the project's own SQLite file, or whatever MLFLOW_TRACKING_URI names."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import URL, make_url

from latentry.errors import UserError
from latentry.project import paths

DATABASE, VARIABLE = "mlflow.db", "MLFLOW_TRACKING_URI"
DATABRICKS = r"https?://[\w.-]+\.(databricks\.com|azuredatabricks\.net)(:\d+)?(/|$)"


@dataclass(frozen=True)
class Address:
    """An address keeps its credentials out of `uri`, and so out of any message that is built from it."""

    uri: str
    database: Path | None = None  # None for a server
    login: dict[str, str] = field(default_factory=dict, repr=False)  # as MLflow's environment variables

    @property
    def is_own(self) -> bool:
        """Say whether the store is this project's own file."""
        in_project = os.environ.get("DVC_ROOT") or paths.find_above(".dvc") or paths.find_above(paths.PARAMS)
        return bool(in_project) and self.database == (paths.root() / DATABASE).resolve()


def sqlite_uri(database: Path) -> str:
    return URL.create("sqlite", database=str(database)).render_as_string()


def address() -> Address:
    named = os.environ.get(VARIABLE, "")
    if not named:
        return Address(sqlite_uri(database := (paths.root() / DATABASE).resolve()), database)
    if named.startswith("sqlite:///") and (url := make_url(named)).database:
        database = Path(url.database).resolve()
        return Address(url.set(database=str(database)).render_as_string(), database)
    server = _server(named) if named.startswith(("http://", "https://")) else None
    if named.startswith("databricks") or (server and re.match(DATABRICKS, server.uri, re.IGNORECASE)):
        raise UserError(
            f"{VARIABLE} names Databricks, which latentry cannot use: its experiments and models need names of "
            "another form. Give the address of an open-source MLflow server, or unset it to use this project's store."
        )
    if server:
        return server
    raise UserError(
        f"{VARIABLE} must name a server or a SQLite file, so that there is a shared place for models. "
        "Run `mlflow server` on that store, and give its http address."
    )


def _server(named: str) -> Address:
    """Parse a server's address without urlsplit, whose errors quote a password that holds a bracket."""
    scheme, _, rest = named.partition("://")
    login, _, place = rest.rpartition("@")
    place = re.split("[?#]", place)[0]  # MLflow appends its own paths, so it has no use for a query
    if re.search("[/?#]", login) or not re.fullmatch(r"([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?(/.*)?", place):
        raise UserError(
            f"{VARIABLE} is not of the form http://USER:PASSWORD@HOST:PORT/PATH. In a user name or password, write "
            "/ as %2F, ? as %3F and # as %23, or use MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD. "
            "In a path, write @ as %40."
        )
    user, _, password = map(unquote, login.partition(":"))
    names = {"MLFLOW_TRACKING_USERNAME": user, "MLFLOW_TRACKING_PASSWORD": password}
    return Address(f"{scheme}://{place}", login=names if password else {})
