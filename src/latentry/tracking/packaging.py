"""Wrap a saved model as an MLflow model: safetensors, a signature, latentry's own code, and no pickle."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from latentry.tracking import mlflow_environment  # noqa: F401

# isort: split
import mlflow.pyfunc
import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

from latentry.project.paths import PACKAGE

DATA = "data/model"  # where the saved folder lies within the MLflow model
METADATA = ("shape", "latent_shape", "pixels", "resize", "classes")
NOT_FOR_SERVING = (
    "__pycache__",
    "cli",
    "data",
    "evaluation",
    "metrics",
    "pipeline",
    "reporting",
    "search",
    "templates",
)


@contextmanager
def packaged(folder: Path, config: dict[str, Any], trained_on: np.ndarray, model: Model) -> Iterator[Path]:
    """Yield a temporary MLflow model. `trained_on` has the digests of the training images."""
    libraries = sorted({"mlflow", "numpy", "pydantic", "safetensors", "torch", *config["requirements"]})
    # One signature serves every operation, so its four axes are free: serving.py checks them.
    anything = Schema([TensorSpec(np.dtype("float32"), (-1, -1, -1, -1))])
    usual = "score" if config.get("patchwise") else "reconstruct" if config["kind"] == "vae" else "sample"
    operation = ParamSpec("operation", "string", usual)
    config = config.get("sampler", {}) | config  # a sampler can have classes where its VAE has none
    labels = [ParamSpec("labels", "string", [], (-1,))] if "classes" in config else []
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # one would put a training image in the model
        target = Path(scratch, "packaged")
        code = shutil.copytree(PACKAGE, Path(scratch, "latentry"), ignore=shutil.ignore_patterns(*NOT_FOR_SERVING))
        mlflow.pyfunc.save_model(
            target,
            loader_module="latentry.tracking.serving",
            data_path=str(shutil.copytree(folder, Path(scratch, Path(DATA).name))),
            code_paths=[str(code)],
            mlflow_model=model,
            signature=ModelSignature(anything, anything, ParamSchema([operation, *labels])),
            pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in libraries],
            metadata={key: config[key] for key in METADATA if key in config},
        )
        np.save(target / "trained_on.npy", trained_on)
        yield target
