"""Write and read a folder of latents.

NAME.npy is float32 (N, 2, *latent_shape): each image's centre, then its standard deviation. latents.json names the
model, and labels.npy has a conditional model's labels. For images at their own size, latents.json also lists their
`sizes`. If those differ, latents/ has a (2, ...) file for each image in place of the one array.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry import fileio
from latentry.data.npy import npy_writer
from latentry.data.pixels import FixedPixels
from latentry.errors import UserError
from latentry.models.tiles import Size
from latentry.models.vae import VAE

LATENTS, TAG, LABELS = "latents.npy", "latents.json", "labels.npy"


@torch.no_grad()
def encode_batch(vae: VAE, pixels: FixedPixels, images: np.ndarray, labels: Tensor) -> np.ndarray:
    """Return the centres and standard deviations of uint8 images, as (N, 2, ...)."""
    q = vae.encode(pixels(images), labels)
    return torch.stack([q.centre, q.stddev], 1).cpu().numpy()


@contextmanager
def latents_writer(path: Path, together: bool = True) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends a batch to the array at `path`. Without `together`, each row gets a file."""
    append: Callable[[np.ndarray], object] | None = None
    count = 0
    (path.parent if together else path.with_suffix("")).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:

        def add(batch: np.ndarray) -> None:
            nonlocal append, count
            if together:
                append = append or stack.enter_context(npy_writer(path, np.float32, batch.shape))
                append(batch)
            else:
                for row, latent in enumerate(batch, count):
                    np.save(_own_file(path, row), np.ascontiguousarray(latent))
            count += len(batch)

        yield add


def _own_file(path: Path, row: int) -> Path:
    return path.with_suffix("") / f"{row:06}.npy"


def tag_latents(folder: Path, config: dict[str, Any], **more: Any) -> None:
    fileio.write_json(folder / TAG, {key: config[key] for key in ("weights_sha256", "latent_shape", "latents")} | more)


def _read_tag(path: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Return the latents.json beside `path`, after checking that it names the model of `config`."""
    if not (path.parent / TAG).is_file():
        raise UserError(f"{path} is missing, or has no {TAG} beside it. `latentry encode` writes both.")
    tag: dict[str, Any] = fileio.read_json(path.parent / TAG)
    theirs, ours = tag.get("weights_sha256", ""), config["weights_sha256"]
    if theirs != ours:
        raise UserError(
            f"These latents come from another model (weights {theirs[:12]}, not {ours[:12]}), so they would decode to "
            "noise. Use the model that encoded them, or encode the images again."
        )
    return tag


def _mapped(path: Path, *shape: int | None) -> np.ndarray:
    """Map the array at `path`, which must have `shape`. None stands for any length."""
    with suppress(OSError, ValueError):
        array = np.lib.format.open_memmap(path, "c")
        if all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)):
            return array
    raise UserError(f"{path} is missing, cut short or changed. Encode the images again.")


def read_latents(path: Path, config: dict[str, Any]) -> np.ndarray:
    """Map an array of latents that the model of `config` encoded at its own image size."""
    _read_tag(path, config)
    return _mapped(path, None, 2, *config["latent_shape"])


def decoded_images(vae: VAE, path: Path, label: str | None) -> tuple[int, Iterator[Tensor]]:
    """Return the number of latents at `path`, and their images. `label` takes the place of their own labels."""
    tag = _read_tag(path, vae.about)
    sizes: list[Size] | None = tag.get("sizes")
    count = len(read_latents(path, vae.about) if sizes is None else sizes)
    labels = vae.known_classes.numbers(_read_labels(path, tag, count) if vae.classes and not label else label, count)

    def images() -> Iterator[Tensor]:
        step = vae.batch_size if sizes is None else 1
        for start in range(0, count, step):
            rows, size = slice(start, start + step), None if sizes is None else sizes[start]
            shape = vae.latent_shape if size is None else latent_shape_at(vae, size)
            if tag["latent_shape"]:
                latents = _mapped(path, count, 2, *shape)[rows]
            else:
                latents = _mapped(_own_file(path, start), 2, *shape)[None]
            yield from vae.decode_mean(latents[:, 0], labels=labels[rows], size=size)

    return count, images()


def latent_shape_at(vae: VAE, size: Size) -> tuple[int, ...]:
    return (*vae.latent_shape[:-2], *vae.tiling.positions(size))


def _read_labels(path: Path, tag: dict[str, Any], count: int) -> np.ndarray:
    with suppress(OSError, ValueError, EOFError):
        in_tag = "sizes" in tag and "labels" in tag  # as release 0.3.0 wrote them
        if (labels := np.array(tag["labels"]) if in_tag else np.load(path.parent / LABELS)).shape == (count,):
            return labels
    raise UserError(
        f"{path.parent / LABELS} does not hold a label for each latent. Encode the images again, or give --class."
    )
