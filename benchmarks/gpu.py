"""`make gpu`: the reference network under each setting of a GPU, beside the textbook loop there.

A setting is correct if its held-out negative ELBO is among those of the CPU's seeds. The images are the packaged
digits, several times over, so nothing is downloaded.
"""

import argparse
import statistics
from functools import partial
from itertools import product

import numpy as np
import torch
from common import REFERENCE, interleaved, textbook

from latentry.data.named import read_sample
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.training.devices import describe, pick_device
from latentry.training.vae_run import VaeRun

TEXTBOOK, TARGET = "Textbook loop", 10
SEEDS, DEVIATIONS = 5, 4  # the CPU's runs, and how far from their mean a correct one may end


def settings(device):
    """By name: changes to params, and whether the loss is compiled. Those likeliest to fail come last."""
    graphs = (False, True) if device.type == "cuda" else (False,)
    return {
        ", ".join([precision, *["CUDA graph"] * graph, *["torch.compile"] * compiled]): (
            {"train.device": device.type, "train.precision": precision, "train.cuda_graph": graph},
            compiled,
        )
        for compiled, graph, precision in product((False, True), graphs, ("float32", "bfloat16"))
    }


def main(device, rounds=3, images=48_000, backend="inductor"):
    digits = read_sample()[0][1]
    train, held_out = np.resize(digits[:8000], (images, *digits.shape[1:])), digits[8000:9000]
    params = REFERENCE.replace({"train.epochs": 2 + rounds})

    def score(run):
        return elbo(run.vae, {"images": held_out}).terms()["neg_elbo"]

    runs, contenders, failures = {}, {TEXTBOOK: textbook(train, device)}, {}
    for name, (changes, compiled) in settings(device).items():
        try:
            run = VaeRun(params.replace(changes), {"images": train}, {"images": held_out})
            if compiled:
                run.loops[0].plan.loss = torch.compile(run.loops[0].plan.loss, backend=backend)
            next(epochs := run.epochs())  # which compiles and captures
        except Exception as error:  # such as a box without a C compiler: the other settings still count
            failures[name] = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        else:
            runs[name], contenders[name] = run, partial(next, epochs)
    seconds = interleaved(contenders, rounds)

    on_cpu = []
    for seed in range(SEEDS):
        run = VaeRun(
            params.replace({"train.device": "cpu", "train.precision": "float32", "seed": seed}),
            {"images": train},
            {"images": held_out},
        )
        list(run.epochs())
        on_cpu.append(score(run))
    mean, deviation = statistics.mean(on_cpu), statistics.stdev(on_cpu)
    scores = {name: score(run) for name, run in runs.items()}
    correct = [name for name, found in scores.items() if abs(found - mean) <= DEVIATIONS * deviation]

    print(f"{describe(device)}, torch {torch.__version__}. The CPU's seeds end at {mean:.2f} ± {deviation:.2f}.\n")
    print("| Loop | Images/s | x textbook | Held-out negative ELBO | Correct |\n|---|--:|--:|--:|---|")
    for name, took in seconds.items():
        result = f"{scores[name]:.2f} | {'yes' if name in correct else 'NO'}" if name in scores else " | "
        print(f"| {name} | {len(train) / took:,.0f} | {seconds[TEXTBOOK] / took:.1f} | {result} |")
    for name, cause in failures.items():
        print(f"\n{name} failed. {cause}")
    if "float32" not in correct:
        raise SystemExit("\nThe default setting, float32, does not give the CPU's results.")
    best = min(correct, key=seconds.get)
    print(f"\nFastest correct setting: {best}, at {seconds[TEXTBOOK] / seconds[best]:.1f}x. The target is {TARGET}x.")


def find_gpu():
    try:
        device = pick_device()
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None
    if device.type == "cpu":
        raise SystemExit(f"Error: make gpu needs a GPU, and the device here is {describe(device, 'auto')}.")
    return device


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="Only fail if there is no GPU.")
    only_check, gpu = parser.parse_args().check, find_gpu()
    if not only_check:
        main(gpu)
