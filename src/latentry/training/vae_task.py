"""Training a VAE, as a task for the loop."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from latentry.core import objective, schedules
from latentry.core.categorical import CategoriesPart
from latentry.core.latent import PriorPart
from latentry.core.likelihoods import Gaussian
from latentry.data.augment import enlarge, random_crops, random_flips
from latentry.data.pixels import treat
from latentry.errors import UserError
from latentry.evaluation.bounds import elbo
from latentry.evaluation.figures import spread_over
from latentry.evaluation.selection import Rule
from latentry.models.build import initial_vae
from latentry.models.vae import VAE
from latentry.nets.autoencoder_kl import Autoencoder
from latentry.nets.features import Features
from latentry.params.schema import Objective, Params

VALUES_FOR_MEAN = 2_000_000
PIXELS_PER_PIECE = 128 * 128  # of a batch whose size is not given


class VaeTask:
    def __init__(self, params: Params, train: np.ndarray, validation: np.ndarray) -> None:
        self.params, self.data, self.validation = params, torch.from_numpy(train), validation
        self.vae = initial_vae(params.model, train.shape[1:], params.data.pixels, params.seed)
        self.model: nn.Module = self.vae
        self.objective, self.rule = params.objective, Rule.of(params.selection, self.vae.shape)
        height, width = train.shape[2:]
        crop = params.train.crop if params.train.crop and self.vae.network.places else max(height, width)
        seen = min(crop, height) * min(crop, width)
        self.visits = round(height * width / seen)  # crops enough to cover an image
        self.row_values = max(train[0].size, params.objective.samples * math.prod(self.vae.latent_shape))
        pieces = params.train.accumulate * params.train.workers
        self.batch_size = params.train.batch_size or pieces * min(max(1, PIXELS_PER_PIECE // seen), 64)
        self.features = Features() if params.objective.perceptual else None
        named = (*self.vae.posterior_part.named, *(["perceptual"] if self.features else []))
        self.names: tuple[str, ...] = ("neg_elbo", "reconstruction", "kl", *named)
        self._start(torch.from_numpy(spread_over(train, max(8, VALUES_FOR_MEAN // train[0].size))) / 255)

    def stages(self) -> list["VaeTask"]:
        """Itself or, for a prior over codes, the rest of the model under even codes and then that prior alone."""
        vae = self.vae
        if not vae.prior_part.second_stage:
            return [self]
        first, second = copy.copy(self), copy.copy(self)
        first.model = first.vae = VAE(
            vae.network, vae.posterior_part, PriorPart(), vae.likelihood, vae.shape, vae.pixels
        )
        second.model, second.objective = vae.prior_part, Objective(schedule="constant")
        second.features, second.names = None, tuple(name for name in self.names if name != "perceptual")
        return [first, second]

    def _start(self, x: Tensor) -> None:
        vae, train = self.vae, self.params.train
        vae.network.start_from(vae.likelihood.output_for(x.mean(0)))
        vae.prior_part.start_from(x.mean(0))
        if isinstance(vae.posterior_part, CategoriesPart):
            vae.posterior_part.temperature = self.objective.temperature
        if isinstance(vae.network, Autoencoder) and self.params.model.pretrained:
            if train.crop and train.crop % (factor := vae.network.factor):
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
            if not self.vae.network.places:
                rows = enlarge(rows, tuple(size))
            else:  # a spatial network takes the crop as it is
                latent = (latent[0], *(math.ceil(side / self.vae.network.factor) for side in rows.shape[2:]))
        if self.features:
            self.features.to(rows.device)
        noise = torch.randn(len(rows), self.objective.samples, *latent, generator=generator, device=rows.device)
        return treat(rows, self.vae.pixels, generator), noise

    def weights(self, progress: float) -> dict[str, float]:
        return {"kl_weight": schedules.kl_weight(self.objective, progress)}

    def settled(self, progress: float) -> bool:
        return progress > schedules.warmup_end(self.objective)

    def loss(self, weights: dict[str, Tensor], *inputs: Tensor) -> tuple[Tensor, Tensor]:
        x, noise = inputs
        terms, output = self.vae.terms(x, noise.transpose(0, 1), self.objective.estimator == "pathwise")
        loss = objective.loss(terms, self.objective, weights["kl_weight"])
        with torch.no_grad():
            reconstruction, kl = terms.reconstruction.mean(0).sum(), terms.draw.kl.sum()
            named = (term.sum() for term in terms.draw.named.values())
            figures = torch.stack([reconstruction + kl, reconstruction, kl, *named])
            if self.params.train.crop:  # nats per whole image
                figures *= math.prod(self.vae.shape) / x[0].numel()
        if self.features:
            distance = self.features.distance(self.vae.likelihood.picture(output[0]), x)
            loss = loss + self.objective.perceptual * x[0].numel() * distance.mean()
            figures = torch.cat([figures, distance.detach().sum(0, keepdim=True)])
        return loss, figures

    def validate(self) -> tuple[float, dict[str, float]]:
        bound = elbo(self.vae, self.validation)
        return self.rule.score(bound.terms()), bound.terms() | {"active_units": bound.active_units}
