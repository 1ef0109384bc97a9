"""How badly a `patchwise` model rebuilds each patch of an image, which is its measure of a defect."""

from torch import Tensor

from latentry.models.vae import VAE


def patch_errors(vae: VAE, observed: Tensor, centres: Tensor | None = None) -> Tensor:
    """Return each patch's mean squared error, (N, rows, columns), when it is rebuilt from its posterior's centre."""
    if centres is None:
        centres = vae.posterior_module.distribution(vae.encode_observed(observed)).centre
    return (vae.likelihood.mean_image(vae.output(centres)) - observed).square().mean(1)
