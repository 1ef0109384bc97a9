"""The plan that trains a VAE on its objective."""

import math
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from latentry.config.components import losses, rule_metric
from latentry.config.schema import Params
from latentry.data.batches import Batch, ImageBatches, whole_or_cropped
from latentry.data.crops import Crops
from latentry.data.split import Split, labels_of, numeric, subset
from latentry.evaluation.rule_metric import require_rule_labels, rule_means
from latentry.evaluation.selection import Rule
from latentry.metrics.auroc import defective_in
from latentry.metrics.elbo import elbo
from latentry.models import schedules
from latentry.models.objective import TrainingLoss
from latentry.models.outputs import Outputs
from latentry.models.vae import VAE
from latentry.training.divergence import advice
from latentry.training.plan import TrainingPlan, length
from latentry.training.sampler import quick_sampler

MOST_VIEWS_PER_EPOCH = 4  # crops lengthen an epoch, but not so far that a run has too few for its curves
VALIDATION_SAMPLES = 200  # that a metric of samples scores during training
# A run without `train.epochs` is as long for any number of images, so its validations must not grow with them either.
MOST_VALIDATION_IMAGES, MOST_COMPARED_IMAGES = 2000, 20_000  # the second are training images, for the rule's metric


class VaePlan(TrainingPlan):
    crops: Crops | None = None

    def __init__(self, params: Params, vae: VAE, train: Split, validation: Split, trained: nn.Module) -> None:
        """Prepare to train `trained`, which is the VAE, or the one component that this phase trains."""
        super().__init__(params.train)
        self.params, self.vae, self.model, self.splits = params, vae, trained, (train, validation)
        if params.train.epochs is None and not defective_in(validation).any():  # a subset could miss the few defects
            self.splits = subset(train, MOST_COMPARED_IMAGES), subset(validation, MOST_VALIDATION_IMAGES)
        columns = {**numeric(train), "labels": labels_of(train).astype(np.int64)}
        self.data = {name: torch.from_numpy(np.require(column, requirements="W")) for name, column in columns.items()}
        self.rule = Rule.of(params, vae.shape)
        require_rule_labels(params, train, validation)
        self.auxiliary = self.objective = TrainingLoss(params.objective, vae, losses(params), length(self.data))
        self.starts = self.objective.starts
        self.replayable = _can_replay(vae) and not params.objective.loss_weights  # a loss term may start late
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
        return self.vae.batch_outputs(batch, self.params.objective.estimator == "pathwise")

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        shared = self.objective.shared_inputs(outputs := self.outputs(batch), self.waiting)
        return self.objective(outputs, self.scheduled["kl_weight"], self.waiting, **shared)

    def validate(self) -> tuple[float, dict[str, float]]:
        train, validation = self.splits
        bound = elbo(self.vae, validation)
        metrics = bound.terms()
        if math.isfinite(metrics["neg_elbo"]):  # or the rule's metric would get the blame for a run that diverged
            params = self.params
            sampler: AbstractContextManager = nullcontext()
            if (metric := rule_metric(params)) and metric.cls.judges == "samples":
                params = params.replace({"evaluate.kid_images": VALIDATION_SAMPLES})
                sampler = quick_sampler(self.vae, params.model, train)
            with sampler:
                metrics |= rule_means(self.vae, params, validation, train)
        return self.rule.score(metrics), metrics | {"active_units": bound.active_units}

    def schedule(self, progress: float) -> dict[str, float]:
        started = {f"{name}_started": float(progress > start) for name, start in self.starts.items()}
        return {"kl_weight": schedules.kl_weight(self.params.objective, progress)} | started

    def set_scheduled(self, values: dict[str, float]) -> None:
        super().set_scheduled(values)
        self.waiting = frozenset(name for name in self.starts if values.get(f"{name}_started") == 0)

    def warmed_up(self, progress: float) -> bool:
        if self.vae.network.patchwise:  # its checkpoints differ by less than an AUROC's error, so the last is kept
            return progress >= 1
        needed = [self.starts.get(loss.name, 0) for loss in losses(self.params) if not loss.cls.dispensable]
        return progress > max([schedules.warmup_end(self.params.objective), *needed])

    def divergence_advice(self) -> str:
        return advice(self.params)


def _can_replay(model: nn.Module) -> bool:
    """Tell whether all modules are latentry's or torch's. Others may do what no recording sees, such as count calls."""
    return all(type(module).__module__.startswith(("latentry.", "torch.")) for module in model.modules())
