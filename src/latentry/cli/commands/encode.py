"""The `encode` command."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from latentry.cli.commands import own_size
from latentry.console import say
from latentry.data.latents import LABELS, tag_latents
from latentry.data.manifest import build_manifest, write_manifest
from latentry.data.opening import fetch_for_model, open_images
from latentry.errors import UserError
from latentry.export.latents import encode_to_file
from latentry.export.parquet import TABLE, write_embeddings
from latentry.fileio import new_files
from latentry.models.saved import load_vae
from latentry.project.device import project_device
from latentry.tracking.locate import model_folder


def encode(model: str, source: str, out: Path, parquet: bool, own: bool | None, label: str | None, trust: bool) -> None:
    if parquet and own:
        raise UserError("--parquet needs embeddings of one length, so it resizes the images. Leave out --own-size.")
    with model_folder(model) as folder:
        vae = load_vae(folder, trust).to(project_device())
    with new_files(out) as draft, ExitStack() as stack:
        if own_size.encodes_at_own_size(vae, opened := open_images(source, stack), False if parquet else own):
            own_size.encode(vae, opened, out, label)
            return
        fetched = fetch_for_model(opened, vae.shape, vae.about.get("bit_depth"), draft / "fetched")
        readable = fetched.rows["status"] == 0
        labels = vae.known_classes.for_images(fetched.rows["label"][readable], fetched.classes, label)
        manifest = build_manifest(fetched)[["status", "index", "label"]]
        manifest["status"] = np.asarray(fetched.statuses)[fetched.rows["status"]]
        manifest["index"] = np.where(readable, (readable.cumsum() - 1).astype(str), "")
        write_manifest(manifest, fetched.paths(), draft / "manifest.csv")
        rows = (image for image, ok in zip(fetched.images, readable, strict=True) if ok)
        encode_to_file(vae, rows, labels, draft / "latents.npy")
        tag_latents(draft, vae.about)
        if vae.classes:
            np.save(draft / LABELS, labels.numpy())
        if parquet:
            write_embeddings(vae, fetched, np.load(draft / "latents.npy", "r")[:, 0], draft / TABLE)
        shutil.rmtree(fetched.folder)
    left_out = f" {(~readable).sum():,} could not be read: see {out / 'manifest.csv'}." if not readable.all() else ""
    say(f"Encoded {readable.sum():,} images to {out / 'latents.npy'}{f' and {out / TABLE}' * parquet}.{left_out}")
