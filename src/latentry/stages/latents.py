"""Encode images to latents: the `encode` command, and the diffusion recipe's encode stage."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from latentry import project
from latentry.console import progress, say
from latentry.data.fetched import Fetched, write_fetched
from latentry.data.latents import tag_latents, write_latents
from latentry.data.manifest import build_manifest, write_manifest
from latentry.data.pixels import FixedPixels
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.models.saved import load_vae
from latentry.models.vae import VAE
from latentry.stages.fetch import open_source, say_preprocessing
from latentry.stages.locate import model_folder
from latentry.stages.outputs import new_files
from latentry.training.hardware import pick_device


def encode_splits() -> None:
    vae, data = load_vae(project.need(project.AUTOENCODER, "diffusion pull")).to(pick_device()), Prepared.open()
    for split in ("train", "validation"):
        images = data.images(split)
        _encode(vae, images, len(images), project.LATENTS / f"{split}.npy")
    tag_latents(project.LATENTS, vae.about)


def encode(model: str, source: str, out: Path) -> None:
    with model_folder(model) as folder:
        vae = load_vae(folder).to(pick_device())
    with new_files(out) as draft, ExitStack() as stack:
        opened = open_source(source, stack).for_inference()
        say_preprocessing([opened], vae.shape, bit_depth := vae.about.get("bit_depth"))
        with progress("Decoding", total=opened.count, unit=" images") as bar:
            write_fetched(opened, vae.shape, draft / "fetched", bar.update, bit_depth)
        fetched = Fetched.open(draft / "fetched")
        readable = fetched.rows["status"] == 0
        if not readable.any():
            raise UserError(f"None of the files in {source} could be read.")
        manifest = build_manifest(fetched)[["status", "index", "label"]]
        manifest["status"] = np.asarray(fetched.statuses)[fetched.rows["status"]]
        manifest["index"] = np.where(readable, (readable.cumsum() - 1).astype(str), "")
        write_manifest(manifest, fetched.paths(), draft / "manifest.csv")
        rows = (image for image, ok in zip(fetched.images, readable, strict=True) if ok)
        _encode(vae, rows, int(readable.sum()), draft / "latents.npy")
        tag_latents(draft, vae.about)
        shutil.rmtree(fetched.folder)
    left_out = f" {(~readable).sum():,} could not be read: see {out / 'manifest.csv'}." if not readable.all() else ""
    say(f"Encoded {readable.sum():,} images to {out / 'latents.npy'}.{left_out}")


def _encode(vae: VAE, images: Iterable[np.ndarray], count: int, path: Path) -> None:
    fixed, rows = FixedPixels(vae.pixels), iter(images)

    @torch.no_grad()
    def batches() -> Iterator[np.ndarray]:
        with progress("Encoding", total=count, unit=" images") as bar:
            while some := list(islice(rows, vae.batch_size)):
                q = vae.encode(fixed(np.stack(some)).to(vae.device))
                bar.update(len(some))
                yield torch.stack([q.centre, q.stddev], 1).cpu().numpy()

    write_latents(path, batches(), count, vae.latent_shape)
