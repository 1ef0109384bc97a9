"""The commands that make images with a model: sample, reconstruct, interpolate and decode."""

from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from latentry.cli.commands import own_size
from latentry.components.distributions import StandardNormal
from latentry.console import progress, say
from latentry.data.latents import are_sized, read_labels, read_latents
from latentry.data.opening import readable_images
from latentry.data.pixels import FixedPixels
from latentry.diffusion.denoiser import GUIDANCE, Pipeline, load_any
from latentry.errors import UserError
from latentry.fileio import new_files, new_result
from latentry.models import interpolation
from latentry.models.saved import load_vae
from latentry.models.vae import VAE
from latentry.project.device import project_device
from latentry.reporting.grids import image_grid, to_image
from latentry.tracking.locate import model_folder


def sample(
    model: str,
    out: Path,
    count: int,
    seed: int,
    temperature: float,
    label: str | None,
    guidance: float | None,
    trust: bool,
) -> None:
    _require_png(out)
    with model_folder(model) as folder:
        loaded = load_any(folder, trust).to(project_device())
    if temperature != 1 and (isinstance(loaded, Pipeline) or not isinstance(loaded.prior(), StandardNormal)):
        raise UserError("--temperature scales a standard normal prior, and this model has another. Leave it out.")
    if guidance is not None and not (isinstance(loaded, Pipeline) and loaded.classes):
        raise UserError("--guidance is for a conditional denoiser, and this model is not one. Leave it out.")
    with progress("Sampling", total=count, unit=" images") as bar:
        samples = (
            loaded.sample(
                count, seed, advance=bar.update, labels=label, guidance=GUIDANCE if guidance is None else guidance
            )
            if isinstance(loaded, Pipeline)
            else loaded.sample(count, seed, temperature, label)
        )
    _save(image_grid(samples, int(np.ceil(count**0.5))), out)


def reconstruct(
    model: str, sources: list[str], out: Path, count: int, own: bool | None, label: str | None, trust: bool
) -> None:
    _require_png(out)
    vae = _load(model, trust)
    if own_size.keeps_size(vae, own):
        _save(own_size.reconstructed(vae, sources, count, label), out)
        return
    x, labels = _read(vae, sources, count, label)
    pairs = torch.stack([x, vae.reconstruct(x, labels).cpu()], 1).flatten(0, 1)
    _save(image_grid(pairs, 2 * int(np.ceil((len(x) / 2) ** 0.5))), out)


@torch.no_grad()
def interpolate(
    model: str, sources: list[str], out: Path, steps: int, spherical: bool, seed: int, label: str | None, trust: bool
) -> None:
    _require_png(out)
    vae = _load(model, trust)
    if sources:
        x, labels = _read(vae, sources, 3, label)
        ends = vae.encode(x, labels).centre
        if len(ends) != 2:
            raise UserError("Give two images to move between, or none to move between two samples from the prior.")
    else:
        ends = vae.sample_latents(2, generator := torch.Generator().manual_seed(seed))
        labels = vae.known_classes.to_sample(label, 1, generator).expand(2)
    path = (interpolation.spherical if spherical else interpolation.linear)(ends[0], ends[1], steps)
    _save(image_grid(vae.decode_mean(path, labels=labels[interpolation.nearer_end(steps)]), steps), out)


def decode_latents(model: str, latents: Path, out: Path, label: str | None, trust: bool) -> None:
    vae = _load(model, trust)
    if are_sized(folder := latents if latents.is_dir() else latents.parent):
        own_size.decode(vae, folder, out, label)
        return
    centres = read_latents(latents / "latents.npy" if latents.is_dir() else latents, vae.about)[:, 0]
    given = read_labels(folder, len(centres)) if vae.classes and label is None else label
    labels = vae.known_classes.numbers(given, len(centres))
    with new_files(out) as draft, progress("Decoding", total=len(centres), unit=" images") as bar:
        for start in range(0, len(centres), vae.batch_size):
            rows = slice(start, start + vae.batch_size)
            for row, image in enumerate(vae.decode_mean(centres[rows], labels=labels[rows]), start):
                to_image(image).save(draft / f"{row:06}.png")
                bar.update()
    say(f"Wrote {len(centres):,} images to {out}.")


def _load(model: str, trust: bool) -> VAE:
    with model_folder(model) as folder:
        return load_vae(folder, trust).to(project_device())


def _read(vae: VAE, sources: list[str], limit: int, label: str | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The first `limit` images of files, folders, arrays or data sets, and their labels, as the model takes them."""
    with ExitStack() as stack:
        found = list(islice(readable_images(sources, vae.shape, vae.about.get("bit_depth"), stack), limit))
    labels = torch.tensor([own_size.label_of(vae, one.item, label) for one in found])
    return FixedPixels(vae.pixels)(np.stack([one.pixels for one in found])), labels


def _require_png(out: Path) -> None:
    if out.suffix.lower() != ".png":
        raise UserError(f"The image grid is a PNG, so --out must end in .png, not {out.name}.")


def _save(image: Image.Image, out: Path) -> None:
    with new_result(out) as draft:
        image.save(draft / out.name)
    say(f"Wrote {out}.")
