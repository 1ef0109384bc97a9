"""What a VAE is made of. Each folder has one kind: its contract in base.py, and a file for each built-in."""
