"""Protocols, the metrics of a split, model selection, the verdict and the gate."""
