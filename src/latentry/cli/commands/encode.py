"""Encode a source's images as they are read, to a folder of latents or a table of embeddings."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from latentry.cli.commands.images import keeps_size, label_of, open_model, reading_shape
from latentry.console import progress, say
from latentry.data.fetched import printable, read_items
from latentry.data.manifest import write_manifest
from latentry.data.opening import open_images, say_preprocessing
from latentry.data.pixels import FixedPixels
from latentry.data.source import Decoded, Source
from latentry.errors import UserError
from latentry.export.latents import LABELS, LATENTS, encode_batch, latent_shape_at, latents_writer, tag_latents
from latentry.export.parquet import TABLE, embeddings_writer
from latentry.fileio import new_files
from latentry.models.vae import VAE

MANIFEST = "manifest.csv"
LEAK = (
    "Warning: this model is conditional, so its encoder is given each image's class, and the {} leak that class. "
    "A classifier of them will look better than it is. Give every image the same --class, or train with "
    "model.conditional: false."
)


def encode(
    model: str, name: str, out: Path, parquet: bool, latents: bool, own: bool | None, label: str | None, trust: bool
) -> None:
    if parquet and own:
        raise UserError("--parquet needs embeddings of one length, so it resizes the images. Leave out --own-size.")
    if not (parquet or latents):
        raise UserError("With --no-latents alone there is nothing to write. Add --parquet.")
    vae = open_model(model, trust)
    with new_files(out) as draft, ExitStack() as stack:
        source = open_images(name, stack)
        own = _at_own_size(vae, source, False if parquet else own)
        together = not own or len(source.sizes) == 1
        numbers = {name: label_of(vae, name, label) for name in source.classes or [""]}
        add_latents = stack.enter_context(latents_writer(draft / LATENTS, together)) if latents else None
        add_embeddings = stack.enter_context(embeddings_writer(vae, draft / TABLE)) if parquet else None
        pixels, labels, sizes = FixedPixels(vae.pixels), list[int](), []
        images = _readable(vae, source, own, draft / MANIFEST)
        while batch := list(islice(images, 1 if own else vae.batch_size)):
            names = [one.item.label for one in batch]
            labels += [numbers[name] if name in numbers else label_of(vae, name, label) for name in names]
            levels = np.stack([one.pixels for one in batch])
            encoded = encode_batch(vae, pixels, levels, torch.tensor(labels[-len(batch) :]))
            sizes.append(levels.shape[2:])
            if add_latents:
                add_latents(encoded)
            if add_embeddings:
                paths = [printable(one.item.path) for one in batch]
                add_embeddings(paths, list(map(printable, names)), encoded[:, 0])
        if latents:
            more: dict[str, Any] = {}
            if own:
                more = {"sizes": sizes, "latent_shape": latent_shape_at(vae, sizes[0]) if together else None}
            tag_latents(draft, vae.about, **more)
            if vae.classes:
                np.save(draft / LABELS, np.array(labels))
    files = {LATENTS if together else Path(LATENTS).stem: latents, TABLE: parquet}
    written = " and ".join(str(out / file) for file, wanted in files.items() if wanted)
    say(f"Encoded {len(labels):,} images{' at their own size' if own else ''} to {written}.")
    if len(labels) < source.count:
        say(f"Left out {source.count - len(labels):,} of the files: see {out / MANIFEST}.")
    if len(set(labels)) > 1:
        say(LEAK.format("embeddings" if parquet else "latents"))


def _at_own_size(vae: VAE, source: Source, asked: bool | None) -> bool:
    """Decide whether to keep the images' sizes. Unless that is asked for, their latents must still make one array."""
    if not (keeps_size(vae, asked) and source.sizes.keys() - {vae.shape[1:]}):
        return False
    if not asked and len(source.sizes) > 1:
        say("These images differ in size. To encode each at its own, in a file of its own, add --own-size.")
    return asked or len(source.sizes) == 1


def _readable(vae: VAE, source: Source, own: bool, manifest: Path) -> Iterator[Decoded]:
    """Yield the images that can be read, and then write a manifest with a row for every file."""
    shape, bit_depth = reading_shape(vae, own), vae.about.get("bit_depth")
    say_preprocessing([source], shape, bit_depth)
    rows, count = [], 0
    for one in progress("Encoding", read_items(source, shape, bit_depth), source.count, " images"):
        path, readable = printable(one.item.path), one.status == "ok"
        rows.append((path, one.status, str(count) if readable else "", printable(one.item.label)))
        if readable:
            if own and one.pixels.shape[1:] not in source.sizes:
                raise UserError(f"{path} is not of the size that its header gives. Save it again.")
            count += 1
            yield one
    if not count:
        raise UserError("None of the files could be read as an image. Check the path.")
    table = pd.DataFrame(rows, columns=["path", "status", "index", "label"])
    write_manifest(table, table.pop("path"), manifest)
