"""The training loop and the choice of what to try in a search."""
