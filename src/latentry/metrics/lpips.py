"""LPIPS between images and their reconstructions."""

import torch

from latentry.components.features import LpipsDistance
from latentry.metrics.base import Metric


class Lpips(LpipsDistance, Metric):
    label, higher_is_better = "LPIPS", False

    def __init__(self) -> None:
        super().__init__(5)
        self.to(memory_format=torch.channels_last)  # in which a CPU convolves faster
