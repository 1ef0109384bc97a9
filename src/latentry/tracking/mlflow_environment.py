"""Apply latentry's settings while MLflow is imported, here, and while latentry uses it. The caller's own stay."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from latentry.environment import variables

SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_LOG_UV_FILES": "false",  # a lock file can hold the credentials of a package index
    "MLFLOW_UV_AUTO_DETECT": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
DEFAULTS = {
    # A server that is down is reported in seconds, not minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


@contextmanager
def applied() -> Iterator[None]:
    values = {name: os.environ.get(name, value) for name, value in DEFAULTS.items()} | SETTINGS
    with variables(values), ExitStack() as stack:
        # MLflow logs a traceback for each fault of the database, and then raises it.
        for name in () if "MLFLOW_LOGGING_LEVEL" in os.environ else ("mlflow", "alembic"):
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


with variables(SETTINGS):
    from mlflow import MlflowClient, artifacts, entities  # noqa: F401
    from mlflow.entities.model_registry import ModelVersion  # noqa: F401
    from mlflow.exceptions import MlflowException  # noqa: F401
    from mlflow.models import Model  # noqa: F401
