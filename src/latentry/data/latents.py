"""In a folder, NAME.npy is float32 (N, 2, *latent_shape), centres then spreads; latents.json names the model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.data.npy import npy_writer
from latentry.errors import UserError

TAG = "latents.json"


def write_latents(path: Path, batches: Iterable[np.ndarray], count: int, latent_shape: tuple[int, ...]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with npy_writer(path, np.float32, (count, 2, *latent_shape)) as add:
        for batch in batches:
            add(batch)


def tag_latents(folder: Path, config: dict[str, Any]) -> None:
    fileio.write_json(folder / TAG, {key: config[key] for key in ("weights_sha256", "latent_shape", "latents")})


def read_latents(path: Path, config: dict[str, Any]) -> np.ndarray:
    """Mapped, if the model of `config` made them."""
    if not (path.is_file() and (path.parent / TAG).is_file()):
        raise UserError(f"{path} is missing, or has no {TAG} beside it. `latentry encode` writes both.")
    theirs, ours = fileio.read_json(path.parent / TAG).get("weights_sha256", ""), config["weights_sha256"]
    if theirs != ours:
        raise UserError(
            f"These latents come from another model (weights {theirs[:12]}, not {ours[:12]}), so they would decode to "
            "noise. Use the model that encoded them, or encode the images again."
        )
    try:
        latents = np.lib.format.open_memmap(path, "c")
    except ValueError:
        latents = np.empty(0)  # type: ignore[assignment]
    if list(latents.shape[1:]) != [2, *config["latent_shape"]]:
        raise UserError(f"{path} is cut short or was changed. Encode the images again.")
    return latents
