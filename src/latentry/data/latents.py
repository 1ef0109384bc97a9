"""In a folder, NAME.npy is float32 (N, 2, *latent_shape), centres then spreads; latents.json names the model.

For images at their own size it lists their `sizes`. If those differ, latents/ has a (2, ...) file for each image.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from latentry import fileio
from latentry.data.npy import npy_writer
from latentry.errors import UserError

TAG, LABELS = "latents.json", "labels.npy"  # a conditional model decodes each latent with its label


def write_latents(path: Path, batches: Iterable[np.ndarray], count: int, latent_shape: tuple[int, ...]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with npy_writer(path, np.float32, (count, 2, *latent_shape)) as add:
        for batch in batches:
            add(batch)


def tag_latents(folder: Path, config: dict[str, Any], **more: str) -> None:
    fileio.write_json(folder / TAG, {key: config[key] for key in ("weights_sha256", "latent_shape", "latents")} | more)


def read_labels(folder: Path, count: int) -> np.ndarray:
    with suppress(OSError, ValueError, EOFError):
        if (labels := np.load(folder / LABELS)).shape == (count,):
            return labels
    raise UserError(
        f"{folder / LABELS} does not hold a label for each latent. Encode the images again, or give --class."
    )


def _read_tag(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    tag: dict[str, Any] = fileio.read_json(folder / TAG)
    theirs, ours = tag.get("weights_sha256", ""), config["weights_sha256"]
    if theirs != ours:
        raise UserError(
            f"These latents come from another model (weights {theirs[:12]}, not {ours[:12]}), so they would decode to "
            "noise. Use the model that encoded them, or encode the images again."
        )
    return tag


def read_latents(path: Path, config: dict[str, Any]) -> np.ndarray:
    """Mapped, if the model of `config` made them."""
    if not (path.is_file() and (path.parent / TAG).is_file()):
        raise UserError(f"{path} is missing, or has no {TAG} beside it. `latentry encode` writes both.")
    _read_tag(path.parent, config)
    try:
        latents = np.lib.format.open_memmap(path, "c")
    except ValueError:
        latents = np.empty(0)  # type: ignore[assignment]
    if list(latents.shape[1:]) != [2, *config["latent_shape"]]:
        raise UserError(f"{path} is cut short or was changed. Encode the images again.")
    return latents


@contextmanager
def sized_latents_writer(
    folder: Path, config: dict[str, Any], together: bool
) -> Iterator[Callable[[np.ndarray, Sequence[int], int], None]]:
    """Gives a function that adds an image's latent, with its size and label. With `together`, all have one size."""
    tag: dict[str, Any] = {"latent_shape": None, "sizes": [], "labels": []}
    append: Callable[[np.ndarray], object] | None = None
    with ExitStack() as stack:

        def add(latent: np.ndarray, size: Sequence[int], label: int) -> None:
            nonlocal append
            if together:
                append = append or stack.enter_context(
                    npy_writer(folder / "latents.npy", np.float32, (0, *latent.shape))
                )
                append(latent)
                tag["latent_shape"] = latent.shape[1:]
            else:
                (folder / "latents").mkdir(exist_ok=True)
                np.save(folder / f"latents/{len(tag['sizes']):06}.npy", np.ascontiguousarray(latent))
            tag["sizes"].append(size)
            tag["labels"].append(label)

        yield add
    fileio.write_json(folder / TAG, {key: config[key] for key in ("weights_sha256", "latents")} | tag)


def are_sized(folder: Path) -> bool:
    return (folder / TAG).is_file() and "sizes" in fileio.read_json(folder / TAG)


def read_sized_latents(
    folder: Path, config: dict[str, Any], shape_for: Callable[[Sequence[int]], tuple[int, ...]]
) -> tuple[int, Iterator[tuple[np.ndarray, Sequence[int], int]]]:
    """Their number, and what `sized_latents_writer` was given. `shape_for` gives the latent shape for a size."""
    tag = _read_tag(folder, config)

    def read(row: int, size: Sequence[int]) -> np.ndarray:
        path = folder / ("latents.npy" if tag["latent_shape"] else f"latents/{row:06}.npy")
        with suppress(OSError, ValueError, IndexError):
            latent = np.lib.format.open_memmap(path, "r")[row if tag["latent_shape"] else ...]
            if latent.shape == (2, *shape_for(size)):
                return np.array(latent)
        raise UserError(f"{path} is missing, cut short or changed. Encode the images again.")

    rows = enumerate(zip(tag["sizes"], tag["labels"], strict=True))
    return len(tag["sizes"]), ((read(row, size), size, label) for row, (size, label) in rows)
