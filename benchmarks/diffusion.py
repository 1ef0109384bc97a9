"""Measure latent diffusion: which cheap metric ranks autoencoders, classes of samples, colours, and the export's cost.

--project is a latent-diffusion project. `rank` needs `dvc repro prepare`, `colours` and `export` need
`dvc repro train`, and `classes` needs a conditional denoiser.
"""

import argparse
import contextlib
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import nn
from torch.nn import functional as F

import latentry
from latentry.config.file import read_params
from latentry.data.batches import random_crops
from latentry.data.prepared import Prepared
from latentry.data.split import subset
from latentry.diffusion.denoiser import LatentDiffusion
from latentry.diffusion.plan import DenoiserPlan
from latentry.export.as_autoencoder_kl import as_autoencoder_kl
from latentry.export.diffusers import export_cost
from latentry.metrics.mixture_kid import SAMPLES, MixtureKid
from latentry.metrics.psnr import psnr
from latentry.metrics.sample_kid import SampleKid
from latentry.metrics.sampling import posteriors
from latentry.models.classes import NO_CLASSES
from latentry.project.inputs import config_for
from latentry.reporting.grids import image_grid
from latentry.training.run import TrainingRun
from latentry.training.vae_run import VaeRun

SHORT = {"train.epochs": None, "train.max_steps": 700, "objective.losses": {}, "selection.rule": "psnr"}
SHORT |= {"model.width": 16, "model.conditional": False, "train.ema": None, "denoiser.steps": 1000}
CHANNELS_AND_BETAS = [(4, 0.5), (16, 0.5), (4, 32), (2, 0.5), (16, 16)]
HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")


def floats(levels):
    return torch.tensor(levels) / 255


@torch.no_grad()
def latents_of(vae, split):
    return {"posteriors": torch.cat([torch.stack([q.mean, q.stddev], 1) for _, q in posteriors(vae, split)])}


def midpoints(vae, train, among=600):
    """Decode the point halfway from each of some latents to its nearest neighbour."""
    latents = latents_of(vae, subset(train, among))["posteriors"][:, 0]
    rows = torch.linspace(0, len(latents) - 1, SAMPLES).round().long()
    nearest = torch.cdist(latents[rows].flatten(1), latents.flatten(1)).topk(2, largest=False).indices[:, 1]
    return vae.decode_mean((latents[rows] + latents[nearest]) / 2)


def rank(data, out):
    """Train short autoencoders and a short denoiser on each, and score all on validation images."""
    train, validation, kid = data.split("train"), data.split("validation"), SampleKid(SAMPLES)
    some, rows = floats(subset(train, SAMPLES)["images"]), []
    print(
        "| Channels | Beta | PSNR | KID of reconstructions | of midpoints | of a mixture | of samples |\n|" + "--:|" * 7
    )
    for channels, beta in CHANNELS_AND_BETAS:
        changes = SHORT | {"model.latent_size": channels, "objective.beta": beta}
        params = config_for(read_params(Path("params.yaml")).replace(changes), data)
        run = VaeRun(params, train, subset(validation, 16))
        list(run.epochs())
        vae = run.finished_model(data)
        vae.save(out / f"autoencoder-{channels}-{beta}")
        mean, std = (vae.about["latents"][key] for key in ("mean", "std"))
        plan = DenoiserPlan(params, latents_of(vae, train), latents_of(vae, validation), mean, std, NO_CLASSES)
        list(TrainingRun([plan], params.seed).epochs())
        plan.denoiser.steps = 16
        with torch.no_grad():
            samples, again = LatentDiffusion(plan.denoiser, vae).sample(SAMPLES, 0), vae.reconstruct(some)
            values = [kid.against(images, validation["images"]) for images in (again, midpoints(vae, train), samples)]
            values.insert(2, MixtureKid()(vae, validation, train)["mixture_kid"])
        rows.append([float(psnr(some, again).mean()), *(each.mean() for each in values)])
        kids = " | ".join(f"{each.mean():.0f} ± {each.std() / len(each) ** 0.5:.0f}" for each in values)
        print(f"| {channels} | {beta} | {rows[-1][0]:.1f} dB | {kids} |", flush=True)
        image_grid(samples[:12], 12).save(out / f"samples-{channels}-{beta}.png")
    *measures, truth = np.array(rows).T * [[-1], [1], [1], [1], [1]]
    print("| Spearman's correlation | |", " | ".join(f"{spearmanr(one, truth)[0]:.2f}" for one in measures), "| |")


def classifier(train, count, steps=700):
    """Train a small convolutional classifier on real images, shifted at random."""
    images, labels = floats(train["images"]), torch.tensor(train["labels"]).long()
    layers, widths = [], (images.shape[1], 16, 32, 64, 64)
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Dropout(0.3), nn.Linear(1024, count))
    optimiser, generator = torch.optim.AdamW(network.parameters(), weight_decay=0.05), torch.Generator().manual_seed(0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps)
    for rows in torch.randint(len(images), (steps, 32)):
        shifted = random_crops(F.pad(images[rows], (4, 4, 4, 4), "replicate"), images.shape[-1], generator)
        optimiser.zero_grad()
        F.cross_entropy(network(shifted), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def classes(data, out):
    """Say how often a classifier of real images finds the class that a sample was asked for."""
    network, test = classifier(data.split("train"), len(data.classes)), data.split("test")
    right = (network(floats(test["images"])).argmax(1).numpy() == test["labels"]).mean()
    print(f"Real test images: {right:.1%} of {len(test['labels'])}")
    model, labels = latentry.load("models/denoiser"), torch.arange(200) % len(data.classes)
    model.sampler.steps = read_params(Path("params.yaml")).generate.steps
    for guidance in (1, model.sampler.guidance):
        model.sampler.guidance = guidance
        samples = model.sample(len(labels), 0, labels=labels)
        print(f"Samples at guidance {guidance:g}: {(network(samples).argmax(1) == labels).float().mean():.1%} of 200")
        image_grid(samples[: 4 * len(data.classes)], len(data.classes)).save(out / f"classes-{guidance:g}.png")


def colours(data, out):
    """Say how much of each hue's chroma the reconstructions of test images keep, among strongly coloured pixels."""
    x = floats(subset(data.split("test"), 256)["images"])
    again = latentry.load("models/vae").reconstruct(x)
    axes = torch.exp(2j * torch.pi * torch.arange(3) / 3).view(3, 1, 1)
    real, made = ((images * axes).sum(1) for images in (x, again))
    hues = (real.angle() * 3 / torch.pi).round().long() % 6
    for number, name in enumerate(HUES):
        if (chosen := (hues == number) & (real.abs() > 0.25)).any():
            kept = (made[chosen] / real[chosen]).real.mean()
            print(f"{name}: {kept:.0%} kept, in {chosen.float().mean():.2%} of the pixels")
    image_grid(torch.stack([x, again], 1)[:: max(1, len(x) // 48)].flatten(0, 1), 12).save(out / "colours.png")


def export(data, out):
    """Compare the exported AutoencoderKL with the native network, on one image and then on a larger one."""
    vae = latentry.load("models/vae")
    exported = as_autoencoder_kl(vae.network.autoencoder, max(vae.shape[1:]))
    for side in (64, 128, 256):
        vae.shape = (vae.shape[0], side, side)
        print(
            "{side} pixels: {exported:,} parameters for {native:,}, {ratio:.1f} times as long".format(
                side=side, **export_cost(vae, exported)
            )
        )


if __name__ == "__main__":
    commands = {one.__name__: one for one in (rank, classes, colours, export)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", choices=commands)
    parser.add_argument("--project", type=Path, default=Path(), help="the project's folder")
    parser.add_argument("--out", type=Path, default=Path("build/diffusion"), help="where the image grids go")
    options = parser.parse_args()
    (out := options.out.resolve()).mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    with contextlib.chdir(options.project):
        for name in options.commands:
            commands[name](Prepared.open(Path("data/prepared")), out)
