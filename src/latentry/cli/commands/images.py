"""Make images with a model: sample, reconstruct, interpolate and decode."""

import math
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from latentry.console import progress, say
from latentry.data.fetched import printable
from latentry.data.opening import readable_images
from latentry.data.pixels import FixedPixels
from latentry.data.preprocessing import Preprocessing
from latentry.diffusion.denoiser import load_any
from latentry.errors import UserError
from latentry.export.animation import FRAMES, OVERSAMPLING, eased, write_gif
from latentry.export.diffusers import autoencoder_folder
from latentry.export.image_files import save_image, with_alpha
from latentry.export.latents import LATENTS, decoded_images
from latentry.fileio import new_files, new_result
from latentry.models import interpolation
from latentry.models.folder import CONFIG
from latentry.models.vae import VAE
from latentry.project import paths
from latentry.project.device import project_device
from latentry.reporting.grids import image_grid, pairs_in_rows, to_image
from latentry.tracking.locate import model_folder

PIXELS_SHOWN = 32_000_000  # by `reconstruct` at the images' own size, whose one PNG holds twice as many
STEPS_IN_A_ROW = 12


def sample(
    model: str | None,
    out: Path,
    count: int,
    seed: int,
    temperature: float,
    label: str | None,
    guidance: float | None,
    trust: bool,
) -> None:
    _require_suffix(out, ".png")
    with new_result(out) as draft:
        vae = open_model(model or _projects_model(), trust)
        if guidance is not None:
            if vae.sampler is None or not (hasattr(vae.sampler, "guidance") and vae.sample_classes):
                raise UserError("--guidance is for a conditional denoiser, and this model is not one. Leave it out.")
            vae.sampler.guidance = guidance  # type: ignore[assignment]
        try:
            samples = vae.sample(count, seed, temperature, label)
        except ValueError as refusal:
            raise UserError(str(refusal)) from None
        _grid(vae, samples, math.ceil(count**0.5)).save(draft / out.name)
    say(f"Wrote {out}.")


def reconstruct(
    model: str, sources: list[str], out: Path, count: int, own: bool | None, label: str | None, trust: bool
) -> None:
    _require_suffix(out, ".png")
    with new_result(out) as draft:
        vae = open_model(model, trust)
        if keeps_size(vae, own):
            grid = _pairs_at_own_size(vae, sources, count, label)
        else:
            x, labels = _read(vae, sources, count, label)
            pairs = torch.stack([x, vae.reconstruct(x, labels).cpu()], 1).flatten(0, 1)
            grid = _grid(vae, pairs, 2 * math.ceil((len(x) / 2) ** 0.5))
        grid.save(draft / out.name)
    say(f"Wrote {out}.")


def _pairs_at_own_size(vae: VAE, sources: list[str], count: int, label: str | None) -> Image.Image:
    pairs: list[tuple[Image.Image, Image.Image]] = []
    fixed, room = FixedPixels(vae.pixels), PIXELS_SHOWN
    with ExitStack() as stack:
        images = readable_images(sources, Preprocessing.of(vae.shape, vae.about).at_own_size(), stack)
        for one in progress("Reconstructing", islice(images, count), unit=" images"):
            room -= one.pixels[0].size
            if room < 0 and pairs:
                say(f"One PNG has room for only the first {len(pairs):,}. `encode` and `decode` take any number.")
                break
            x = fixed(one.pixels[None])
            again = vae.reconstruct(x, label_of(vae, one.item.label, label))
            pairs.append((with_alpha(to_image, x[0], vae.about), with_alpha(to_image, again[0], vae.about)))
    return pairs_in_rows(pairs)


@torch.no_grad()
def interpolate(
    model: str | None,
    sources: list[str],
    out: Path,
    steps: int | None,
    spherical: bool,
    seed: int,
    label: str | None,
    trust: bool,
) -> None:
    animated = _require_suffix(out, ".png", ".gif") == ".gif"
    steps = steps or (FRAMES if animated else STEPS_IN_A_ROW)
    with new_result(out) as draft:
        vae = open_model(model or _projects_model(), trust)
        if sources:
            x, labels = _read(vae, sources, 3, label)
            if len(x) != 2:
                raise UserError("Give two images to move between, or none to move between two samples.")
            ends = vae.encode(x, labels).centre
        else:
            generator = torch.Generator().manual_seed(seed)
            labels = vae.known_classes.to_sample(label if vae.classes else None, 1, generator).expand(2)
            ends, _ = vae.sample_latents(2, generator.manual_seed(seed), labels=labels if vae.classes else label)
        between = interpolation.spherical if spherical else interpolation.linear
        path = between(ends[0], ends[1], OVERSAMPLING * steps if animated else steps)
        if animated:
            path = eased(path, steps)
        images = vae.decode_mean(path, labels=labels[interpolation.nearer_end(steps)])
        if animated:
            write_gif(images, draft / out.name)
        else:
            _grid(vae, images, steps).save(draft / out.name)
    say(f"Wrote {out}.")


def decode_latents(model: str, latents: Path, out: Path, label: str | None, trust: bool) -> None:
    vae = open_model(model, trust)
    if any(latents.glob("*.parquet")) and not any((latents / name).exists() for name in (LATENTS, Path(LATENTS).stem)):
        raise UserError(f"{latents} has only Parquet files. To decode, encode without --dataset or --no-latents.")
    count, images = decoded_images(vae, latents / LATENTS if latents.is_dir() else latents, label)
    with new_files(out) as draft:
        for row, image in enumerate(progress("Decoding", images, count, " images")):
            save_image(image, draft / f"{row:06}", vae.about)
    say(f"Wrote {count:,} images to {out}.")


def open_model(model: str, trust: bool) -> VAE:
    """Load a model onto the project's device, with a progress bar for the tiles of a large image."""
    if autoencoder_folder(Path(model).expanduser()):
        raise UserError(f"{model} is for diffusers, and only `encode` takes that. Give the model it was pulled from.")
    with model_folder(model) as folder:
        vae = load_any(folder, trust).to(project_device())
    vae.tiling.watch = lambda tiles: progress("Tiles", tiles, unit=" tiles")
    return vae


def _projects_model() -> str:
    """Return the project's denoiser if it has one, since the prior of an autoencoder for diffusion samples noise."""
    return str(paths.DENOISER if (paths.DENOISER / CONFIG).exists() else paths.MODEL)


def keeps_size(vae: VAE, asked: bool | None) -> bool:
    """Decide whether images keep their size, as --own-size or --resize says, or else as the model was trained."""
    if asked and not vae.any_size:
        raise UserError(
            f"This model takes only images of {vae.shape[1]} x {vae.shape[2]}. Leave out --own-size, or train a "
            "model.network that takes any size, such as autoencoder-kl."
        )
    return vae.any_size and bool(vae.about.get("own_resolution")) if asked is None else asked


def label_of(vae: VAE, name: str, given: str | None) -> int:
    """Return the model's number for the `given` class, or else for the class `name`. Without classes, it is -1."""
    return int(vae.known_classes.for_images(np.zeros(1, int), [printable(name)] if name else [], given))


def _read(vae: VAE, sources: list[str], limit: int, label: str | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the first `limit` images of the sources, and their labels, as the model takes them."""
    with ExitStack() as stack:
        found = list(islice(readable_images(sources, Preprocessing.of(vae.shape, vae.about), stack), limit))
    labels = torch.tensor([label_of(vae, one.item.label, label) for one in found])
    return FixedPixels(vae.pixels)(np.stack([one.pixels for one in found])), labels


def _grid(vae: VAE, images: torch.Tensor, columns: int) -> Image.Image:
    return with_alpha(lambda some: image_grid(some, columns), images, vae.about)


def _require_suffix(out: Path, *suffixes: str) -> str:
    if out.suffix.lower() not in suffixes:
        raise UserError(f"--out must end in {' or '.join(suffixes)}, not {out.name}.")
    return out.suffix.lower()
