"""The training loss: the only place where beta, annealing, free bits, estimators and extra loss terms act.

Evaluation never sees any of them.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from latentry.components.distributions import PosteriorSample
from latentry.components.feature_pairs import FeaturePairs
from latentry.config.components import SelectedComponent
from latentry.config.schema import Objective
from latentry.errors import UserError
from latentry.models.outputs import Outputs
from latentry.models.vae import VAE

TERMS = ("neg_elbo", "reconstruction", "kl")


class TrainingLoss(nn.Module):
    """The bound and the extra loss terms. Any weights that those have train with the model.

    An adversarial term is held here too, and left to its training plan.
    """

    def __init__(self, objective: Objective, vae: VAE, losses: Sequence[SelectedComponent], dataset_size: int) -> None:
        super().__init__()
        self.objective, self.image_values = objective, math.prod(vae.shape)
        self.encoder = partial(_posterior, vae)
        context = {"image_shape": vae.shape, "latent_shape": vae.latent_shape, "dataset_size": dataset_size}
        self.terms = nn.ModuleList(chosen.build(**context) for chosen in losses)
        built: list[tuple[SelectedComponent, Any]] = list(zip(losses, self.terms, strict=True))
        self.losses = [(chosen, term) for chosen, term in built if not term.adversarial]
        self.adversarial = [(chosen, term) for chosen, term in built if term.adversarial]
        self.on_features = {chosen.name for chosen in losses if "features" in chosen.cls.inputs()}
        self.feature_pairs = FeaturePairs() if self.on_features else None
        self.starts = {chosen.name: term.start for chosen, term in built if term.start}
        for name in vae.posterior_module.objective_params:
            setattr(vae.posterior_module, name, getattr(objective, name))
        self.weights = vae.posterior_module.extra_loss_weights() | {
            c.name: objective.loss_weights[c.name] for c, _ in self.losses
        }
        self.metric_names = (*TERMS, *self.weights)

    def shared_inputs(self, outputs: Outputs, waiting: Collection[str] = ()) -> dict[str, Any]:
        """Return the inputs that only loss terms get: `encoder`, and `features` if a term that has started asks."""
        shared: dict[str, Any] = {"encoder": partial(self.encoder, labels=outputs.labels)}
        if self.feature_pairs is not None and not self.on_features.issubset(waiting):
            shared["features"] = self.feature_pairs(outputs.images, outputs.reconstructions)
        return shared

    def forward(
        self, outputs: Outputs, kl_weight: Tensor | float, waiting: Collection[str] = (), **shared: Any
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the metrics of `metric_names` summed over the batch. Terms in `waiting` count as 0."""
        values, sample = outputs.images[0].numel(), outputs.sample
        distortion = self.objective.reconstruction_weight * outputs.distortion
        total = negative_bound(distortion, sample, self.objective, kl_weight)
        extra: Mapping[str, Tensor] = sample.extra_losses | {
            chosen.name: outputs.images.new_zeros(1)
            if chosen.name in waiting
            else outputs.per_image(chosen, term, **shared)
            for chosen, term in self.losses
        }
        per_value = {chosen.name for chosen, term in self.losses if term.per_value}
        for name, term in extra.items():
            total = total + self.weights[name] * (values if name in per_value else 1) * term.mean()
        with torch.no_grad():
            nats = [outputs.distortion.mean(0).sum(), sample.kl.sum()]
            metrics = torch.stack([nats[0] + nats[1], *nats, *(term.sum() for term in extra.values())])
            if values != self.image_values:  # a crop's nats, as those of a whole image
                metrics[: len(TERMS)] *= self.image_values / values
        return total, metrics


def _posterior(vae: VAE, images: Tensor, labels: Tensor | None) -> Distribution:
    return vae.posterior_module.distribution(vae.encoded(images, labels)).plain


def negative_bound(
    distortion: Tensor, sample: PosteriorSample, objective: Objective, kl_weight: Tensor | float
) -> Tensor:
    """Return the negative bound, averaged over a batch. `distortion` is -log p(x|z), as (samples, batch)."""
    if objective.bound == "iwae":  # Burda et al. 2016
        return math.log(len(distortion)) - (kl_weight * sample.log_ratio - distortion).logsumexp(0).mean()
    total = distortion.mean() + kl_weight * _rate(sample, objective.free_bits)
    if objective.estimator == "score":
        if sample.unit_kl is None:  # sampled at latents that have no gradient, it would bias the encoder's
            raise UserError(
                "objective.estimator score needs a KL in closed form, and this posterior has none to this prior. "
                "Set objective.estimator to pathwise."
            )
        total = total + _score_term(distortion.detach(), sample.q.log_prob(sample.z))
    return total


def _rate(sample: PosteriorSample, free_bits: float) -> Tensor:
    """Sum max(mean KL, free_bits) over units (Kingma et al. 2016). A KL that does not split has one floor."""
    if sample.unit_kl is None:
        kl, floor = sample.kl.mean(), free_bits * sample.q.event_shape.numel()
    else:
        kl, floor = sample.unit_kl.mean(0), free_bits
    return (kl.clamp(min=floor) if free_bits else kl).sum()


def _score_term(cost: Tensor, log_q: Tensor) -> Tensor:
    """Return zero, with the gradient of E cost. The control variate is the mean cost of the image's other samples."""
    advantage = (cost - cost.mean(0)) * len(cost) / (len(cost) - 1)
    return (advantage * (log_q - log_q.detach())).mean()
