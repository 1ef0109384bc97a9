"""The training loop, training plans, optimisers, checkpoints and devices."""
