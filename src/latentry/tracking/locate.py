"""Find a model from what a user typed: a folder, or a name in the registry."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from latentry.errors import UserError
from latentry.project import paths

if TYPE_CHECKING:
    from latentry.tracking.registry import Registry


@contextmanager
def model_folder(name: str) -> Iterator[Path]:
    """Yield a saved model's folder. One from the registry lasts for the block alone."""
    with resolved(name) as (folder, _):
        yield folder


@contextmanager
def resolved(name: str) -> Iterator[tuple[Path, dict[str, str | int]]]:
    """Yield a saved model's folder and, if it is from the registry, its name and version."""
    path = Path(name).expanduser()
    if path.exists():
        yield path, {}
        return
    head, slash, tail = name.rpartition("/")
    in_registry = name.startswith("models:/") or "@" in name
    no_store = not (os.environ.get("MLFLOW_TRACKING_URI") or paths.find_above(".dvc") or paths.find_above(paths.PARAMS))
    if (no_store and not in_registry) or (
        slash and not name.startswith("models:/") and ("/" in head or not head or not tail.isdigit())
    ):
        raise UserError(f"There is no folder {name}. Give a saved model's folder, or a name such as NAME@champion.")
    with registered(name) as (registry, version), registry.fetched(version) as folder:
        yield folder, {"name": registry.name, "version": int(version.version)}


@contextmanager
def registered(name: str) -> Iterator[tuple["Registry", Any]]:
    """Yield the registered model, and its version that `name` stands for."""
    from latentry.tracking import store
    from latentry.tracking.registry import Registry, parse_name

    model, which = parse_name(name)
    with store.connect() as client:
        registry = Registry(client, model)
        yield registry, registry.resolve(which)
