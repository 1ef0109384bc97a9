"""The latent-diffusion recipe on Fashion-MNIST with and without the equivariance term, under the same short budget.

The equivariance error is that of Kouzelis et al. 2025: the squared distance between the transformed latent and the
latent of the transformed image, over the latter's squared norm. Latents are first centred, channel by channel.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
import torch

import latentry
from latentry.components.losses.equivariance import resized
from latentry.data.catalogue import IDX_FILES
from latentry.data.named import read_idx
from latentry.data.prepared import Prepared

IMAGES = 10_000
SETTINGS = {
    **{"data.size": 32, "train.batch_size": 16, "train.max_steps": 600, "selection.rule": "distortion"},
    **{"evaluate.metrics": "[]", "train_2d.steps": 20, "denoiser.width": 32, "denoiser.batch_size": 64},
    **{"denoiser.steps": 1000, "generate.images": 400, "generate.steps": 20},
}
ROTATIONS = [lambda x, turns=turns: x.rot90(turns, (2, 3)) for turns in (1, 2, 3)]
SCALINGS = [lambda x, by=by: resized(x, [round(by * side) for side in x.shape[2:]]) for by in (0.25, 0.5, 0.75)]


@torch.no_grad()
def equivariance_error(vae, x, transforms):
    z = vae.encode(x).centre
    mean, errors = z.mean((0, 2, 3), keepdim=True), []
    for transform in transforms:
        target = vae.encode(transform(x).clamp(0, 1)).centre
        errors.append((transform(z) - target).square().sum((1, 2, 3)) / (target - mean).square().sum((1, 2, 3)))
    return torch.cat(errors).mean()


def row(weight, source, out):
    if not (folder := out / f"weight-{weight}").exists():
        settings = SETTINGS | {"data.source": source, "objective.losses": f"{{equivariance: {weight}}}"}
        options = [f"--set={name}={value}" for name, value in settings.items()]
        subprocess.run(["latentry", "init", folder, "--recipe", "latent-diffusion", *options], check=True)
    subprocess.run(["dvc", "repro", "generate"], cwd=folder, check=True)
    vae = latentry.load(folder / "models/vae")
    x = torch.from_numpy(Prepared.open(folder / "data/prepared").split("test")["images"][:256]) / 255
    test = json.loads((folder / "reports/metrics.json").read_text())["test"]
    samples = json.loads((folder / "reports/diffusion/metrics.json").read_text())["dinov2"]["diffusion"]
    errors = " | ".join(f"{equivariance_error(vae, x, transforms):.3f}" for transforms in (ROTATIONS, SCALINGS))
    return f"| {weight} | {errors} | {test['psnr']:.2f} dB | {samples['kid']:.2f} ± {samples['kid_stderr']:.2f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="its archives")
    parser.add_argument("--out", type=Path, default=Path("build/equivariance"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    _, images, _ = read_idx([options.fashion / f"{file}.gz" for file in IDX_FILES[:2]])[0]
    np.save(source := options.out.resolve() / "fashion.npy", images[:IMAGES])
    rows = [row(weight, source, options.out) for weight in (0, 1)]
    print(
        "\n| Weight | Error, turned | Error, shrunk | PSNR | KID of samples |\n|--:|--:|--:|--:|--:|", *rows, sep="\n"
    )
