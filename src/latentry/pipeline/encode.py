"""Encode the training and validation images, for the denoiser to train on."""

from latentry.console import progress
from latentry.data.pixels import FixedPixels
from latentry.data.prepared import Prepared
from latentry.export.latents import encode_batch, latents_writer, tag_latents
from latentry.models.saved import load_vae
from latentry.project import paths
from latentry.project.device import project_device


def run() -> None:
    vae, data = (
        load_vae(paths.need(paths.AUTOENCODER, "diffusion pull")).to(project_device()),
        Prepared.open(paths.PREPARED),
    )
    for split in ("train", "validation"):
        images, pixels = data.split(split)["images"], FixedPixels(vae.pixels)
        labels = vae.known_classes.for_images(data.split(split)["labels"], data.classes)
        with latents_writer(paths.LATENTS / f"{split}.npy") as add:
            for start in progress("Encoding", range(0, len(images), vae.batch_size), unit=" batches"):
                rows = slice(start, start + vae.batch_size)
                add(encode_batch(vae, pixels, images[rows], labels[rows]))
    # So that DVC trains a conditional denoiser again if only the labels change.
    tag_latents(paths.LATENTS, vae.about, labels=data.labels_fingerprint("train") + data.labels_fingerprint())
