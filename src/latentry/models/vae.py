"""A VAE: a network between a posterior, a prior and a likelihood."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.components.distributions import Posterior, PosteriorSample, Prior, StandardNormal, seeded, with_event_dims
from latentry.components.likelihoods.base import Likelihood
from latentry.components.networks.base import Network
from latentry.components.posteriors.base import PosteriorModule
from latentry.components.priors.base import PriorModule
from latentry.components.samplers.base import Sampler
from latentry.config.imports import Code
from latentry.config.schema import Pixels, Shape
from latentry.errors import UserError
from latentry.models.batch_size import batch_size
from latentry.models.classes import NO_CLASSES, Classes, Labels
from latentry.models.conditioning import Conditioning
from latentry.models.outputs import Outputs
from latentry.models.saving import save_vae
from latentry.models.tiles import Size, Tiling

WIDEST_AT_FULL_BATCH = 8
SAMPLER_BATCH = 256


class VAE(nn.Module):
    """A variational autoencoder of float images in [0, 1], (N, C, H, W). With `any_size`, H and W are free.

    A conditional model also takes `labels`: a class for each image or one for all, by name or by place in `classes`.
    """

    def __init__(
        self,
        network: Network,
        posterior: PosteriorModule,
        prior: PriorModule,
        likelihood: Likelihood,
        shape: Shape,
        pixels: Pixels,
        conditioning: Conditioning | None = None,
    ) -> None:
        super().__init__()
        self.network, self.posterior_module, self.prior_module, self.likelihood = network, posterior, prior, likelihood
        self.shape, self.pixels, self.conditioning = shape, pixels, conditioning
        self.latent_shape = self.latent_shape_for(shape)
        self.tiling = Tiling.of(network, shape)
        self.sampler: Sampler | None = None  # which is fitted after training
        self.sampler_classes = NO_CLASSES
        self.about: dict[str, Any] = {}  # what a saved model says of itself
        self.code: Code = {}  # of the user's own components
        self.trained_on: np.ndarray | None = None  # the digests of the training images, if they are known
        self.reference: np.ndarray | None = None  # the statistics of held-out images, which anomalies differ from
        self.clusters: np.ndarray | None = None  # the directions in which its training images' latents gather

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def classes(self) -> list[str]:
        """Return the names of the classes in label order, which are none unless the model is conditional."""
        return list(self.known_classes.names)

    @property
    def known_classes(self) -> Classes:
        return self.conditioning.classes if self.conditioning else NO_CLASSES

    @property
    def sample_classes(self) -> Classes:
        """Return the classes that `sample` can be asked for: those of its sampler, or else the model's own."""
        return self.sampler_classes or self.known_classes

    @property
    def dtype(self) -> torch.dtype:
        """Return the type of the network's weights, and of the images that the model gives."""
        return next(self.network.parameters(), torch.empty(0)).dtype

    @property
    def units(self) -> int:
        axis = self.posterior_module.unit_axis
        return math.prod(self.latent_shape) // (1 if axis is None else self.latent_shape[axis])

    @property
    def batch_size(self) -> int:
        """Return how many images to pass at once outside training."""
        values = math.prod(self.shape) * max(1, self.likelihood.widest // WIDEST_AT_FULL_BATCH)
        return batch_size(values, self.device)

    @property
    def any_size(self) -> bool:
        """Tell whether the model encodes and decodes images of other sizes than `shape`."""
        return self.network.any_size and not self.likelihood.sequential

    def latent_shape_for(self, shape: Shape) -> tuple[int, ...]:
        """Return the latent's shape for an image or a crop of this shape."""
        return self.posterior_module.latent_shape(self.network.positions_for(shape))

    def forward(self, x: Tensor | np.ndarray, labels: Labels | None = None) -> Tensor:
        """Return the reconstructions of the posteriors' centres, as `reconstruct` gives them, but with gradients."""
        return self.decode(self.encode(x, labels).centre, labels, x.shape[2:]).mean.clamp(0, 1).to(self.dtype)

    def encode(self, x: Tensor | np.ndarray, labels: Labels | None = None) -> Posterior:
        """Return the posterior q(z|x)."""
        x = _as_batch("images", x, self.shape, self.any_size)
        if not x.is_floating_point() or not ((x >= 0) & (x <= 1)).all():
            found = f"{x.dtype} from {x.min():g} to {x.max():g}"
            raise ValueError(f"Images must be floats in [0, 1], not {found}. Divide 8-bit images by 255.")
        x, encoder = x.to(self.device, torch.float32), partial(self.encoded, labels=self._numbers(labels, len(x)))
        return self.posterior_module.distribution(
            encoder(x) if x.shape[1:] == self.shape else self.tiling.encode(encoder, x)
        )

    def decode(
        self, z: Tensor | np.ndarray, labels: Labels | None = None, size: Size | int | None = None
    ) -> Distribution:
        """Return p(x|z), whose mean is the image.

        `size` is the images' (H, W), where the latents' shape leaves that open.
        """
        z = _as_batch("latents", z, self.latent_shape, self.any_size)
        return self.likelihood.distribution(
            self._at_size(z, self._numbers(labels, len(z)), size, lambda output: output)
        )

    def prior(self) -> Distribution:
        """Return the prior p(z)."""
        return with_event_dims(self.prior_as_given(), len(self.latent_shape))

    def prior_as_given(self) -> Distribution:
        given = {"network": self.network, "posterior": self.posterior_module, "device": self.device}
        return self.prior_module(**{name: given[name] for name in self.prior_module.inputs()})

    @torch.no_grad()
    def sample(
        self, count: int, seed: int | None = None, temperature: float = 1.0, labels: Labels | None = None
    ) -> Tensor:
        """Sample `count` images, from the sampler or else the prior. A `temperature` below 1 makes them tamer.

        A seed gives the same noise whatever the `labels`. Without any, a class is as likely as it was in training.
        """
        if not temperature >= 0:
            raise ValueError(f"A temperature must be at least 0, not {temperature}.")
        if temperature != 1 and self.sampler is None and not isinstance(self.prior(), StandardNormal):
            raise ValueError("A temperature scales a standard normal prior, and this model has another. Leave it at 1.")
        generator = torch.default_generator if seed is None else torch.Generator().manual_seed(seed)
        z, numbers = self.sample_latents(count, generator, temperature, labels)
        return self.decode_mean(z, generator, numbers if self.classes else None)

    @torch.no_grad()
    def sample_latents(
        self, count: int, generator: torch.Generator, temperature: float = 1.0, labels: Labels | None = None
    ) -> tuple[Tensor, Tensor]:
        """Sample latents from the sampler or else the prior, with their class numbers, which are -1 without classes."""
        if self.sampler is None:
            z = temperature * self._sample_prior(count, generator)
            return z, self.known_classes.to_sample(labels, count, generator)
        noise, numbers = self.sampler_inputs(count, generator, labels)
        noise[:, : math.prod(self.latent_shape)] *= temperature
        return self.sampler_outputs(noise, numbers), numbers

    def sampler_inputs(self, count: int, generator: torch.Generator, labels: Labels | None) -> tuple[Tensor, Tensor]:
        """Return the noise and the class numbers from which the sampler makes `count` latents."""
        assert self.sampler is not None
        noise = torch.randn(count, self.sampler.noise_size(self.latent_shape), generator=generator)
        return noise, self.sampler_classes.to_sample(labels, count, generator)

    def sampler_outputs(self, noise: Tensor, numbers: Tensor) -> Tensor:
        assert self.sampler is not None
        batches = zip(noise.split(SAMPLER_BATCH), numbers.clamp(min=0).split(SAMPLER_BATCH), strict=True)
        return torch.cat([self.sampler(some.to(self.device), own.to(self.device)) for some, own in batches])

    def _sample_prior(self, count: int, generator: torch.Generator) -> Tensor:
        if isinstance(prior := self.prior(), Prior):
            return prior.generate(count, generator)
        with seeded(int(torch.randint(1 << 62, (), generator=generator)), self.device):
            return prior.sample((count,))

    @torch.no_grad()
    def decode_mean(
        self,
        z: Tensor | np.ndarray,
        generator: torch.Generator | None = None,
        labels: Labels | None = None,
        size: Size | int | None = None,
    ) -> Tensor:
        """Return the mean of p(x|z) within [0, 1], for any number of latents. A PixelCNN samples from `generator`."""
        if not isinstance(generator, torch.Generator | None):
            raise TypeError("The second argument of decode_mean is a generator. Give `labels` and `size` by name.")
        batches = self._batches(_as_batch("latents", z, self.latent_shape, self.any_size), labels, self.latent_shape)
        mean = partial(self.likelihood.mean_image, generator=generator)
        return torch.cat([self._at_size(some, own, size, mean).clamp(0, 1) for some, own in batches]).to(self.dtype)

    @torch.no_grad()
    def reconstruct(self, x: Tensor | np.ndarray, labels: Labels | None = None) -> Tensor:
        """Return the images of the posteriors' centres."""
        batches = self._batches(_as_batch("images", x, self.shape, self.any_size), labels, self.shape)
        return torch.cat(
            [self.decode_mean(self.encode(some, own).centre, None, own, some.shape[2:]) for some, own in batches]
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `latentry.load` opens. An earlier model there is replaced, and no other file."""
        save_vae(self, Path(folder).expanduser())

    def encoded(self, x: Tensor, labels: Tensor | None = None) -> Any:
        """Return what the posterior is made from, without the checks of `encode`, which wait for the device.

        Here and below, `labels` are class numbers (batch,) on the model's device. A model without classes ignores them.
        """
        return self.encode_observed(self.observed(x), labels)

    def observed(self, x: Tensor) -> Tensor:
        """Return what the model explains of images: their pixels, or the features of a `patchwise` network."""
        return self.network.observe(x.to(self.dtype)).float() if self.network.patchwise else x

    def encode_observed(self, observed: Tensor, labels: Tensor | None = None) -> Any:
        x = observed.to(self.dtype)
        encoded = self.conditioning.encode(self.network, x, labels) if self.conditioning else self.network.encode(x)
        return encoded.float() if isinstance(encoded, Tensor) else encoded

    def output(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        """Return the likelihood's parameters for latents (..., batch, *latent_shape)."""
        output = self._padded_output(z, labels)
        for axis in (-2, -1) if self.network.any_size else ():
            if self.shape[axis] % self.tiling.factor and z.shape[axis] == self.latent_shape[axis]:
                output = output.narrow(axis, 0, self.shape[axis])
        return output

    def _padded_output(self, z: Tensor, labels: Tensor | None) -> Tensor:
        leading = z.shape[: -len(self.latent_shape)]
        embedded = self.posterior_module.embed(z.flatten(0, len(leading) - 1)).to(self.dtype)
        if self.conditioning:
            each = None if labels is None else labels.expand(leading).flatten()
            return self.conditioning.decode(self.network, embedded, each).float().unflatten(0, leading)
        return self.network.decode(embedded).float().unflatten(0, leading)

    def decoded(self, sample: PosteriorSample, labels: Tensor | None = None) -> Tensor:
        return self.output(sample.z, labels) if sample.decoded is None else sample.decoded

    def batch_outputs(self, batch: Mapping[str, Tensor], pathwise: bool = True) -> Outputs:
        """Return `outputs` for a batch's columns, among which `noise` is (batch, samples, *event)."""
        found = self.outputs(batch["images"], batch["noise"].transpose(0, 1), batch.get("labels"), pathwise)
        return replace(found, batch=batch)

    def outputs(self, x: Tensor, noise: Tensor, labels: Tensor | None = None, pathwise: bool = True) -> Outputs:
        """Return each image's terms at the latents that `noise` (samples, batch, *event) picks."""
        encoded = self.encode_observed(observed := self.observed(x), labels)
        sample = self.posterior_module.distribution(encoded).sample_with(noise, self.prior())
        if not pathwise:
            sample.z = sample.z.detach()
        return Outputs(
            {"images": x} | ({} if labels is None else {"labels": labels}),
            sample,
            self.decoded(sample, labels),
            self.likelihood,
            self.output,
            observed,
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Leave the distributions' own weights in float32 when the model is cast to half precision."""

        def in_full_precision(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return tensor.to(moved.device) if moved.dtype in (torch.float16, torch.bfloat16) else moved

        for child in self.children():
            child._apply(fn if child in (self.network, self.conditioning) else in_full_precision)
        return self

    def _numbers(self, labels: Labels | None, count: int) -> Tensor:
        return self.known_classes.numbers(labels, count).to(self.device)

    def _batches(self, rows: Tensor, labels: Labels | None, usual: tuple[int, ...]) -> Iterator[tuple[Tensor, Tensor]]:
        size = max(1, self.batch_size * math.prod(usual) // math.prod(rows.shape[1:]))
        return zip(rows.split(size), self._numbers(labels, len(rows)).split(size), strict=True)

    def _at_size(
        self, z: Tensor, labels: Tensor, size: Size | int | None, postprocess: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Decode `z` at `size`, applying `postprocess` to each tile, since a mixture's parameters are large."""
        if self.network.patchwise:
            raise UserError(
                f"This model rebuilds {self.network.observes} to find defects, and draws no images. Use `score` or "
                "`encode` with it. For images, train the recipe `folder`."
            )
        z, size = z.to(self.device, torch.float32), (size, size) if isinstance(size, int) else size
        if z.shape[1:] == self.latent_shape and (size is None or tuple(size) == self.shape[1:]):
            return postprocess(self.output(z, labels))
        if not self.any_size:
            raise ValueError(f"This model gives images of {self.shape[1]} x {self.shape[2]} alone. Leave out `size`.")
        return self.tiling.decode(lambda tile: postprocess(self._padded_output(tile, labels)), z, size)


def _as_batch(name: str, given: Tensor | np.ndarray, shape: tuple[int, ...], any_size: bool) -> Tensor:
    batch = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given))
    free = any_size and batch.dim() == 4 and batch.shape[1] == shape[0] and all(batch.shape[2:])
    if tuple(batch.shape[1:]) != shape and not free:
        wanted = ", ".join(map(str, (shape[0], "H", "W") if any_size else shape))
        raise ValueError(f"This model takes {name} of shape (N, {wanted}), not {tuple(batch.shape)}.")
    return batch
