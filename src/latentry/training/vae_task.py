"""Training a VAE, as a task for the loop."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from latentry.core import objective, schedules
from latentry.core.likelihoods import Gaussian
from latentry.data.augment import enlarge, random_crops, random_flips
from latentry.data.pixels import treat
from latentry.errors import UserError
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import spread_over
from latentry.evaluation.selection import Rule
from latentry.models.build import initial_vae
from latentry.nets.autoencoder_kl import Autoencoder
from latentry.nets.features import Features
from latentry.params.schema import Params

VALUES_FOR_MEAN = 2_000_000
PIXELS_PER_PIECE = 128 * 128  # of a batch whose size is not given


class VaeTask:
    def __init__(self, params: Params, train: np.ndarray, validation: np.ndarray) -> None:
        self.params, self.data, self.validation = params, torch.from_numpy(train), validation
        self.vae = initial_vae(params.model, train.shape[1:], params.data.pixels, params.seed)
        self.model: nn.Module = self.vae
        self.rule = Rule.of(params.selection, self.vae.shape)
        height, width = train.shape[2:]
        crop = params.train.crop if params.train.crop and len(self.vae.latent_shape) > 1 else max(height, width)
        seen = min(crop, height) * min(crop, width)
        self.visits = round(height * width / seen)  # crops enough to cover an image
        pieces = params.train.accumulate * params.train.workers
        self.batch_size = params.train.batch_size or pieces * min(max(1, PIXELS_PER_PIECE // seen), 64)
        self.features = Features() if params.objective.perceptual else None
        self.names: tuple[str, ...] = ("neg_elbo", "reconstruction", "kl", *(["perceptual"] if self.features else []))
        self._start(torch.from_numpy(spread_over(train, max(8, VALUES_FOR_MEAN // train[0].size))) / 255)

    def _start(self, x: Tensor) -> None:
        vae, train = self.vae, self.params.train
        vae.network.start_from(vae.likelihood.output_for(x.mean(0)))
        if isinstance(vae.network, Autoencoder) and self.params.model.pretrained:
            if train.crop and train.crop % (factor := vae.shape[1] // vae.latent_shape[1]):
                raise UserError(f"train.crop must be a multiple of {factor} for this autoencoder.")
            if train.freeze_encoder:
                vae.network.freeze_encoder()
            vae.about["encoder_unchanged"] = train.freeze_encoder or not train.epochs
            if isinstance(vae.likelihood, Gaussian) and self.params.model.pixel_scale is None:
                some = x[:: math.ceil(len(x) / 8)]
                vae.likelihood.start_at(float((vae.reconstruct(some) - some).square().mean().sqrt()))

    def inputs(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, ...]:
        train, (_, *size), latent = self.params.train, self.vae.shape, self.vae.latent_shape
        if train.flip:
            rows = random_flips(rows, generator)
        if train.crop:
            rows = random_crops(rows, train.crop, generator)
            if len(latent) == 1:
                rows = enlarge(rows, tuple(size))
            else:  # a spatial network takes the crop as it is
                latent = (latent[0], *(latent[1] * side // size[0] for side in rows.shape[2:]))
        if self.features:
            self.features.to(rows.device)
        noise = torch.randn(len(rows), *latent, generator=generator, device=rows.device)
        return treat(rows, self.vae.pixels, generator), noise

    def weights(self, progress: float) -> dict[str, float]:
        return {"kl_weight": schedules.kl_weight(self.params.objective, progress)}

    def settled(self, progress: float) -> bool:
        return progress > schedules.warmup_end(self.params.objective)

    def loss(self, weights: dict[str, Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        x, noise = inputs
        terms, output = self.vae.terms(x, noise)
        loss = objective.loss(terms, weights["kl_weight"], self.params.objective.free_bits)
        with torch.no_grad():
            reconstruction, kl = terms.reconstruction.sum(), terms.kl.sum()
            figures = torch.stack([reconstruction + kl, reconstruction, kl])
            if self.params.train.crop:  # nats per whole image
                figures *= math.prod(self.vae.shape) / x[0].numel()
        if self.features:
            distance = self.features.distance(self.vae.likelihood.distribution(output).mean, x)
            loss = loss + self.params.objective.perceptual * x[0].numel() * distance.mean()
            figures = torch.cat([figures, distance.detach().sum(0, keepdim=True)])
        return loss, figures

    def validate(self) -> tuple[float, dict[str, float]]:
        bound = elbo(self.vae, self.validation)
        return self.rule.score(bound.terms()), bound.terms() | {"active_units": bound.active_units}
