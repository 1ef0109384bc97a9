"""Real servers on loopback, each ended by its own process id."""

import contextlib
import os
import signal
import socket
import subprocess
import time

import psutil

from latentry.tracking.mlflow_environment import SETTINGS


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.05)
    return found


def answers(port):
    import requests

    with contextlib.suppress(requests.RequestException):
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=2).ok
    return False


@contextlib.contextmanager
def background(folder, *command, log=subprocess.DEVNULL, **environment):
    """In a process group of its own, which is killed at the end."""
    environment = os.environ | SETTINGS | environment
    options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log, "start_new_session": True}
    # A shell starts its background jobs with SIGINT ignored, and their children would inherit that.
    with subprocess.Popen(["env", "--default-signal=INT", *map(str, command)], **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def mlflow_server(folder, port, backend="sqlite:///server.db", more=()):
    """It proxies artifacts."""
    folder.mkdir(exist_ok=True)
    options = (
        "--backend-store-uri",
        backend,
        "--artifacts-destination",
        "files",
        "--workers",
        1,
        "--port",
        port,
        *more,
    )
    with background(folder, "mlflow", "server", *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as server:
        wait_for(lambda: answers(port), "the MLflow server")
        yield server


def descendants(process):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
