"""Run in a finished latent-diffusion project: its test PSNR beside patch PCA of the same latent size.

The PCA is fitted on the project's training images. --pretrained NAME adds an AutoencoderKL from huggingface.co.
"""

import argparse

import torch
from torch.nn import functional as F

import latentry
from latentry.config.schema import Model, Params
from latentry.data.prepared import Prepared
from latentry.evaluation.splits import image_metrics
from latentry.metrics.psnr import psnr
from latentry.metrics.ssim import ssim
from latentry.models.build import initial_vae


def patch_pca(train, test, side, components):
    patches = F.pixel_unshuffle(train, side).movedim(1, -1).flatten(0, 2).double()
    mean, axes = patches.mean(0), torch.linalg.eigh(patches.T.cov()).eigenvectors[:, -components:]
    centred = F.pixel_unshuffle(test, side).movedim(1, -1).double() - mean
    images = F.pixel_shuffle((centred @ axes @ axes.T + mean).movedim(-1, 1), side).clamp(0, 1).float()
    return {"psnr": psnr(test, images).mean(), "ssim": ssim(test, images).mean()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pretrained")
name = parser.parse_args().pretrained
vae, data = latentry.load("models/vae"), Prepared.open()
test, side = data.images("test"), vae.shape[1] // vae.latent_shape[1]
rows = {
    "latentry": image_metrics(vae, test, data.labels("test"), Params()),
    "Patch PCA": patch_pca(
        torch.from_numpy(data.images("train")) / 255, torch.from_numpy(test) / 255, side, vae.latent_shape[0]
    ),
}
if name:
    theirs = initial_vae(Model(network="autoencoder-kl", pretrained=name), vae.shape, "levels", 0).eval()
    rows[name] = image_metrics(theirs, test, data.labels("test"), Params())
print(f"{len(test)} test images, {side}x smaller a side, {vae.latent_shape[0]} channels\n")
print("| Model | PSNR | SSIM |\n|---|--:|--:|")
for label, metrics in rows.items():
    print(f"| {label} | {metrics['psnr']:.2f} dB | {metrics['ssim']:.3f} |")
