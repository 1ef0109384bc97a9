"""Time a training step of the convolutional recipes, beside a plain eager loop and the convolution rate.

Both sides train the recipe's model on its losses, all switched on, at its batch size and precision, on random images of
64 x 64 pixels. The plain loop has torch's own convolution layers, AdamW, clipping, weight average and DataLoader, and
the feature networks as timm gives them. AdamW costs less than the Muon of the recipes.
"""

import argparse
import math
import statistics
import time

import numpy as np
import torch
from common import hardware, timed
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, StackDataset
from torch.utils.flop_counter import FlopCounterMode

from latentry.components.convolution import Convolution
from latentry.components.features import RESNET, VGG, Features, LpipsDistance
from latentry.components.losses.distillation import COMPONENTS
from latentry.config.recipes import recipe_params
from latentry.config.resolve import resolve
from latentry.data.prepared import resolve_pixels
from latentry.models.outputs import precomputed_column
from latentry.training.vae_run import VaeRun

RECIPES = ("folder", "ladder", "latent-diffusion")
SIDE, IMAGES = 64, 64
UNLIMITED = {"train.epochs": 1000, "train.max_steps": None, "train.budget": None}


def loop_for(recipe, images, changes):
    """Return a recipe's loop. It validates on one image, and random numbers stand for the teacher's features."""
    by_elbo = {"selection.rule": "elbo", "selection.kl_budget": None}
    whole = {"train.crop": None} if recipe == "ladder" else {}  # as for any but a few images of this size
    config = resolve(resolve_pixels(recipe_params(recipe, by_elbo | whole | changes), None), images.shape, 1)
    teacher = np.random.default_rng(0).standard_normal((len(images), COMPONENTS), np.float32)
    train = {"images": images, precomputed_column("distillation"): teacher}
    return VaeRun(config, train, {"images": images[:1]}).loops[0]


def with_every_loss(loop):
    final = loop.plan.schedule(1)
    loop.plan.schedule = lambda _: final
    return loop


def plain_epoch(loop):
    """Return a function that trains the loop's model for an epoch, the way that tutorials do."""
    plan, train = loop.plan, loop.plan.train
    model = nn.ModuleList([plan.model, plan.auxiliary])
    for layer in list(model.to(memory_format=torch.contiguous_format).modules()):
        if isinstance(layer, Convolution):
            layer.__class__ = nn.Conv2d
        elif isinstance(features := getattr(layer, "features", None), Features):
            network = VGG if isinstance(layer, LpipsDistance) else RESNET
            depths = tuple(features.network.feature_info.out_indices)
            features.network = network.load(features_only=True, out_indices=depths).to(plan.device)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, 1e-3, weight_decay=train.weight_decay)
    average = train.ema and AveragedModel(plan.vae.network, multi_avg_fn=get_ema_multi_avg_fn(train.ema))
    visits = StackDataset(**{name: torch.cat([rows] * loop.visits) for name, rows in plan.data.items()})
    loader, generator = DataLoader(visits, plan.batch_size, shuffle=True), torch.Generator(plan.device)
    plan.set_scheduled(plan.schedule(1))

    def epoch():
        total = 0.0
        for examples in loader:
            batch = plan.batch({name: rows.to(plan.device) for name, rows in examples.items()}, generator)
            with plan.autocast:
                loss, _ = plan.loss(batch)
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(weights, train.clip_norm or math.inf)
            optimiser.step()
            if average:
                average.update_parameters(plan.vae.network)
            total += loss.item()

    return epoch


def flops(work):
    """Count the FLOPs of the convolutions and the matrix products in `work`, by kind."""
    with FlopCounterMode(display=False) as counter:
        work()
    counts = counter.get_flop_counts().get("Global", {})
    convolutions = sum(count for op, count in counts.items() if "conv" in str(op))
    return {"convolution": convolutions, "matrix": sum(counts.values()) - convolutions}


def convolution_rate(dtype, clock=timed):
    """Measure the FLOP/s of a large convolution."""
    x, kernel = (
        torch.randn(shape).to(dtype, memory_format=torch.channels_last)
        for shape in ((8, 128, 48, 48), (128, 128, 3, 3))
    )
    return 2 * x.numel() * kernel[0].numel() / min(clock(lambda: F.conv2d(x, kernel, padding=1)) for _ in range(9))


def matrix_rate(dtype, clock=timed):
    """Measure the FLOP/s of a large product."""
    a, b = torch.randn(2, 2048, 2048).to(dtype)
    return 2 * 2048**3 / min(clock(lambda: a @ b) for _ in range(5))


def processor_time(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def compare(rounds, recipes=RECIPES):
    """Print the table. On one thread it is in processor time, which other programs disturb less."""
    clock = processor_time if torch.get_num_threads() == 1 else timed
    images = np.random.default_rng(0).integers(0, 256, (IMAGES, 3, SIDE, SIDE), np.uint8)
    print("| Step | Batch | latentry | Plain eager loop | x plain | Share of the measured convolution rate |")
    print("|---|---|--:|--:|--:|--:|")
    for recipe in recipes:
        some = images if recipe == "folder" else images[:16]
        loop, other = (with_every_loss(loop_for(recipe, some, UNLIMITED | {"train.device": "cpu"})) for _ in range(2))
        plain, epochs, plan = plain_epoch(other), loop.epochs(), loop.plan
        work, _ = flops(plain)["convolution"], next(epochs)
        turns = [(clock(epochs.__next__), clock(plain)) for _ in range(rounds)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        rate, (_, height, width) = convolution_rate(getattr(torch, plan.precision), clock), plan.batches.shape
        times = " | ".join(f"{1000 * took / loop.per_epoch:.0f} ms" for took in (ours, theirs))
        print(f"| `{recipe}`, {plan.precision} | {plan.batch_size} of {height} x {width} | {times} ", end="")
        print(f"| {theirs / ours:.2f} | {work / ours / rate:.0%} of {rate / 1e9:.0f} GFLOP/s |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.set_flush_denormal(True)  # as the train stage does, before torch starts its threads
    print(hardware(), end="\n\n")
    compare(options.rounds, options.recipes)
