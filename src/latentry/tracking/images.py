"""Log reconstructions and samples, leaving the model and torch's generators as they were.

MLflow opens a panel on step 0 unless it has one step alone. So the series by epoch starts with the weights before
training, and the weights that are kept have panels of their own.
"""

import time
from collections.abc import Callable

import torch
from PIL import Image

from latentry.components.distributions import seeded
from latentry.data.pixels import FixedPixels
from latentry.data.prepared import Prepared
from latentry.data.split import labels_of, subset
from latentry.reporting.grids import image_grid
from latentry.training.loop import Epoch
from latentry.training.vae_run import VaeRun

SIDE = 4  # of a grid, in images: MLflow shows it in a square
MAX_EPOCHS = 20
SHARE_OF_TIME = 0.015  # of training, that images may take
FIRST_SECONDS = 0.1  # a guess at their cost, until it is known


class ImageLog:
    def __init__(self, run: VaeRun, data: Prepared, log: Callable[[dict[str, Image.Image], int], None]) -> None:
        self.run, self.log = run, log
        shown = subset(data.split("validation"), SIDE**2 // 2)
        self.images = FixedPixels(run.vae.pixels)(shown["images"])
        self.labels = labels_of(shown) if run.vae.classes else None
        self.resumed_at, self.started = run.done, time.monotonic()
        self.spent, self.cost = 0.0, FIRST_SECONDS
        self.progress = -1.0

    def before(self) -> None:
        """Log the images of the weights that training starts from."""
        if not self.run.done:
            self._log("epoch", 0)

    def during(self, epoch: Epoch) -> None:
        """Log an epoch's images if SHARE_OF_TIME allows, unless it is an earlier one that a resumed run repeats."""
        start = time.monotonic()
        affordable = self.spent + self.cost <= SHARE_OF_TIME * (start - self.started)
        due = self.progress + 1 / MAX_EPOCHS <= epoch["progress"] < 1
        if affordable and due and self.run.done > self.resumed_at:
            self._log("epoch", epoch["epoch"])
            self.progress, self.cost = epoch["progress"], time.monotonic() - start
            self.spent += self.cost

    def after(self) -> None:
        """Log the images of the weights that are kept, at their own epoch."""
        if self.run.best:
            self._log("best", self.run.best["epoch"])

    def _log(self, section: str, epoch: int) -> None:
        vae = self.run.vae
        # One takes a pass for each pixel, and the other draws nothing. The report's figures are attached later.
        if vae.likelihood.sequential or vae.network.patchwise:
            return
        modes = {module: module.training for module in vae.modules()}
        with seeded(0, vae.device):
            pairs = torch.stack([self.images, vae.eval().reconstruct(self.images, self.labels).cpu()], 1)
            grids = {f"{section}/reconstructions": image_grid(pairs.flatten(0, 1), SIDE)}
            if self.run.loops[-1].state.steps or not epoch:  # a prior with a phase of its own waits for that
                grids[f"{section}/samples"] = image_grid(vae.sample(SIDE**2, seed=0), SIDE)
        for module, training in modes.items():
            module.training = training
        self.log(grids, epoch)
