"""Run the `folder` recipe on several sets of images, with Pythae beside it.

The folder `data` holds the sources that SOURCES names. Nothing is set but the source and the size, unless --set says
so. Each run gets a project under --out, with samples.png and a report that are worth opening. A finished run is not
repeated. Every number is of the test split.
"""

import argparse
import json
import os
import re
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import torch
from common import hardware
from samples_peer import pythae_samples
from torch import nn
from torch.nn import functional as F

import latentry
from latentry.data.prepared import Prepared
from latentry.metrics.sample_kid import SampleKid
from latentry.metrics.sampling import stderr
from latentry.reporting.grids import image_grid

SOURCES = {
    "hands": ("hand-signs.zip", 64),
    "emoji": ("emoji.zip", 64),
    "cifar": ("cifar10-lossless-5k.npz", 32),
    "frey": ("frey-faces.npz", None),
    "photos": ("photos", 64),
    "hands-100": ("hand-signs.zip", None),
}
JUDGE_STEPS, JUDGE_BATCH, JUDGED = 800, 32, 1000
COLUMNS = 16


def finished_project(name, options):
    """Run the pipeline unless that is done, and return its folder, its minutes and the cores that it could use."""
    source, size = SOURCES[name]
    folder = options.out / re.sub(r"[{}]", "_", "-".join([name, *options.set]))  # DVC fails on braces in a path
    if not folder.exists():
        settings = [f"data.source={(options.data / source).resolve()}", f"data.size={size or 'null'}", *options.set]
        subprocess.run(
            ["latentry", "init", folder, "--recipe", "folder", *(f"--set={s}" for s in settings)], check=True
        )
    if not (cost := folder / "cost.json").exists():
        start = time.perf_counter()
        subprocess.run(["dvc", "repro"], cwd=folder, check=True)
        cost.write_text(json.dumps([(time.perf_counter() - start) / 60, len(os.sched_getaffinity(0))]))
    return folder, *json.loads(cost.read_text())


def draw(vae, test, file):
    """Draw four rows of samples, and three of morphs between test images."""
    ends = vae.encode(test[:: len(test) // 6][:6]).centre.unflatten(0, (2, 3))
    morphs = [vae.decode_mean(a.lerp(b, torch.linspace(0, 1, COLUMNS)[:, None])) for a, b in zip(*ends, strict=True)]
    image_grid(torch.cat([vae.sample(4 * COLUMNS, 0), *morphs]), COLUMNS).save(file)


@torch.enable_grad()
def classifier(train):
    """Train a small convolutional classifier, which shares nothing with the model but the training images."""
    torch.manual_seed(0)
    images, labels = torch.tensor(train["images"]), torch.tensor(train["labels"]).long()
    widths, layers = (images.shape[1], 16, 32, 64, 128), []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    judge = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(512, int(labels.max()) + 1))
    optimiser = torch.optim.AdamW(judge.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, JUDGE_STEPS)
    for rows in torch.randint(len(images), (JUDGE_STEPS, JUDGE_BATCH)):
        shifted = images[rows].roll(torch.randint(-4, 5, (2,)).tolist(), (2, 3))
        optimiser.zero_grad()
        F.cross_entropy(judge(shifted / 255), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return judge.eval()


def class_accuracies(vae, data):
    """Return the share of samples that the classifier gives the class asked for, and its accuracy on real images."""
    judge, test = classifier(data.split("train")), data.split("test")
    asked = torch.arange(JUDGED) % len(vae.sample_classes)
    pairs = (vae.sample(JUDGED, 0, labels=asked), asked), (torch.tensor(test["images"]) / 255, test["labels"])
    return [
        (judge(images).argmax(1) == torch.tensor(labels.tolist())).float().mean().item() for images, labels in pairs
    ]


def kid(metric, samples, images):
    values = metric.against(samples, images)
    return f"{values.mean():.1f} ± {stderr(values):.1f}"


@torch.no_grad()
def report(name, options):
    folder, minutes, cores = finished_project(name, options)
    vae, data = latentry.load(folder / "models/vae"), Prepared.open(folder / "data/prepared")
    metrics, test = json.loads((folder / "reports/metrics.json").read_text()), data.split("test")["images"]
    draw(vae, torch.tensor(test) / 255, folder / "samples.png")
    print(f"\n{folder.name}: {len(test):,} test images, {minutes:.1f} minutes on {cores} cores. {hardware()}")
    for key, value in metrics["test"].items():
        if key.startswith(("sample", "probe_acc", "nearest", "neighbour", "psnr")) and value is not None:
            print(f"  {key}: {value:.3f}")
    for baseline, values in metrics["baselines"].items():
        shown = (f"{key[5:]} {value:.3f}" for key, value in values.items() if key.startswith("test_") and value)
        print(f"  {baseline}: {', '.join(shown)}")
    if "sample_kid" not in metrics["test"]:
        metric = SampleKid()
        print(f"  sample_kid: {kid(metric, vae.sample(metric.sample_count, 0), test)}")
    if vae.sample_classes:
        print("  samples given their class: {:.1%}, real images: {:.1%}".format(*class_accuracies(vae, data)))
    if options.pythae:
        metric = SampleKid()
        samples = pythae_samples(data.split("train")["images"], minutes * cores, metric.sample_count)
        image_grid(samples[: 4 * COLUMNS], COLUMNS).save(folder / "pythae.png")
        print(f"  Pythae, trained for {minutes * cores:.1f} core-minutes: sample_kid {kid(metric, samples, test)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    parser.add_argument("--pythae", action="store_true", help="for colour images of 64 pixels, which its networks take")
    parser.add_argument("--out", type=Path, default=Path("build/samples"))
    given = parser.parse_args()
    for one in given.only:
        report(one, given)
