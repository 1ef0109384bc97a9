"""LPIPS as a loss."""

from latentry.components.features import LpipsDistance
from latentry.components.losses.base import Loss


class Lpips(LpipsDistance, Loss):
    per_value = True
