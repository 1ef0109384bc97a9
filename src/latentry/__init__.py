"""latentry: from a set of images to a tuned, evaluated, registered variational autoencoder."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from latentry.models.vae import VAE

__all__ = ["load"]

# The Hugging Face client reads this when it is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def load(name: str | os.PathLike[str]) -> "VAE":
    """The VAE in a folder, or in the registry: `models:/NAME@ALIAS` or `models:/NAME/VERSION`."""
    from latentry.models.saved import load_vae
    from latentry.stages.locate import model_folder

    with model_folder(os.fspath(name)) as folder:
        return load_vae(folder)
