"""Log the load on the machine's CPU, memory and GPU, from MLflow's own thread, while a run trains."""

from collections.abc import Iterator
from contextlib import contextmanager

from latentry.tracking import mlflow_environment  # noqa: F401

# isort: split
import psutil
from mlflow import MlflowClient
from mlflow.system_metrics.system_metrics_monitor import SystemMetricsMonitor

SECONDS_BETWEEN_SAMPLES = 5
LOGGED = ("_utilization_percentage", "_memory_usage_megabytes")


class Monitor(SystemMetricsMonitor):
    def monitor(self) -> None:
        psutil.cpu_percent()  # a thread's first reading is 0, whatever the load
        self._shutdown_event.wait(min(1, self.sampling_interval))
        super().monitor()

    def aggregate_metrics(self) -> dict[str, float]:
        return {name: value for name, value in super().aggregate_metrics().items() if name.endswith(LOGGED)}


@contextmanager
def system_metrics(client: MlflowClient, run_id: str) -> Iterator[None]:
    monitor = Monitor(run_id, SECONDS_BETWEEN_SAMPLES, resume_logging=True, tracking_uri=client.tracking_uri)
    monitor.start()
    try:
        yield
    finally:
        monitor.finish()
