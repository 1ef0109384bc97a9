"""Networks and distributions composed into a VAE, and its saved format."""
