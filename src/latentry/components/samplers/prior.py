"""Sampling from the model's own prior, for which nothing is fitted."""

from latentry.components.samplers.base import Sampler


class Prior(Sampler):
    needs, fitted = (), False
