"""Add the columns that loss terms precompute to the training split."""

import hashlib
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latentry import fileio
from latentry.components.distributions import seeded
from latentry.config.components import SelectedComponent, losses
from latentry.config.imports import code_of, reported
from latentry.config.schema import Params
from latentry.data.split import Split
from latentry.errors import UserError
from latentry.models.build import latent_shape_of
from latentry.models.outputs import precomputed_column
from latentry.training.devices import cuda_flags, pick_device

VALUES_PER_BATCH = 1 << 19
RESULTS_VERSION = 1  # raise it when a built-in loss precomputes something else


def with_precomputed(
    params: Params, train: Split, cache: Path | None = None, watch: Callable[[range], Iterable[int]] = iter
) -> Split:
    """Return `train` with each missing column. `cache` keeps the last of each, and `watch` can show progress."""
    found = dict(train)
    for loss in losses(params):
        if hasattr(loss.cls, "precompute") and (name := precomputed_column(loss.name)) not in found:
            file = cache and cache / fileio.digest(loss.name) / f"{_fingerprint(loss, train['images'])}.npy"
            if file and file.exists():
                found[name] = np.load(file, "c")
                continue
            found[name] = _precompute(loss, params, train["images"], watch)
            if file:
                for earlier in file.parent.glob("*.npy"):
                    earlier.unlink()
                np.save(content := io.BytesIO(), found[name])
                fileio.write_files({file: content.getvalue()})
    return found


def _fingerprint(loss: SelectedComponent, images: np.ndarray) -> str:
    code = code_of([loss.name]) if ":" in loss.name else RESULTS_VERSION
    content = hashlib.sha256(np.ascontiguousarray(images).data).hexdigest()
    return fileio.digest([loss.values, code, images.shape, content])


@torch.no_grad()
def _precompute(
    loss: SelectedComponent, params: Params, images: np.ndarray, watch: Callable[[range], Iterable[int]]
) -> np.ndarray:
    device, step = pick_device(params.train.device), max(1, VALUES_PER_BATCH // images[0].size)
    context: dict[str, Any] = {"image_shape": images.shape[1:], "dataset_size": len(images)}
    starts = watch(range(0, len(images), step))
    with seeded(0, device), cuda_flags(), reported(loss.label):
        term = loss.build(**context, latent_shape=latent_shape_of(params, images.shape[1:])).to(device).eval()
        column = term.precompute(torch.tensor(images[start : start + step], device=device) / 255 for start in starts)
    if not (isinstance(column, torch.Tensor) and column.shape[:1] == images.shape[:1]):
        raise UserError(f"The precompute of {loss.label} must give a tensor with a row for each training image.")
    return column.numpy(force=True)
