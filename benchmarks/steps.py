"""Part of `make bench`: a step of the convolutional recipes, beside a plain eager loop and the convolution rate.

Both sides train the recipe's model on its loss, at its batch size and precision, on random images of 64 x 64 pixels.
The plain loop has torch's own convolution layers, memory format, AdamW, clipping, weight average and DataLoader.
"""

import numpy as np
import torch
from common import hardware, interleaved, timed
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, StackDataset
from torch.utils.flop_counter import FlopCounterMode

from latentry.components.convolution import Convolution
from latentry.config.recipes import recipe_params
from latentry.training.vae_run import VaeRun

RECIPES = {"ladder": "The ladder", "latent-diffusion": "The diffusion autoencoder"}
SIDE, IMAGES = 64, 64
SETTINGS = {"train.device": "cpu", "train.epochs": 1000, "train.max_steps": None, "train.budget": None}


def loop_for(recipe):
    """Its epochs end by validating one image. Every loss term is on from the first step."""
    images = np.random.default_rng(0).integers(0, 256, (IMAGES, 3, SIDE, SIDE), np.uint8)
    crop = {"train.crop": None} if recipe == "ladder" else {}  # as for any but a few images of this size
    loop = VaeRun(recipe_params(recipe, SETTINGS | crop), {"images": images}, {"images": images[:1]}).loops[0]
    final = loop.plan.schedule(1)
    loop.plan.schedule = lambda _: final
    return loop


def plain_epoch(plan):
    """A function that trains the plan's model for an epoch, the way that tutorials do."""
    model, train = nn.ModuleList([plan.model, plan.auxiliary]), plan.train
    for layer in model.to(memory_format=torch.contiguous_format).modules():
        if isinstance(layer, Convolution):
            layer.__class__ = nn.Conv2d
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=train.weight_decay)
    average = train.ema and AveragedModel(plan.vae.network, multi_avg_fn=get_ema_multi_avg_fn(train.ema))
    visits = StackDataset(**{name: torch.cat([rows] * plan.visits) for name, rows in plan.data.items()})
    loader = DataLoader(visits, plan.batch_size, shuffle=True)
    plan.set_scheduled(plan.schedule(1))

    def epoch():
        total = 0.0
        for examples in loader:
            with plan.autocast:
                loss, _ = plan.loss(plan.batch(examples, torch.default_generator))
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), train.clip_norm)
            optimiser.step()
            if average:
                average.update_parameters(plan.vae.network)
            total += loss.item()

    return epoch


def convolution_flops(epoch):
    with FlopCounterMode(display=False) as counter:
        epoch()
    return sum(flops for op, flops in counter.get_flop_counts()["Global"].items() if "conv" in str(op))


def convolution_rate(dtype):
    """FLOP/s of a large convolution."""
    x, kernel = (
        torch.randn(shape).to(dtype, memory_format=torch.channels_last)
        for shape in ((8, 128, 48, 48), (128, 128, 3, 3))
    )
    return 2 * x.numel() * kernel[0].numel() / min(timed(lambda: F.conv2d(x, kernel, padding=1)) for _ in range(9))


def compare(rounds):
    print("| Step | Batch | latentry | Plain eager loop | x plain | Share of the measured convolution rate |")
    print("|---|---|--:|--:|--:|--:|")
    for recipe, name in RECIPES.items():
        loop, plain = loop_for(recipe), plain_epoch(loop_for(recipe).plan)
        flops, epochs, plan = convolution_flops(plain), loop.epochs(), loop.plan
        ours, theirs = interleaved({"latentry": epochs.__next__, "plain": plain}, rounds).values()
        precision = "bfloat16" if plan.half else "float32"
        rate, (_, height, width) = convolution_rate(getattr(torch, precision)), plan.batches.shape
        times = " | ".join(f"{1000 * took / loop.per_epoch:.0f} ms" for took in (ours, theirs))
        print(f"| {name} (`{recipe}`), {precision} | {plan.batch_size} of {height} x {width} | {times} ", end="")
        print(f"| {theirs / ours:.2f} | {flops / ours / rate:.0%} of {rate / 1e9:.0f} GFLOP/s |", flush=True)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # as the train stage does, before torch starts its threads
    print(hardware(), end="\n\n")
    compare(rounds=5)
