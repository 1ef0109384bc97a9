"""The plan that trains a VAE on its objective."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from latentry.config.components import losses
from latentry.config.schema import Params
from latentry.data.batches import Batch, ImageBatches, whole_or_cropped
from latentry.data.crops import Crops
from latentry.evaluation.rule_metric import require_rule_labels, rule_means
from latentry.evaluation.selection import Rule
from latentry.metrics.elbo import elbo
from latentry.models import schedules
from latentry.models.objective import TrainingLoss
from latentry.models.outputs import Outputs
from latentry.models.vae import VAE
from latentry.training.divergence import advice
from latentry.training.plan import TrainingPlan, length
from latentry.training.replay import can_replay

MOST_VIEWS_PER_EPOCH = 4  # crops lengthen an epoch, but not so far that a run has too few for its curves


class VaePlan(TrainingPlan):
    crops: Crops | None = None
    waiting: frozenset[str] = frozenset()  # the loss terms that have yet to start

    def __init__(
        self, params: Params, vae: VAE, data: Batch, validation: tuple[np.ndarray, np.ndarray], trained: nn.Module
    ) -> None:
        """`validation` is images and labels. `trained` is the VAE, or the component that this phase trains."""
        super().__init__(params.train)
        self.params, self.vae, self.data, self.validation, self.model = params, vae, data, validation, trained
        self.rule = Rule.of(params, vae.shape)
        require_rule_labels(params, data["labels"].numpy(), validation[1])
        self.auxiliary = self.objective = TrainingLoss(params.objective, vae, losses(params), length(data))
        self.starts = self.objective.starts
        self.replayable = can_replay(vae) and not params.objective.loss_weights  # a loss term may start late
        self.batches = ImageBatches(params.train, vae.shape, vae.pixels, vae.network.has("takes_crops"))
        self.batch_size, self.visits, self.metric_names = (
            self.batches.size,
            self.batches.visits,
            self.objective.metric_names,
        )
        self.example_pixels = math.prod(self.batches.shape[1:])
        self.noise_shape = (params.objective.samples, *vae.latent_shape_for(self.batches.shape))
        self.example_values = max(math.prod(vae.shape), params.objective.samples * math.prod(vae.latent_shape))

    def draw_from(self, crops: Crops) -> None:
        """Let a visit to an image take one of its `crops` in its place."""
        self.crops, self.data = crops, self.data | {"rows": torch.arange(length(self.data))}
        self.visits *= min(1 + len(crops.rows) // length(self.data), MOST_VIEWS_PER_EPOCH)

    def batch(self, examples: Batch, generator: torch.Generator) -> Batch:
        if self.crops:
            views = whole_or_cropped(examples["images"], examples["rows"], self.crops, generator)
            examples = examples | {"images": views}
        levels = self.batches.augment(examples["images"], generator)
        noise = torch.randn(len(levels), *self.noise_shape, generator=generator, device=levels.device)
        return examples | {"images": self.batches.preprocess(levels, generator), "noise": noise}

    def outputs(self, batch: Batch) -> Outputs:
        pathwise = self.params.objective.estimator == "pathwise"
        return self.vae.outputs(batch["images"], batch["noise"].transpose(0, 1), batch["labels"], pathwise)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.objective(self.outputs(batch), self.scheduled["kl_weight"], self.waiting)

    def validate(self) -> tuple[float, dict[str, float]]:
        bound = elbo(self.vae, self.validation[0], labels=self.validation[1])
        metrics = bound.terms()
        if math.isfinite(metrics["neg_elbo"]):  # or the rule's metric would get the blame for a run that diverged
            train = self.data["images"].numpy(), self.data["labels"].numpy()
            metrics |= rule_means(self.vae, self.params, *self.validation, train)
        return self.rule.score(metrics), metrics | {"active_units": bound.active_units}

    def schedule(self, progress: float) -> dict[str, float]:
        started = {f"{name}_started": float(progress > start) for name, start in self.starts.items()}
        return {"kl_weight": schedules.kl_weight(self.params.objective, progress)} | started

    def set_scheduled(self, values: dict[str, float]) -> None:
        super().set_scheduled(values)
        self.waiting = frozenset(name for name in self.starts if values.get(f"{name}_started") == 0)

    def warmed_up(self, progress: float) -> bool:
        return progress > max([schedules.warmup_end(self.params.objective), *self.starts.values()])

    def divergence_advice(self) -> str:
        return advice(self.params)
