"""Metrics, one to a file. base.py has the contract of those that `evaluate.metrics` can name."""
