"""Start a private Ray on loopback, or join the cluster that RAY_ADDRESS names."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import numpy as np
import ray
from ray._private.node import Node

from latentry.cluster import reaper
from latentry.config.components import named
from latentry.config.imports import code_of
from latentry.config.schema import Config
from latentry.data.crops import Crops
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.project.inputs import training_split
from latentry.project.paths import PACKAGE
from latentry.training.vae_run import VaeRun

OBJECT_STORE_BYTES = 256 << 20
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def address() -> str:
    return os.environ.get("RAY_ADDRESS", "")


@contextmanager
def ray_session() -> Iterator[None]:
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    on_terminate = signal.getsignal(signal.SIGTERM)
    with warnings.catch_warnings(), _joined(quiet) if address() else _private(quiet):
        signal.signal(signal.SIGTERM, on_terminate)  # Ray's own would end the process before runs are closed
        warnings.filterwarnings("ignore", module="ray")
        try:
            yield
        finally:
            ray.shutdown()


@contextmanager
def _joined(options: dict[str, Any]) -> Iterator[None]:
    try:
        ray.init(address(), runtime_env={"py_modules": [str(PACKAGE)], "excludes": ["__pycache__"]}, **options)
    except ConnectionError:
        raise UserError(f"No Ray cluster answers at {address()}. Start it, or fix or unset RAY_ADDRESS.") from None
    yield


@contextmanager
def _private(options: dict[str, Any]) -> Iterator[None]:
    scratch = tempfile.mkdtemp(prefix="ray-", dir="/tmp")  # TMPDIR can be too long for the path of a socket
    command = [sys.executable, "-P", reaper.__file__, scratch]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True),
        mock.patch.dict(os.environ, {reaper.MARK: scratch}, GLOO_SOCKET_IFNAME=LOOPBACK, NCCL_SOCKET_IFNAME=LOOPBACK),
        # This process asks the cloud metadata addresses even with usage stats and the dashboard off. It has no switch.
        mock.patch.object(Node, "start_api_server"),
        # One machine has no use for these two, and each costs a second to start.
        mock.patch.object(Node, "start_monitor"),
        mock.patch.object(Node, "start_log_monitor"),
    ):
        ray.init("local", include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES, _temp_dir=scratch, **options)
        yield


def require_cpus(count: int, param: str) -> None:
    """Refuse more CPUs than a private cluster has, for which Ray would wait for ever."""
    if not address() and count > (present := int(ray.cluster_resources()["CPU"])):
        raise UserError(f"{param} asks for {count} CPUs and this machine has {present}. Lower it.")


class Inputs:
    """Hold what a worker trains from: params, the code of the user's components, and the images.

    Those are the mapped files here, and go through the object store on a cluster.
    """

    def __init__(self, params: Config, data: Prepared) -> None:
        self.params, self.data, self.code = params, data, code_of(name for _, name in named(params))
        train, stored = training_split(params, data), data.split("train")
        self.precomputed = {name: np.asarray(column) for name, column in train.items() if name not in stored}
        self.sent = (
            [ray.put({k: np.asarray(v) for k, v in one.items()}) for one in self._splits()] if address() else None
        )
        crops = data.crops(params) if address() else None
        self.sent_crops = [ray.put(np.asarray(array)) for array in crops or ()]

    def run(self, params: Config, share: float = 1, checkpoint: Path | None = None) -> VaeRun:
        """Build the run for `params`, which are these inputs' own with any changes of a trial."""
        if self.sent:
            (train, validation), crops = (
                ray.get(self.sent),
                Crops(*ray.get(self.sent_crops)) if self.sent_crops else None,
            )
        else:
            (train, validation), crops = self._splits(), self.data.crops(self.params)
        return VaeRun(params, train | self.precomputed, validation, share, checkpoint, crops, self.data.classes)

    def _splits(self) -> list[dict[str, np.ndarray]]:
        return [self.data.split(name) for name in ("train", "validation")]


def shared_storage(storage: str | None) -> Path | None:
    """Return a cluster's folder for checkpoints. Without cluster.storage, every node must see the project's own."""
    return Path(storage).expanduser().resolve() if storage and address() else None
