"""Latent diffusion adds a denoiser to an autoencoder, with a training plan and a report of its own."""
