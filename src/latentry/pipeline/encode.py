"""diffusion encode: the latents of the training and validation images."""

from latentry.data.latents import tag_latents
from latentry.data.prepared import Prepared
from latentry.export.latents import encode_to_file
from latentry.models.saved import load_vae
from latentry.project import paths
from latentry.project.device import project_device


def run() -> None:
    vae, data = load_vae(paths.need(paths.AUTOENCODER, "diffusion pull")).to(project_device()), Prepared.open()
    for split in ("train", "validation"):
        labels = vae.known_classes.for_images(data.labels(split), data.classes)
        encode_to_file(vae, data.images(split), labels, paths.LATENTS / f"{split}.npy")
    # So that DVC trains a conditional denoiser again if only the labels change.
    tag_latents(paths.LATENTS, vae.about, labels=data.labels_fingerprint("train") + data.labels_fingerprint())
