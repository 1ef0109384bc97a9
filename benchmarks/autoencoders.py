"""Run in a latent-diffusion project on photographs: autoencoders side by side on its test images.

A model is a saved model's folder, a published AutoencoderKL's name, or `pca` for PCA of patches with four components
for each 4 x 4 pixels. Reconstructions are of the posteriors' centres.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import latentry
from latentry.components.dinov2 import Dinov2
from latentry.config.schema import Model
from latentry.data.images import fit
from latentry.data.prepared import Prepared
from latentry.metrics.kernel_distance import kid, paired_pseudovalues
from latentry.metrics.kid import random_crops
from latentry.metrics.lpips import Lpips
from latentry.metrics.pca import PCA
from latentry.metrics.psnr import psnr
from latentry.metrics.sampling import stderr
from latentry.metrics.ssim import ssim
from latentry.models.build import initial_vae

FEWEST_CROPS, SHOWN, ENLARGED = 500, 48, 4


def reconstructor(name, data):
    train = data.split("train")["images"]
    if name == "pca":
        rows, columns = train.shape[2] // 4, train.shape[3] // 4
        return PCA(train, 4 * rows * columns, (rows, columns)).reconstruct
    if Path(name).is_dir():
        return latentry.load(name).reconstruct
    return (
        initial_vae(Model(network="autoencoder-kl", pretrained=name), train.shape[1:], "levels", 0).eval().reconstruct
    )


def pixels(path):
    return np.asarray(Image.open(path).convert("RGB"))


def table(columns, rows):
    print(f"\n| Model | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows:
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def fidelity(x, made, lpips):
    distance = torch.cat([lpips(a, b) for a, b in zip(x.split(1), made.split(1), strict=True)])
    return f"{psnr(x, made).mean():.2f} dB", f"{ssim(x, made).mean():.3f}", f"{distance.mean():.3f}"


def kid_rows(test, made):
    """On the same crops for all. The difference from the first model is paired, so its error is the smaller."""
    count, dinov2 = -(-FEWEST_CROPS // len(test)), Dinov2()
    real, first = dinov2(random_crops(test, count, np.random.default_rng(0))), None
    for name, images in made.items():
        features = dinov2(random_crops(images, count, np.random.default_rng(0)))
        each = paired_pseudovalues(real, features)
        first = each if first is None else first
        difference = f"{(each - first).mean():+.3f} ± {stderr(each - first):.3f}"
        yield name, ["{:.3f} ± {:.3f}".format(*kid(real, features, paired=True)), difference, str(count * len(test))]


def save_crops(sets, path):
    """A row for each set, and a column for the middle of each of the first images."""
    top, left = ((side - SHOWN) // 2 for side in sets[0].shape[2:])
    grid = torch.cat([torch.cat(list(x[:8, :, top : top + SHOWN, left : left + SHOWN]), 2) for x in sets], 1)
    image = Image.fromarray((grid * 255).round().byte().permute(1, 2, 0).numpy())
    image.resize((ENLARGED * image.width, ENLARGED * image.height), Image.Resampling.NEAREST).save(path)


@torch.no_grad()
def main(options):
    data, lpips = Prepared.open(Path("data/prepared")), Lpips()
    test = torch.from_numpy(data.split(options.split)["images"]) / 255
    models = {name: reconstructor(name, data) for name in options.models}
    made = {name: reconstruct(test) for name, reconstruct in models.items()}
    if options.crops:
        save_crops([test, *made.values()], options.crops)
    print(f"{len(test)} {options.split} images")
    table(["PSNR", "SSIM", "LPIPS"], ((name, fidelity(test, images, lpips)) for name, images in made.items()))
    if options.other:
        other = torch.from_numpy(np.stack([fit(pixels(path), test.shape[1:]) for path in options.other])) / 255
        print(f"\n{len(other)} other images")
        table(
            ["PSNR", "SSIM", "LPIPS"], ((name, fidelity(other, model(other), lpips)) for name, model in models.items())
        )
    if options.kid:
        table(["KID", "Less the first", "Crops"], kid_rows(test, made))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["models/vae", "pca"])
    parser.add_argument("--split", choices=["validation", "test"], default="test")
    parser.add_argument("--other", nargs="+", type=Path, help="photographs from elsewhere, to score as well")
    parser.add_argument("--kid", action="store_true", help=f"also give KID, on at least {FEWEST_CROPS} crops")
    parser.add_argument("--crops", type=Path, help="a PNG file to write enlarged crops to")
    main(parser.parse_args())
