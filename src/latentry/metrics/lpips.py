"""LPIPS between images and their reconstructions."""

from latentry.components.features import LpipsDistance
from latentry.metrics.base import Metric


class Lpips(LpipsDistance, Metric):
    label, higher_is_better = "LPIPS", False
    most_images = 500  # which bring its standard error below the difference that a seed makes

    def __init__(self) -> None:
        super().__init__(5)
