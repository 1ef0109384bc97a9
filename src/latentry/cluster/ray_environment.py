"""Set Ray's variables for the whole process. Ray reads them when it is imported, and its processes inherit them."""

import os
import secrets

os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    RAY_AIR_NEW_OUTPUT="0",
    TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
    TUNE_DISABLE_SIGINT_HANDLER="1",
    TORCH_PROCESS_GROUP_SHUTDOWN_TIMEOUT_S="3",  # the wait for a worker that hangs on one that has failed
)
if not os.environ.get("RAY_ADDRESS"):
    # On Linux too, this is what makes Ray take 127.0.0.1 as its address and listen there alone.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_TRAIN_ENABLE_STATE_TRACKING="0")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray would write one to the home folder
    os.environ.setdefault("RAY_worker_niceness", "0")
