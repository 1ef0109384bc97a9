"""Answer `mlflow.pyfunc.load_model` and `mlflow models serve`. Inputs and outputs have four axes.

reconstruct: images to reconstructions. encode: images to centres, then deviations, joined on axis 1. decode: latents to
images. sample: seeds (N, 1, 1, 1) to an image each. Latents are padded with axes of 1, as (N, D, 1, 1).
score: images to neg_elbo, anomaly and p_value, as (N, 3, 1, 1). map: images to their anomaly maps, (N, 1, H, W).
A model with classes has the param `labels`: a list of class names, with one for each input or one for all.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mlflow.exceptions import MlflowException

from latentry.anomaly.scorer import Scorer
from latentry.anomaly.statistics import explain, statistics
from latentry.diffusion.denoiser import LatentDiffusion, load_any
from latentry.errors import UserError
from latentry.models.classes import Labels
from latentry.models.vae import VAE


class Served:
    def __init__(self, model: VAE) -> None:
        self.model = model

    @torch.no_grad()
    def predict(self, inputs: np.ndarray, params: dict[str, Any] | None = None) -> np.ndarray:
        params = params or {}
        names = list(params.get("labels", ()))
        try:
            labels = names[0] if len(names) == 1 else names or None
            return self._run(params.get("operation", "reconstruct"), torch.tensor(inputs), labels).numpy()
        except (ValueError, UserError) as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _run(self, operation: str, given: torch.Tensor, labels: Labels | None) -> torch.Tensor:
        model = self.model
        if operation == "sample":
            if given.shape[1:] != (1, 1, 1):
                raise ValueError(f"sample takes a seed for each image, as (N, 1, 1, 1), not {tuple(given.shape)}.")
            each = [None] * len(given) if labels is None else model.sample_classes.numbers(labels, len(given)).tolist()
            return self._sample(list(zip(map(int, given.flatten()), each, strict=True)))
        if operation == "reconstruct":
            return model.reconstruct(given, labels)
        if operation == "encode":
            q = model.encode(given, labels)
            both = torch.cat([q.centre, q.stddev], 1)
            return both.view(*both.shape, *[1] * (4 - both.dim()))
        if operation == "decode":
            return model.decode_mean(given.squeeze(tuple(range(1 + len(model.latent_shape), 4))), labels=labels)
        if operation == "score":
            scores = self.scorer(statistics(model, self._levels(operation, given).numpy()))
            return torch.from_numpy(np.stack(scores, 1)).float()[..., None, None]
        if operation == "map":
            batches = self._levels(operation, given).split(model.batch_size)
            return torch.cat([explain(model, some.numpy()).maps for some in batches])[:, None]
        raise ValueError(f"The operation must be reconstruct, encode, decode, sample, score or map, not {operation!r}.")

    def _sample(self, seeds_and_labels: list[tuple[int, Any]]) -> torch.Tensor:
        """Give each seed the image of `sample(1, seed)`, in batches where all of its noise comes first."""
        model, generator = self.model, torch.Generator()
        if model.sampler is None or model.likelihood.sequential or isinstance(model, LatentDiffusion):
            return torch.cat([model.sample(1, seed, labels=label) for seed, label in seeds_and_labels])
        each = [model.sampler_inputs(1, generator.manual_seed(seed), label) for seed, label in seeds_and_labels]
        noise, numbers = map(torch.cat, zip(*each, strict=True))
        return model.decode_mean(model.sampler_outputs(noise, numbers), labels=numbers if model.classes else None)

    def _levels(self, operation: str, x: torch.Tensor) -> torch.Tensor:
        vae = self.model
        if x.shape[1:] != vae.shape or not len(x) or not ((x >= 0) & (x <= 1)).all():
            shape = ", ".join(map(str, vae.shape))
            raise ValueError(f"{operation} takes images of shape (N, {shape}), as floats in [0, 1].")
        return (255 * x).round().to(torch.uint8)

    @cached_property
    def scorer(self) -> Scorer:
        if self.model.reference is None:
            raise ValueError("This model carries no reference to compare images with. Train it again.")
        return Scorer(self.model.reference)


def _load_pyfunc(path: str) -> Served:
    return Served(load_any(Path(path), trust=True))  # MLflow has run the code that came with it already
