"""The plan that trains a VAE against a discriminator, which has a second optimiser."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.components.feature_pairs import FeaturePair
from latentry.config.imports import reported
from latentry.data.batches import Batch
from latentry.training.optimiser import Optimiser
from latentry.training.vae_plan import VaePlan

LARGEST_RATIO = 1e4  # as published, for L1 and LPIPS summed over pixel values
WITHOUT_MOMENTUM = {"optimiser": "adam", "adam_beta1": 0.0, "adam_beta2": 0.99, "weight_decay": 0.0}


class AdversarialPlan(VaePlan):
    """A plan in which the model and a discriminator learn from the same reconstructions, in one backward pass."""

    def start(self) -> None:
        (self.chosen, self.discriminator), *_ = self.objective.adversarial
        self.metric_names = (*self.objective.metric_names, self.chosen.name, f"{self.chosen.name}_discriminator")
        super().start()

    def parameter_groups(self) -> list[Iterable[Tensor]]:
        theirs = dict.fromkeys(self.discriminator.parameters())
        return [[weight for weight in super().parameter_groups()[0] if weight not in theirs], theirs]

    def make_optimisers(self) -> list[Optimiser]:
        if self.discriminator.learning_rate is None:
            return super().make_optimisers()
        model, theirs = self.parameter_groups()
        adam = self.train.model_copy(update=WITHOUT_MOMENTUM)
        return [
            Optimiser(model, self.train, self.scheduled["learning_rate"], self.half),
            Optimiser(theirs, adam, self.scheduled["discriminator_learning_rate"], self.half),
        ]

    def schedule(self, progress: float) -> dict[str, float]:
        own = self.discriminator.learning_rate
        return super().schedule(progress) | ({} if own is None else {"discriminator_learning_rate": own})

    def step(self, batch: Batch) -> None:
        self.optimisers[1].zero_grad()
        super().step(batch)
        if self.chosen.name not in self.waiting:
            self.optimisers[1].step()

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.chosen.name in self.waiting:
            total, metrics = super().loss(batch)
            return total, F.pad(metrics, (0, 2))
        outputs, weight = self.outputs(batch), self.params.objective.loss_weights[self.chosen.name]
        own = judged = outputs
        if self.discriminator.adaptive_weight:
            # Nats are on no fixed scale, so with them the cap only guards against a gradient that vanishes.
            cap = LARGEST_RATIO * max(1, self.params.objective.reconstruction_weight * outputs.decoded[0, 0].numel())
            both = adaptively_weighted(outputs.decoded, self.vae.network.last_layer, weight, cap)
            own, judged, weight = replace(outputs, decoded=both[0]), replace(outputs, decoded=both[1]), 1
        elif self.discriminator.per_value:
            weight *= outputs.images[0].numel()
        shared = self.objective.shared_inputs(own, self.waiting)
        total, metrics = self.objective(own, self.scheduled["kl_weight"], self.waiting, **shared)
        fooling = judged.per_image(self.chosen, self._with_its_weights_held, **shared)
        with reported(self.chosen.label):
            if self.chosen.name in self.objective.on_features:
                pairs = [FeaturePair(real, fake.detach()) for real, fake in shared["features"]]
                telling = self.discriminator.discriminator_loss(pairs)
            else:
                telling = self.discriminator.discriminator_loss(outputs.images, judged.reconstructions.detach())
        sums = torch.stack([fooling, telling]).detach().sum(1)
        return total + weight * fooling.mean() + telling.mean(), torch.cat([metrics, sums])

    def _with_its_weights_held(self, **inputs: Any) -> Tensor:
        held = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        return torch.func.functional_call(self.discriminator, held, (), inputs)


def adaptively_weighted(
    decoded: Tensor, last_layer: Tensor | None, weight: float, cap: float = LARGEST_RATIO
) -> tuple[Tensor, Tensor]:
    """Return `decoded` twice: for the other terms, and for an adversarial one (Esser et al. 2021).

    The gradient of the second is scaled to `weight` times the norm of the first's, both measured at the decoder's
    `last_layer`, or without one at its output. The ratio of the norms is at most `cap`.
    Doing that within the backward pass saves a second one through LPIPS.
    """
    return _AdaptiveWeight.apply(decoded, [last_layer], weight, cap)


class _AdaptiveWeight(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, decoded: Tensor, layers: list[Tensor | None], weight: float, cap: float
    ) -> tuple[Tensor, Tensor]:
        ctx.cap = cap
        ctx.decoded, (ctx.last_layer,), ctx.weight = decoded, layers, weight  # in a list, which autograd ignores
        return decoded.clone(), decoded.clone()

    @staticmethod
    def backward(ctx: Any, own: Tensor, adversarial: Tensor) -> tuple[Tensor, None, None, None]:
        def norm(gradient: Tensor) -> Tensor:
            if ctx.last_layer is not None:
                (gradient,) = torch.autograd.grad(ctx.decoded, ctx.last_layer, gradient, retain_graph=True)
            return torch.linalg.vector_norm(gradient)

        ratio = (norm(own) / (norm(adversarial) + 1e-12)).clamp(max=ctx.cap)
        return own + ctx.weight * ratio * adversarial, None, None, None
