"""latentry: from a set of images to a tuned, evaluated, registered variational autoencoder."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from latentry import environment

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

    from latentry.api import Images
    from latentry.models.vae import VAE

__all__ = ["evaluate", "fit", "load", "score"]


def load(name: str | os.PathLike[str], trust: bool = False) -> "VAE":
    """Open the model in a folder, or in the registry: `models:/NAME@ALIAS` or `models:/NAME/VERSION`.

    A model with a user's own components runs their code. That needs `trust`, unless this project's params name them.
    """
    with environment.preserved():
        from latentry.diffusion.denoiser import load_any
        from latentry.tracking.locate import model_folder

        with model_folder(os.fspath(name)) as folder:
            return load_any(folder, trust)


def fit(
    images: "Images",
    recipe: str = "folder",
    params: Mapping[str, Any] | None = None,
    labels: "ArrayLike | None" = None,
) -> "VAE":
    """Train a VAE as the pipeline does without a search, on the same splits and to the same weights.

    `images` is an array, a tensor, a torch or Hugging Face `Dataset`, or anything that `data.source` can be.
    `params` change the recipe's, by dotted name: {"train.epochs": 5}.
    `labels` has a number or a name for each image of an array.
    """
    with environment.preserved():
        from latentry import api

        if not (params and isinstance(parent := params.get("train.init_from"), str | os.PathLike) and parent):
            return api.fit(images, recipe, params or {}, labels)

        from latentry.tracking.parent import temporary_parent

        with temporary_parent(os.fspath(parent)) as folder:
            return api.fit(images, recipe, {**params, "train.init_from": str(folder)}, labels)


def evaluate(
    vae: "VAE",
    images: "Images",
    params: Mapping[str, Any] | None = None,
    labels: "ArrayLike | None" = None,
    split: str | None = None,
) -> dict[str, Any]:
    """Return the metrics of all of `images`, as metrics.json has them for the test split.

    `params` are those of the `evaluate` section, such as {"evaluate.nll_samples": 500}. With `split="test"`,
    only the images that `fit` and the pipeline hold out for that split are scored.
    """
    with environment.preserved():
        from latentry import api

        return api.evaluate(vae, images, params or {}, labels, split)


def score(vae: "VAE", images: "Images", reference: "Images | None" = None, maps: bool = False) -> "pd.DataFrame":
    """Return each image's `path`, `neg_elbo`, `anomaly` (higher is stranger), `p_value`, `status` and `coverage`.

    `reference` has normal images that the model was not trained on. By default, its validation images stand for them.
    With `maps`, the column `map` has a float array (H, W) of where each image is strange, at the image's own size.
    """
    with environment.preserved():
        from latentry import api

        return api.score(vae, images, reference, maps)
