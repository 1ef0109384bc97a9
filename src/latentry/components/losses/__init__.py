"""Extra loss terms. They act in training alone, and are never counted as nats."""
