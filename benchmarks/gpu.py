"""`make gpu`: the reference network on a GPU, beside the textbook loop there and the same run on the CPU.

It needs only torch, torchvision, numpy, safetensors and pydantic, and uses the packaged digits, six times over.
"""

import argparse
from functools import partial

import numpy as np
import torch
from common import REFERENCE, interleaved, textbook

from latentry.data.named import read_sample
from latentry.metrics.elbo import elbo
from latentry.training.vae_run import VaeRun

VARIANTS = {
    "defaults": {},
    "bfloat16": {"train.precision": "bfloat16"},
    "graph": {"train.cuda_graph": True},
    "bfloat16 and graph": {"train.precision": "bfloat16", "train.cuda_graph": True},
}


def main(device, rounds, repeats):
    digits = read_sample()[0][1]
    train, held_out = np.tile(digits[:8000], (repeats, 1, 1, 1)), digits[8000:9000]
    runs = {f"latentry, {name}": changes | {"train.device": device} for name, changes in VARIANTS.items()}
    runs |= {f"latentry on the CPU, seed {seed}": {"train.device": "cpu", "seed": seed} for seed in range(3)}
    trainings, contenders = {}, {"Textbook loop": textbook(train, device)}
    for name, changes in runs.items():
        params = REFERENCE.replace(changes | {"train.epochs": 1 + rounds})
        trainings[name] = VaeRun(params, train, held_out)
        contenders[name] = partial(next, trainings[name].epochs())
    seconds = interleaved(contenders, rounds)
    print(f"{torch.cuda.get_device_name() if device == 'cuda' else device}, torch {torch.__version__}\n")
    print("| Loop | Images/s | x textbook | Held-out negative ELBO |\n|---|--:|--:|--:|")
    for name, took in seconds.items():
        score = f"{elbo(trainings[name].vae, held_out).terms()['neg_elbo']:.2f}" if name in trainings else ""
        print(f"| {name} | {len(train) / took:,.0f} | {seconds['Textbook loop'] / took:.1f} | {score} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=6)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device here.")
    main(options.device, options.rounds, options.repeats)
