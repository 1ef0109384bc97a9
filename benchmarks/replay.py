"""Part of `make bench`: what replaying a step saves, beside the same step run eagerly, in processor time."""

import statistics
import time

import numpy as np
import torch
from common import hardware

from latentry.components.distributions import unvalidated
from latentry.config.recipes import recipe_params
from latentry.training.devices import memory_advice
from latentry.training.vae_run import VaeRun

RECIPES = {
    "reference": ("dynamic", (1, 28, 28)),
    "quickstart": ("dynamic", (1, 28, 28)),
    "ladder": ("levels", (3, 32, 32)),
}
ROUNDS, STEPS = 5, 4


def milliseconds(step, batch):
    start = time.process_time()
    for _ in range(STEPS):
        step(batch)
    return 1000 * (time.process_time() - start) / STEPS


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    print(hardware(), "\n\n| Recipe | Eager step | Replayed step |\n|---|--:|--:|")
    for recipe, (pixels, shape) in RECIPES.items():
        split = {"images": np.random.default_rng(0).integers(0, 256, (4096, *shape), np.uint8)}
        loop = VaeRun(recipe_params(recipe, {"data.pixels": pixels, "train.device": "cpu"}), split, split).loops[0]
        plan = loop.plan
        batch = plan.batch({name: rows[: plan.batch_size] for name, rows in plan.data.items()}, torch.Generator())
        with memory_advice(), unvalidated():
            times = [[milliseconds(step, batch) for step in (plan.step, loop.step)] for _ in range(1 + ROUNDS)][1:]
        eager, replayed = (f"{statistics.median(column):.1f} ms" for column in zip(*times, strict=True))
        print(f"| `{recipe}` | {eager} | {replayed if loop.step.kernels else 'Not replayed'} |")
