import base64
import contextlib
import http.server
import os
import sqlite3
import sys
import threading

import pytest
from projects import all_runs, champion, latentry, refusal, set_params, shell, stages, weights

import latentry as package
from latentry.errors import UserError
from latentry.tracking import store
from latentry.tracking.store_address import sqlite_uri

# isort: split
from mlflow import MlflowClient


@pytest.mark.parametrize("name", ["my%20work", "a%2Fb", "why? #1"])
def test_the_store_stays_in_a_folder_whose_name_means_something_in_an_address(name, project, monkeypatch):
    monkeypatch.chdir(made := project.rename(project.with_name(name)))
    (made / "mlflow.db").unlink()
    assert "first champion" in latentry("register")
    with store.connect() as client:
        assert "index.html" in {entry.path for entry in client.list_artifacts(champion(made).run_id)}
    monkeypatch.chdir(moved := made.rename(made.with_name(f"{name} 2")))
    assert package.load("models:/digits@champion").about["weights_sha256"] == weights(moved)
    assert list(moved.parent.iterdir()) == [moved]


def test_a_moved_project_that_names_its_own_store_is_followed_too(project, monkeypatch):
    latentry("register")
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    assert "lost" not in latentry("register")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///typo.db")
    assert "no MLflow store" in refusal("runs")
    assert not (project.with_name("moved") / "typo.db").exists()


@pytest.mark.parametrize(
    ("cause", "advice"), [("full", "Free some space"), ("locked", "Let that finish"), ("read-only", "read and write")]
)
def test_advice_fits_the_fault_and_never_gives_up_the_store(cause, advice, project):
    uri = "file:mlflow.db?mode=ro" if cause == "read-only" else "file:mlflow.db"
    with pytest.raises(UserError) as caught, store.connect(), contextlib.ExitStack() as stack:
        one, other = (stack.enter_context(contextlib.closing(sqlite3.connect(uri, 0, uri=True))) for _ in range(2))
        other.execute("BEGIN EXCLUSIVE" if cause == "locked" else "SELECT 1")
        one.execute("PRAGMA max_page_count = 1")
        one.execute("CREATE TABLE big AS SELECT zeroblob(1000000)")
    assert advice in str(caught.value)
    assert "move" not in str(caught.value)


@contextlib.contextmanager
def serving(status, text=""):
    """One answer to every request. Gives its address, and the Authorization headers that it was sent."""
    sent = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers["Authorization"])
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"127.0.0.1:{server.server_port}", sent
        finally:
            server.shutdown()


@pytest.fixture
def refusing_server():
    with serving(401) as server:
        yield server


@pytest.mark.parametrize(
    ("status", "text", "advice"),
    [(200, "2.22.1", "runs MLflow 2.22.1, and latentry needs 3"), (403, "Invalid Host header", "--allowed-hosts")],
)
def test_a_server_that_cannot_be_used_stops_the_stage_before_training(status, text, advice, project, monkeypatch):
    set_params(project, seed=1)
    before = set(project.glob(".checkpoints/*/state.safetensors"))
    with serving(status, text) as (place, _):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{place}")
        assert advice in refusal("train")
    assert set(project.glob(".checkpoints/*/state.safetensors")) <= before


@pytest.mark.parametrize(
    "uri",
    ["databricks", "databricks://profile", "https://me:s3cr@a.cloud.databricks.com/", "https://a.azuredatabricks.net"],
)
def test_databricks_is_refused_by_the_first_stage_without_a_request(uri, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert "names Databricks" in (message := refusal("check"))
    assert "s3cr" not in message


@pytest.mark.parametrize("mark", ["@", " ", "[", "]", ":", "'", "\\", "é€", "%2F"])
def test_a_password_is_sent_and_never_printed(mark, project, refusing_server, monkeypatch):
    place, sent = refusing_server
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:s3cr{mark}s3cr@{place}/?token=s3cr")
    message = refusal("train")
    assert f"Cannot use the MLflow server at http://{place}/" in message
    assert "s3cr" not in message + latentry("ui")
    assert base64.b64decode(sent[0].split()[1]).decode() == f"me:s3cr{mark.replace('%2F', '/')}s3cr"


@pytest.mark.parametrize("login", ["me:s3cr/s3cr", "me:12#s3cr", "me:s3cr?s3cr", "me:s3cr@s3cr/s3cr"])
def test_an_address_that_could_be_read_two_ways_is_refused_unprinted(login, project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{login}@127.0.0.1:9")
    message = refusal("ui")
    assert "%2F" in message
    assert "s3cr" not in message


def test_searches_read_every_page(project, monkeypatch):
    set_params(project, train__epochs=2)
    stages("train", "evaluate", "register")
    with store.connect() as client:
        client.create_registered_model("a-first-by-name")
    table, runs = latentry("runs"), len(all_runs(project))
    for name in ("search_runs", "search_experiments", "search_registered_models", "search_model_versions"):
        whole = getattr(MlflowClient, name)
        monkeypatch.setattr(MlflowClient, name, lambda *a, whole=whole, **k: whole(*a, **k | {"max_results": 1}))
    assert latentry("runs") == table
    assert "v1 @champion" in table
    assert package.load("digits/1").about["weights_sha256"] == champion(project).tags["weights_sha256"]
    assert len(all_runs(project)) < runs  # the pages were short


LOAD = """
import os, sys
before, reached = dict(os.environ), []
sys.addaudithook(lambda event, given: event in ("socket.connect", "socket.getaddrinfo") and reached.append(given))
import latentry
assert dict(os.environ) == before
latentry.load("models:/digits@champion")
assert dict(os.environ) == before, set(os.environ.items()) ^ set(before.items())
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None and not reached and "ray" not in sys.modules
"""


def test_loading_leaves_the_environment_as_it_was_and_sends_nothing(project):
    # With no more than this, since MLflow turns its telemetry off by itself under pytest and in CI.
    kept = [f"{name}={os.environ.get(name, '')}" for name in ("PATH", "PYTHONPATH", "HOME")]
    shell(project, "env", "-i", *kept, sys.executable, "-c", LOAD)


def test_a_named_experiment_is_listed_from_outside_any_project(project, monkeypatch):
    table = latentry("runs", "vae-digits")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri(project / "mlflow.db"))
    monkeypatch.chdir(project.parent)
    assert latentry("runs", "vae-digits") == table
