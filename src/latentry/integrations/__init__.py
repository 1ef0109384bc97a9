"""MLflow, Ray, Great Expectations and the diffusers export. Importing this package first keeps them off the network."""

import os
import secrets

os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_DISABLE_AGENT_HINT="true",
    MLFLOW_LOG_UV_FILES="false",  # a lock file can hold the credentials of a package index
    MLFLOW_UV_AUTO_DETECT="false",
    MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",  # so can the tracking URI
    GX_ANALYTICS_ENABLED="false",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_AIR_NEW_OUTPUT="0",
    TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    TUNE_DISABLE_SIGINT_HANDLER="1",
)
if not os.environ.get("RAY_ADDRESS"):
    # On Linux too, this is what makes Ray take 127.0.0.1 as its address and listen there alone.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_TRAIN_ENABLE_STATE_TRACKING="0")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray would write one to the home folder
    os.environ.setdefault("RAY_worker_niceness", "0")
# A server that is down is reported in seconds, not minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
