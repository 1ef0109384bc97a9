"""Posteriors q(z|x)."""
