"""`reconstruct`, `encode` and `decode` on images at their own sizes, one image at a time."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from latentry.console import progress, say
from latentry.data.fetched import printable, read_items
from latentry.data.images import OWN_SIZE
from latentry.data.latents import read_sized_latents, sized_latents_writer
from latentry.data.manifest import write_manifest
from latentry.data.opening import readable_images, say_preprocessing
from latentry.data.pixels import FixedPixels
from latentry.data.source import Item, Source
from latentry.errors import UserError
from latentry.fileio import new_files
from latentry.models.vae import VAE
from latentry.reporting.grids import pairs_in_rows, to_image

PIXELS_SHOWN = 32_000_000  # by `reconstruct`, whose one PNG holds twice as many


def keeps_size(vae: VAE, asked: bool | None) -> bool:
    """As --own-size or --resize says. By default, a model is used as it was trained."""
    if asked and not vae.any_size:
        raise UserError(
            f"This model takes only images of {vae.shape[1]} x {vae.shape[2]}. Leave out --own-size, or train a "
            "model.network that takes any size, such as autoencoder-kl."
        )
    return vae.any_size and bool(vae.about.get("own_resolution")) if asked is None else asked


def encodes_at_own_size(vae: VAE, source: Source, asked: bool | None) -> bool:
    """Unless it is asked for, only where the latents still make one array."""
    others = source.sizes.keys() - {vae.shape[1:]}
    if not (keeps_size(vae, asked) and others):
        return False
    if not asked and len(source.sizes) > 1:
        say("These images differ in size. To encode each at its own, in a file of its own, add --own-size.")
    return asked or len(source.sizes) == 1


def reconstructed(vae: VAE, sources: list[str], count: int, given: str | None) -> Image.Image:
    _show_tiles(vae)
    pairs: list[tuple[Image.Image, Image.Image]] = []
    fixed, room = FixedPixels(vae.pixels), PIXELS_SHOWN
    with ExitStack() as stack, progress("Reconstructing", unit=" images") as bar:
        for one in readable_images(sources, (vae.shape[0], *OWN_SIZE), vae.about.get("bit_depth"), stack):
            if (room := room - one.pixels[0].size) < 0 and pairs:
                say(f"One PNG has room for only the first {len(pairs):,}. `encode` and `decode` take any number.")
                break
            x = fixed(one.pixels[None])
            pairs.append((to_image(x[0]), to_image(vae.reconstruct(x, label_of(vae, one.item, given))[0])))
            bar.update()
            if len(pairs) == count:
                break
    return pairs_in_rows(pairs)


@torch.no_grad()
def encode(vae: VAE, source: Source, out: Path, given: str | None) -> None:
    shape, bit_depth, fixed = (vae.shape[0], *OWN_SIZE), vae.about.get("bit_depth"), FixedPixels(vae.pixels)
    say_preprocessing([source], shape, bit_depth)
    _show_tiles(vae)
    rows, count, together = [], 0, len(source.sizes) == 1
    with new_files(out) as draft:
        with sized_latents_writer(draft, vae.about, together) as add:
            for one in progress("Encoding", read_items(source, shape, bit_depth), source.count, " images"):
                readable = one.status == "ok"
                rows.append((printable(one.item.path), one.status, str(count) * readable, printable(one.item.label)))
                if readable and one.pixels.shape[1:] not in source.sizes:
                    raise UserError(f"{rows[-1][0]} is not of the size that its header gives. Save it again.")
                if readable:
                    q = vae.encode(fixed(one.pixels[None]), label := label_of(vae, one.item, given))
                    add(torch.cat([q.centre, q.stddev]).cpu().numpy(), one.pixels.shape[1:], label)
                    count += 1
            if not count:
                raise UserError("None of the files could be read as an image. Check the path.")
        manifest = pd.DataFrame(rows, columns=["path", "status", "index", "label"])
        write_manifest(manifest, manifest.pop("path"), draft / "manifest.csv")
    left_out = f" {len(rows) - count:,} could not be read: see {out / 'manifest.csv'}." * (count < len(rows))
    say(f"Encoded {count:,} images at their own size to {out / ('latents.npy' if together else 'latents')}.{left_out}")


def decode(vae: VAE, folder: Path, out: Path, given: str | None) -> None:
    _show_tiles(vae)
    count, latents = read_sized_latents(
        folder, vae.about, lambda size: (vae.latent_shape[0], *vae.tiling.positions(size))
    )
    with new_files(out) as draft:
        for row, (latent, size, label) in enumerate(progress("Decoding", latents, count, " images")):
            to_image(vae.decode_mean(latent[:1], labels=given or label, size=size)[0]).save(draft / f"{row:06}.png")
    say(f"Wrote {count:,} images to {out}.")


def _show_tiles(vae: VAE) -> None:
    vae.tiling.watch = lambda tiles: progress("Tiles", tiles, unit=" tiles")


def label_of(vae: VAE, item: Item, given: str | None) -> int:
    """Its class or else the `given` one, as the model numbers them. -1 for a model without classes."""
    return int(vae.known_classes.for_images(np.zeros(1, int), [printable(item.label)] if item.label else [], given))
