"""The VAE, its objective and schedules, and the saved format."""
