"""`make bench`: latentry beside Pythae and the textbook loop, on full MNIST, with equal networks, batch and threads.

latentry's epochs run as the train stage runs them, so they include validation on 10,000 images, checkpoints and MLflow.
The peers' epochs are training alone, and Pythae's pixels are binarised beforehand. steps.py's table follows.
"""

import argparse
import logging
import statistics
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import steps
import torch
from common import REFERENCE, decoder_body, encoder_body, hardware, interleaved, textbook
from projects import read, run, scratch_project
from pythae.data.datasets import BaseDataset
from pythae.models import VAE, VAEConfig
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseEncoder
from pythae.trainers import BaseTrainer, BaseTrainerConfig
from pythae.trainers.training_callbacks import CallbackHandler
from torch import nn

from latentry.data.prepared import Prepared
from latentry.metrics.nll import nll
from latentry.record import Record
from latentry.tracking.runs import tracker
from latentry.training.devices import precision_on
from latentry.training.vae_run import VaeRun

# Forward, and two products backward, less the gradient of the input, which nobody needs.
FLOPS_PER_IMAGE = 2 * (3 * (2 * (784 * 256 + 256 * 128) + 128 * 96) - 784 * 256)
NLL_IMAGES, NLL_SAMPLES = 20, 5000
TO_NINETY = ("data.source=mnist", "tune.trials=0", "train.epochs=6", "evaluate.nll_samples=1")


class Encoder(BaseEncoder):
    def __init__(self):
        super().__init__()
        self.body, self.mean, self.log_variance = encoder_body(), nn.Linear(128, 32), nn.Linear(128, 32)

    def forward(self, x):
        hidden = self.body(x)
        return ModelOutput(embedding=self.mean(hidden), log_covariance=self.log_variance(hidden))


class Decoder(BaseDecoder):
    def __init__(self):
        super().__init__()
        self.body = decoder_body()

    def forward(self, z):
        return ModelOutput(reconstruction=self.body(z).sigmoid().view(-1, 1, 28, 28))


def pythae_trainer(images):
    logging.disable(logging.INFO)
    x = torch.bernoulli(torch.from_numpy(np.array(images)) / 255)
    model = VAE(VAEConfig(input_dim=(1, 28, 28), latent_dim=32, reconstruction_loss="bce"), Encoder(), Decoder())
    config = BaseTrainerConfig(output_dir="pythae", per_device_train_batch_size=128, learning_rate=1e-3, no_cuda=True)
    trainer = BaseTrainer(model, BaseDataset(x, torch.ones(len(x))), training_config=config)
    trainer.prepare_training()
    trainer.callback_handler = CallbackHandler([], model)  # no progress bar to slow it
    return trainer


def latentry_epochs(precision, data, stack):
    params = REFERENCE.replace({"train.precision": precision, "train.device": "cpu", "train.epochs": 1000})
    run = VaeRun.on(params, data, Path(f"{precision}.safetensors"))
    epochs = run.epochs()
    runs, record = stack.enter_context(tracker("bench")), Record(precision, precision, {}, {})
    stack.enter_context(runs.running(record))

    def epoch():
        record.curves.append(next(epochs))
        runs.sync(record)

    return epoch, run.vae


def compare(rounds):
    with scratch_project(recipe="reference"), ExitStack() as stack:
        run("dvc", "repro", "prepare")
        data = Prepared.open(Path("data/prepared"))
        images, trainer = data.split("train")["images"], pythae_trainer(data.split("train")["images"])
        precisions = list(dict.fromkeys([precision_on(torch.device("cpu")), "float32"]))
        ours = {f"latentry, {precision}": latentry_epochs(precision, data, stack) for precision in precisions}
        peers = {"Pythae": lambda: trainer.train_step(1), "Textbook loop": textbook(images)}
        seconds = interleaved({name: epoch for name, (epoch, _) in ours.items()} | peers, rounds)
        rates = {precision: steps.matrix_rate(getattr(torch, precision)) for precision in precisions}
        print("| Training | Images/s | x Pythae 0.1.2 | x textbook | Share of the measured matrix rate |")
        print("|---|--:|--:|--:|--:|")
        for name, took in seconds.items():
            rate = rates["bfloat16" if "bfloat16" in name else "float32"]
            ratios = f"{seconds['Pythae'] / took:.2f} | {seconds['Textbook loop'] / took:.2f}"
            share = f"{len(images) / took * FLOPS_PER_IMAGE / rate:.0%} of {rate / 1e9:.0f} GFLOP/s"
            print(f"| {name} | {len(images) / took:,.0f} | {ratios} | {share} |")

        some, vae = data.split("validation")["images"][:NLL_IMAGES], ours["latentry, float32"][1]
        x = torch.bernoulli(torch.from_numpy(np.array(some)) / 255)
        scorers = {
            "latentry": lambda: nll(vae, {"images": some}, NLL_SAMPLES),
            "Pythae": torch.no_grad()(lambda: trainer.model.get_nll(x, NLL_SAMPLES)),
        }
        each = {name: 1000 * took / NLL_IMAGES for name, took in interleaved(scorers, rounds).items()}
    print("\n| Also from `make bench` | latentry | Pythae |\n|---|--:|--:|")
    print(f"| The NLL of an image at K = {NLL_SAMPLES:,} | {each['latentry']:.1f} ms | {each['Pythae']:.1f} ms |")
    print(f"| `latentry --help` | {statistics.median(run('latentry', '--help') for _ in range(9)):.2f} s | |\n")
    return seconds["Pythae"]


def race(pythae_epoch):
    with scratch_project(*TO_NINETY):
        run("dvc", "repro", "tune")
        took = run("latentry", "train")
        run("latentry", "evaluate")
        metrics = read("reports/metrics.json")
    figures = ", ".join(f"{split} {metrics[split]['neg_elbo']:.2f}" for split in ("validation", "test"))
    print(f"\n`latentry train` with {', '.join(TO_NINETY[:-1])}: {took:.0f} s, start-up included.")
    print(f"Negative ELBO: {figures}. Thirty of Pythae's epochs take {30 * pythae_epoch:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--race", action="store_true", help="add a run to 90 nats, which takes minutes")
    options = parser.parse_args()
    torch.set_flush_denormal(True)  # as the train stage does, before torch starts its threads. The peers gain too
    print(hardware(), end="\n\n", flush=True)
    epoch_seconds = compare(options.rounds)
    steps.compare(options.rounds)
    if options.race:
        race(epoch_seconds)
