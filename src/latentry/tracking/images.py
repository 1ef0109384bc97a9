"""Reconstructions and samples by epoch. Making them leaves the model and torch's generators as they were."""

import time
from collections.abc import Callable

import torch
from PIL import Image

from latentry.components.distributions import seeded
from latentry.data.pixels import FixedPixels
from latentry.data.prepared import Prepared
from latentry.metrics.sampling import evenly_spaced
from latentry.reporting.grids import image_grid
from latentry.training.loop import Epoch
from latentry.training.vae_run import VaeRun

SIDE = 4  # of a grid, in images: MLflow shows it in a square
MOST_EPOCHS = 20
SHARE_OF_TIME = 0.015  # of training, that images may take
FIRST_SECONDS = 0.1  # a guess at their cost, until it is known


class ImageLog:
    def __init__(self, run: VaeRun, data: Prepared, log: Callable[[dict[str, Image.Image], int], None]) -> None:
        self.run, self.log = run, log
        self.images = FixedPixels(run.vae.pixels)(evenly_spaced(data.images("validation"), SIDE**2 // 2))
        self.labels = evenly_spaced(data.labels("validation"), SIDE**2 // 2) if run.vae.classes else None
        self.resumed_at, self.started = run.done, time.monotonic()
        self.spent, self.cost = 0.0, FIRST_SECONDS
        self.progress, self.epochs = -1.0, set[int]()

    def during(self, epoch: Epoch) -> None:
        """As often as SHARE_OF_TIME allows. A resumed run first repeats epochs whose weights are gone."""
        start = time.monotonic()
        affordable = self.spent + self.cost <= SHARE_OF_TIME * (start - self.started)
        due = self.progress + 1 / MOST_EPOCHS <= epoch["progress"] < 1
        if affordable and due and self.run.done > self.resumed_at:
            self._log(epoch["epoch"])
            self.progress, self.cost = epoch["progress"], time.monotonic() - start
            self.spent += self.cost

    def after(self) -> None:
        """Of the weights that are kept, at their own epoch."""
        if self.run.best and self.run.best["epoch"] not in self.epochs:
            self._log(self.run.best["epoch"])

    def _log(self, epoch: int) -> None:
        vae = self.run.vae
        if vae.likelihood.sequential:  # it takes a pass for each pixel. The report's figures are attached later
            return
        modes = {module: module.training for module in vae.modules()}
        with seeded(0, vae.device):
            pairs = torch.stack([self.images, vae.eval().reconstruct(self.images, self.labels).cpu()], 1)
            grids = {"reconstructions": image_grid(pairs.flatten(0, 1), SIDE)}
            if self.run.loops[-1].state.steps:  # a prior with a phase of its own is untrained before that
                grids["samples"] = image_grid(vae.sample(SIDE**2, seed=0), SIDE)
        for module, training in modes.items():
            module.training = training
        self.log(grids, epoch)
        self.epochs.add(epoch)
