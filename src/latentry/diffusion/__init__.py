"""Latent diffusion: the denoiser, its training plan and its report."""
