"""latentry: from a set of images to a tuned, evaluated, registered variational autoencoder."""

import os
from typing import TYPE_CHECKING

from latentry import environment

if TYPE_CHECKING:
    from latentry.models.vae import VAE

__all__ = ["load"]


def load(name: str | os.PathLike[str]) -> "VAE":
    """The VAE in a folder, or in the registry: `models:/NAME@ALIAS` or `models:/NAME/VERSION`."""
    with environment.preserved():
        from latentry.models.saved import load_vae
        from latentry.stages.locate import model_folder

        with model_folder(os.fspath(name)) as folder:
            return load_vae(folder)
