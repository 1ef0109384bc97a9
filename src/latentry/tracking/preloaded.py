"""What MLflow imports only once it opens a SQLite store, for a process that has time to import it earlier."""

from latentry.tracking import mlflow_environment  # noqa: F401

# isort: split
import mlflow.store.model_registry.sqlalchemy_store
import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
