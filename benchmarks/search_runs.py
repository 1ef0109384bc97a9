"""The training runs behind search.py. Each is trained once and kept in search_runs.csv.

Training a run that the file lacks needs its images. FASHION_MNIST names a folder with that data set's four archives,
and CIFAR10 an .npz whose `x_train` starts with CIFAR-10's first 4,000 training images, as (N, 32, 32, 3).
"""

import csv
import functools
import itertools
import os
import sys
import time
from pathlib import Path

import numpy as np

from latentry.config.schema import Params

FILE = Path(__file__).with_suffix(".csv")
GRID = {
    "model.latent_size": [16, 8, 48],
    "objective.beta": [1.0, 0.5],
    "objective.schedule": ["linear", "cyclical"],
    "train.learning_rate": [6e-3, 2e-3, 18e-3],
}
SETTINGS = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
SHARED = {
    "data.pixels": "dynamic",
    "model.network": "residual-mlp",
    "model.width": 64,
    "model.blocks": 1,
    "objective.warmup": 0.2,
    "train.batch_size": 64,
    "train.precision": "float32",
}
SETS = {
    "mnist": {"train.epochs": 6},
    "fashion-mnist": {"train.epochs": 6},
    "cifar10": {"data.pixels": "levels", "train.epochs": 5, "train.batch_size": 32},
}
KEY = ("data", *GRID, "share", "seed")
RESULTS = ("updates", "core_seconds", "neg_elbo", "kl")


def params_of(data):
    return Params().replace(SHARED | SETS[data] | SETTINGS[0] | {"train.device": "cpu"})


@functools.cache
def images(data):
    """Training and validation images."""
    from latentry.data.catalogue import IDX_FILES
    from latentry.data.named import read_idx, read_sample

    if data == "cifar10":  # at 16 x 16, each pixel the mean of four
        x = np.load(os.environ["CIFAR10"])["x_train"][:4000].transpose(0, 3, 1, 2)
        x = np.ascontiguousarray(x.reshape(-1, 3, 16, 2, 16, 2).mean((3, 5)).round().astype(np.uint8))
        return x[:3500], x[3500:]
    parts = (
        read_sample()
        if data == "mnist"
        else read_idx([Path(os.environ["FASHION_MNIST"], f"{n}.gz") for n in IDX_FILES])
    )
    return parts[0][1][:8000].copy(), parts[0][1][8000:9000].copy()


@functools.cache
def kept():
    if not FILE.exists():
        FILE.write_text(",".join(KEY + RESULTS) + "\n")
    with FILE.open(newline="") as file:
        return {tuple(row[k] for k in KEY): {k: float(row[k]) for k in RESULTS} for row in csv.DictReader(file)}


def run(data, setting, share=1.0, seed=0):
    """The run's cost, and the validation metrics of its best epoch."""
    key = (data, *(str(setting[name]) for name in GRID), f"{share:.3f}", str(seed))
    if key not in kept():
        from latentry.training.vae_run import VaeRun

        print("Training", *key, file=sys.stderr, flush=True)
        train, validation = images(data)
        start = time.process_time()
        training = VaeRun(
            params_of(data).replace(setting | {"seed": seed}), {"images": train}, {"images": validation}, share=share
        )
        list(training.epochs())
        metrics = [round(training.best[f"validation_{name}"], 3) for name in RESULTS[2:]]
        results = [training.steps, round(time.process_time() - start, 1), *metrics]
        with FILE.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow([*key, *results])
        kept()[key] = dict(zip(RESULTS, results, strict=True))
    return kept()[key]
