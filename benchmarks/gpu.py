"""`make gpu`: train each recipe on the GPU, beside the CPU for its result and beside a plain loop for its speed.

A setting is correct if a short run at the CPU's batch size ends among the CPU's seeds. Speed is at the GPU's own batch
size, with every loss on. Nothing is downloaded: the images are the packaged digits, and feature networks get random
weights.
"""

import argparse
import copy
import statistics
from functools import cache, partial
from unittest import mock

import numpy as np
import steps
import torch
from common import interleaved, textbook
from torch.nn import functional as F

from latentry.components.distributions import seeded
from latentry.components.hub import HubNetwork
from latentry.components.optional import library
from latentry.config.recipes import recipe_params
from latentry.data.named import read_sample
from latentry.diffusion.plan import DenoiserPlan
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.models.classes import NO_CLASSES
from latentry.training.devices import cuda_flags, describe, pick_device
from latentry.training.loop import Loop

DENOISER = "latent-diffusion's denoiser"
TRAINED = ["reference", *steps.RECIPES, "defects", DENOISER]
SETTINGS = {"default": {}, "float32": {"train.precision": "float32"}, "CUDA graph": {"train.cuda_graph": True}}
SEEDS, DEVIATIONS, LEAST_SHARE = 3, 4, 0.03  # a correct run ends within the larger of the last two of the seeds' mean
HELD_OUT = 32


@cache
def untrained(name, **options):
    with seeded(0):
        return library("timm").create_model(name.removeprefix("timm/"), **options).eval().requires_grad_(False)


def images_for(name, count, side):
    digits = read_sample()[0][1]
    if name == "reference":
        return np.resize(digits, (40 * count, *digits.shape[1:]))
    side *= 4 if name == "defects" else 1
    return F.interpolate(torch.from_numpy(digits[: 3 * count].reshape(count, 3, 28, 28).copy()), side).numpy()


def loop_for(name, images, changes):
    if name != DENOISER:
        return steps.loop_for(name, images, changes)
    means = F.interpolate(torch.from_numpy(images) / 255, images.shape[2] // 4)
    data = {"posteriors": torch.stack([means, torch.full_like(means, 0.1)], 1)}
    length = {"denoiser.steps": changes["train.max_steps"] or 2 * len(images)}
    params, held_out = (
        recipe_params("latent-diffusion", changes | length),
        {"posteriors": data["posteriors"][:HELD_OUT]},
    )
    return Loop(DenoiserPlan(params, data, held_out, 0.1, 0.3, NO_CLASSES), params.seed)


def result(name, images, length, changes):
    """Train briefly, and return the held-out loss."""
    loop = loop_for(name, images[HELD_OUT:], {"train.max_steps": length, "train.gpu_scale": 1} | changes)
    score = list(loop.epochs())[-1]["score"]
    with cuda_flags():
        return score if name == DENOISER else elbo(loop.plan.vae, {"images": images[:HELD_OUT]}).terms()["neg_elbo"]


def compare(name, device, images, length, rounds):
    """Print a recipe's rows, and return the settings that failed."""
    on_cpu = [
        result(name, images, length, SETTINGS["float32"] | {"train.device": "cpu", "seed": n}) for n in range(SEEDS)
    ]
    mean, deviation, there = statistics.mean(on_cpu), statistics.stdev(on_cpu), {"train.device": device.type}

    def endless(changes):
        return steps.with_every_loss(loop_for(name, images, steps.UNLIMITED | there | changes))

    failed = []
    for setting, changes in SETTINGS.items():
        try:
            found, loop = result(name, images, length, there | changes), endless(changes)
            plain = textbook(images, device) if name == "reference" else steps.plain_epoch(endless(changes))
            with mock.patch.object(loop.plan, "validate", lambda: (0.0, {})):
                seconds = interleaved({"ours": partial(next, epochs := loop.epochs()), "plain": plain}, rounds)
                epochs.close()
        except Exception as error:  # the other settings still count
            print(f"| {name} | {setting} | {type(error).__name__}: {str(error).strip().partition(chr(10))[0]} |")
            failed.append(f"{name}, {setting}")
            continue
        correct = abs(found - mean) <= max(DEVIATIONS * deviation, LEAST_SHARE * abs(mean))
        rate = len(images) * loop.visits / seconds["ours"]
        cells = [f"{setting} ({loop.plan.precision})", loop.plan.batch_size, f"{rate:,.0f}"]
        cells += [f"{seconds['plain'] / seconds['ours']:.1f}", f"{found:.5g}", f"{mean:.5g} ± {deviation:.2g}"]
        print(f"| {name}", *cells, "yes |" if correct else "NO |", sep=" | ", flush=True)
        if not correct:
            failed.append(f"{name}, {setting}")
    return failed


def main(device, names=TRAINED, count=256, side=64, length=40, rounds=3):
    print(f"{describe(device)}, torch {torch.__version__}\n")
    print("| Recipe | Setting | Batch | Images/s | x plain loop | Held-out loss | On the CPU | Correct |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    with mock.patch.object(HubNetwork, "load", lambda self, **options: copy.deepcopy(untrained(self.name, **options))):
        failed = [one for name in names for one in compare(name, device, images_for(name, count, side), length, rounds)]
    if failed:
        raise SystemExit(f"\nThese failed, or do not give the CPU's results: {'; '.join(failed)}.")


def find_gpu():
    try:
        device = pick_device()
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None
    if device.type == "cpu":
        raise SystemExit("Error: make gpu needs a GPU, and this machine has none.")
    return device


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="Only fail if there is no GPU.")
    only_check, gpu = parser.parse_args().check, find_gpu()
    if not only_check:
        main(gpu)
