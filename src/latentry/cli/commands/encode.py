"""Encode a source's images as they are read, to a folder of latents, a table of embeddings or a training set."""

import csv
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentry.cli.commands.images import keeps_size, label_of, open_model
from latentry.console import progress, say
from latentry.data.decoding import read_items
from latentry.data.fetched import inert, printable
from latentry.data.opening import open_images, say_preprocessing
from latentry.data.pixels import FixedPixels
from latentry.data.preprocessing import Preprocessing
from latentry.data.source import SPLITS, Decoded, Source
from latentry.diffusion.denoiser import LatentDiffusion
from latentry.errors import UserError
from latentry.export.dataset import dataset_writer
from latentry.export.diffusers import autoencoder_folder, latent_scaling, read_diffusers
from latentry.export.latents import LABELS, LATENTS, encode_batch, latent_shape_at, latents_writer, tag_latents
from latentry.export.parquet import TABLE, embeddings_writer
from latentry.fileio import new_files
from latentry.models.tiles import Size
from latentry.models.vae import VAE
from latentry.project.device import project_device
from latentry.training.devices import memory_advice

MANIFEST = "manifest.csv"
LEAK = (
    "Warning: this model is conditional, so its encoder is given each image's class, and the {} leak that class. "
    "A classifier of them will look better than it is. Give every image the same --class, or train with "
    "model.conditional: false."
)


def encode(
    model: str,
    name: str,
    out: Path,
    parquet: bool,
    latents: bool,
    own: bool | None,
    label: str | None,
    trust: bool,
    size: int | None = None,
) -> None:
    if parquet and (own or size):
        raise UserError(
            "--parquet needs embeddings of one length, so it resizes the images. Leave out --own-size and --size."
        )
    if not (parquet or latents):
        raise UserError("With --no-latents alone there is nothing to write. Add --parquet.")
    vae = _open_encoder(model, trust)
    with new_files(out) as draft, ExitStack() as stack, memory_advice():
        source, preprocessing = open_images(name, stack), _at_size(vae, size, own)
        if own := _at_own_size(vae, source, False if parquet or size else own):
            preprocessing = preprocessing.at_own_size()
        together = not own or len(source.sizes) == 1
        add_latents = stack.enter_context(latents_writer(draft / LATENTS, together)) if latents else None
        add_embeddings = stack.enter_context(embeddings_writer(vae, draft / TABLE)) if parquet else None
        pixels, labels, sizes = FixedPixels(vae.pixels), list[int](), list[Size]()
        for batch, levels, numbers in _batches(vae, source, preprocessing, label, draft):
            encoded = encode_batch(vae, pixels, levels, numbers)
            labels += numbers.tolist()
            sizes += [levels.shape[2:]] * len(batch)
            if add_latents:
                add_latents(encoded)
            if add_embeddings:
                paths = [printable(one.item.path) for one in batch]
                add_embeddings(paths, [printable(one.item.label) for one in batch], encoded[:, 0])
        if latents:
            more: dict[str, Any] = {}
            if own or size:
                more = {"sizes": sizes, "latent_shape": latent_shape_at(vae, sizes[0]) if together else None}
            tag_latents(draft, vae.about, **more)
            if vae.classes:
                np.save(draft / LABELS, np.array(labels))
    files = {LATENTS if together else Path(LATENTS).stem: latents, TABLE: parquet}
    written = " and ".join(str(out / file) for file, wanted in files.items() if wanted)
    say(f"Encoded {len(labels):,} images{' at their own size' if own else ''} to {written}.")
    _say_caveats(source, labels, out, "embeddings" if parquet else "latents")


def encode_dataset(
    model: str, name: str, out: Path, size: int | None, flip: bool, label: str | None, trust: bool
) -> None:
    vae = _open_encoder(model, trust)
    scaling = latent_scaling(vae, isinstance(vae, LatentDiffusion))
    pixels, labels, counts = FixedPixels(vae.pixels), list[int](), Counter[str]()
    with new_files(out) as draft, ExitStack() as stack, memory_advice():
        source, preprocessing = open_images(name, stack), _at_size(vae, size, None)
        add = stack.enter_context(dataset_writer(draft, scaling))
        for batch, levels, numbers in _batches(vae, source, preprocessing, label, draft):
            add([_row(one, False) for one in batch], encoded := encode_batch(vae, pixels, levels, numbers))
            if flip and (train := [place for place, one in enumerate(batch) if one.split == "train"]):
                flipped = encode_batch(vae, pixels, np.flip(levels[train], 3).copy(), numbers[train])
                add([_row(batch[place], True) for place in train], flipped)
            labels += numbers.tolist()
            counts.update(one.split for one in batch)
        tag_latents(draft, vae.about, latent_shape=encoded.shape[2:], **scaling)
    splits = ", ".join(f"{counts[split]:,} {split}" for split in SPLITS if counts[split])
    flips = " Each training image is there flipped too." if flip else ""
    say(f"Encoded {splits} images to {out}, as latents of {' x '.join(map(str, encoded.shape[2:]))}.{flips}")
    _say_caveats(source, labels, out, "latents")


def _row(one: Decoded, flipped: bool) -> dict[str, Any]:
    texts = {"path": one.item.path, "split": one.split, "label": one.item.label, "caption": one.item.caption}
    return {name: printable(text) or None for name, text in texts.items()} | {"flipped": flipped}


def _open_encoder(model: str, trust: bool) -> VAE:
    if exported := autoencoder_folder(Path(model).expanduser()):
        return read_diffusers(exported).to(project_device())
    return open_model(model, trust)


def _say_caveats(source: Source, labels: list[int], out: Path, written: str) -> None:
    if len(labels) < source.count:
        say(f"Left out {source.count - len(labels):,} of the files: see {out / MANIFEST}.")
    if len(set(labels)) > 1:
        say(LEAK.format(written))


def _at_size(vae: VAE, size: int | None, own: bool | None) -> Preprocessing:
    """Return how the model reads images, with the side that --size gives in place of its own size."""
    if size is None:
        return Preprocessing.of(vae.shape, vae.about)
    if own:
        raise UserError("--size resizes the images, and --own-size does not. Leave out one of them.")
    if not vae.any_size:
        raise UserError(f"This model takes only images of {vae.shape[1]} x {vae.shape[2]}. Leave out --size.")
    if size % (factor := math.ceil(vae.shape[1] / vae.latent_shape[-2])):
        raise UserError(f"This model makes each side {factor}x smaller, so --size must be a multiple of {factor}.")
    return Preprocessing.of((vae.shape[0], size, size), vae.about)


def _batches(
    vae: VAE, source: Source, preprocessing: Preprocessing, label: str | None, draft: Path
) -> Iterator[tuple[list[Decoded], np.ndarray, Tensor]]:
    """Yield the readable images in batches, with their pixels and the model's numbers for their classes."""
    numbers = {name: label_of(vae, name, label) for name in source.classes or [""]}
    images, count = _readable(source, preprocessing, draft / MANIFEST), 1
    if not preprocessing.keeps_size:
        count = max(1, vae.batch_size * math.prod(vae.shape) // math.prod(preprocessing.shape))
    while batch := list(islice(images, count)):
        names = [one.item.label for one in batch]
        own = [numbers[name] if name in numbers else label_of(vae, name, label) for name in names]
        yield batch, np.stack([one.pixels for one in batch]), torch.tensor(own)


def _at_own_size(vae: VAE, source: Source, asked: bool | None) -> bool:
    """Decide whether to keep the images' sizes. Unless that is asked for, their latents must still make one array."""
    if not (keeps_size(vae, asked) and source.sizes.keys() - {vae.shape[1:]}):
        return False
    if not asked and len(source.sizes) > 1:
        say("These images differ in size. To encode each at its own, in a file of its own, add --own-size.")
    return asked or len(source.sizes) == 1


def _readable(source: Source, preprocessing: Preprocessing, manifest: Path) -> Iterator[Decoded]:
    """Yield the images that can be read, and write a manifest with a row for every file."""
    say_preprocessing([source], preprocessing)
    count = 0
    with manifest.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["path", "status", "index", "label"])
        for one in progress("Encoding", read_items(source, preprocessing), source.count, " images"):
            path, label, readable = printable(one.item.path), printable(one.item.label), one.status == "ok"
            table.writerow([inert(path, "./"), one.status, count if readable else "", inert(label, "'")])
            if readable:
                if preprocessing.keeps_size and one.pixels.shape[1:] not in source.sizes:
                    raise UserError(f"{path} is not of the size that its header gives. Save it again.")
                count += 1
                yield one
    if not count:
        raise UserError("None of the files could be read as an image. Check the path.")
