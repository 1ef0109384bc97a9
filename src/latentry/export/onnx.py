"""Write a model as encoder.onnx and decoder.onnx, with sampler.onnx or denoiser.onnx if it has one.

A model that finds defects is scorer.onnx alone.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from latentry.anomaly import scorer
from latentry.components.distributions import unvalidated
from latentry.config.components import model_components, sampler_of
from latentry.config.schema import Model
from latentry.config.validation import validated
from latentry.console import progress
from latentry.diffusion.denoiser import TIMESTEPS, LatentDiffusion, UNet
from latentry.errors import UserError
from latentry.export.onnx_card import onnx_card
from latentry.export.onnx_graph import CHECKED_BATCHES, checked_graph
from latentry.models.patches import patch_errors
from latentry.models.vae import VAE

COUNT = max(CHECKED_BATCHES)


class Graph(nn.Module):
    outputs: tuple[str, ...]

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model


class Encoder(Graph):
    outputs = ("centres", "standard_deviations")

    def forward(self, images: Tensor, labels: Tensor | None = None) -> tuple[Tensor, ...]:
        q = self.model.posterior_module.distribution(self.model.encoded(images, labels))
        return q.centre, q.stddev


class Decoder(Graph):
    outputs = ("images",)

    def forward(self, latents: Tensor, labels: Tensor | None = None) -> tuple[Tensor, ...]:
        return (self.model.likelihood.mean_image(self.model.output(latents, labels)).clamp(0, 1),)


class Sampler(Graph):
    outputs = ("latents",)

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> tuple[Tensor, ...]:
        return (self.model(noise, torch.zeros_like(noise[:, 0], dtype=torch.long) if labels is None else labels),)


class Scorer(Graph):
    outputs = ("anomaly", "p_values", "maps")

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.reference = nn.Buffer(torch.tensor(scorer.Scorer(model.reference).ranked, dtype=torch.float32))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        errors = patch_errors(self.model, self.model.observed(images))
        anomaly = errors.amax((1, 2))
        as_strange = (self.reference >= anomaly[:, None]).float().sum(1)
        maps = self.model.network.by_pixel(errors, self.model.shape[1:])
        return anomaly, (as_strange + 1) / (len(self.reference) + 1), maps


class Denoiser(Graph):
    outputs = ("v",)

    def forward(self, latents: Tensor, timesteps: Tensor, labels: Tensor | None = None) -> tuple[Tensor, ...]:
        return (self.model.predict(latents, timesteps, labels),)


@torch.no_grad()
def write_onnx(vae: VAE, folder: Path, title: str) -> float:
    """Export a model, and return the graphs' largest difference from torch on a few of its own samples."""
    model = validated(Model, vae.about["model"])
    chosen = [*model_components(model, vae.pixels != "levels").values(), sampler_of(model)]
    if slow := [one.label for one in chosen if one.cls.has("sequential")]:
        raise UserError(
            f"{slow[0]} samples an image one pixel at a time, so it does not export to ONNX. "
            "Pull the model without --format, or train one without that."
        )
    own, differences = [one.label for one in chosen if ":" in one.name and one.kind != "prior"], []
    graphs = _graphs(vae)
    with unvalidated():
        for graph, inputs, classes in progress("Exporting", graphs, unit=" graphs"):
            name, metadata = type(graph).__name__.lower(), {"pixels": vae.pixels, "classes": json.dumps(classes)}
            inputs |= {"labels": torch.arange(COUNT) % len(classes)} if classes else {}
            try:
                content, difference = checked_graph(graph, inputs, graph.outputs, metadata)
            except Exception as error:
                raise UserError(_refusal(name, own, error)) from error
            (folder / f"{name}.onnx").write_bytes(content)
            differences.append(difference)
    if isinstance(vae.sampler, UNet):
        np.save(folder / "alphas.npy", vae.sampler.scheduler.alphas_cumprod.numpy())
    (folder / "README.md").write_text(onnx_card(vae, title), encoding="utf-8")
    return max(differences)


def _graphs(vae: VAE) -> list[tuple[Graph, dict[str, Tensor], list[str]]]:
    """List the graphs, each with examples of its inputs other than labels, and with its classes."""
    labels = torch.arange(COUNT) % len(vae.classes) if vae.classes else None
    generator = torch.Generator().manual_seed(0)
    if vae.network.patchwise:
        return [(Scorer(vae), {"images": torch.rand(COUNT, *vae.shape, generator=generator)}, [])]
    images = vae.sample(COUNT, 0)
    latents = vae.encode(images, labels).centre
    graphs: list[tuple[Graph, dict[str, Tensor], list[str]]] = [
        (Encoder(vae), {"images": images}, vae.classes),
        (Decoder(vae), {"latents": latents}, vae.classes),
    ]
    classes = list(vae.sample_classes.names)
    if isinstance(vae, LatentDiffusion):  # its loop would make a huge graph, so the README has that
        times = torch.randint(TIMESTEPS, (COUNT,), generator=generator)
        times = times if isinstance(vae.sampler, UNet) else times.float()
        noisy = {"latents": torch.randn(latents.shape, generator=generator), "timesteps": times}
        graphs.append((Denoiser(vae.sampler), noisy, classes))
    elif vae.sampler is not None:
        noise = torch.randn(COUNT, vae.sampler.noise_size(vae.latent_shape), generator=generator)
        graphs.append((Sampler(vae.sampler), {"noise": noise}, classes))
    return graphs


def _refusal(name: str, own: list[str], error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    cause = str(error).strip().partition("\n")[0].partition(" For more information")[0][:300].rstrip(".!")
    text = f"The {name} does not export to ONNX: {cause}."
    if not own:
        return f"{text} Pull the model without --format."
    return (
        f"{text} Look in {' and '.join(own)} for an operation that ONNX lacks, a branch on a tensor's values, "
        "random numbers, or len(x) where x.shape[0] would leave the batch size free."
    )
