"""Train a denoiser on stored latents, by flow matching (Lipman et al. 2023)."""

import math

import torch
from torch import Tensor

from latentry.components.distributions import seeded
from latentry.components.optional import library
from latentry.config.schema import Params, Train
from latentry.data.batches import Batch
from latentry.diffusion.denoiser import Transformer, transformer_settings
from latentry.models.classes import Classes
from latentry.training.optimiser import Optimiser
from latentry.training.plan import TrainingPlan, length, split

VALIDATION_SEED, VALIDATION_ROWS, VALIDATION_BATCH = 6, 1024, 64
POSITIONS_PER_BATCH, MOST_EPOCHS = 64 * 8 * 8, 40
GPU_SCALE = 8
PLAIN_ATTENTION_SIDE = 32  # of a latent. For so few tokens, a CPU's fused attention doubles the time of a step
WITHOUT_LABEL = 0.1  # the share of training examples, so that the denoiser also learns what guidance moves away from


class DenoiserPlan(TrainingPlan):
    """This plan samples a latent afresh at each visit to an example.

    `posteriors` are (2, *latent_shape): the mean and the standard deviation of q(z|x).
    With `classes`, the examples have `labels` too.
    """

    metric_names, counts_epochs = ("loss",), False
    # Shapes go on improving after the validation loss has turned. A loss that has risen further means copies.
    tolerance = 0.1

    def __init__(
        self, params: Params, data: Batch, validation: Batch, mean: float, std: float, classes: Classes
    ) -> None:
        own, device, precision = params.denoiser, params.train.device, params.train.precision
        train_params = Train(
            epochs=MOST_EPOCHS,
            max_steps=own.steps,
            learning_rate=own.learning_rate,
            weight_decay=0.05,
            clip_norm=1.0,
            device=device,
            precision=precision,
            cuda_graph=params.train.cuda_graph,
            gpu_scale=1 if own.batch_size else GPU_SCALE,
        )
        super().__init__(train_params)
        self.data, self.mean, self.std, train = data, mean, std, data["posteriors"]
        self.example_values = train[0].numel()
        self.batch_size = own.batch_size or min(max(4, POSITIONS_PER_BATCH // math.prod(train.shape[3:])), 64)
        self.visits = math.ceil(own.steps * self.batch_size / (len(train) * MOST_EPOCHS))
        self.validation = {name: rows[:VALIDATION_ROWS] for name, rows in validation.items()}
        with seeded(params.seed):
            settings = transformer_settings(train.shape[2:], own.width, own.blocks)
            self.model = self.denoiser = Transformer(settings, classes)
        if self.device.type == "cpu" and settings["sample_size"] <= PLAIN_ATTENTION_SIDE:
            for layer in self.denoiser.transformer.transformer_blocks:
                layer.attn1.set_processor(library("diffusers.models.attention_processor").AttnProcessor())

    def make_optimisers(self) -> list[Optimiser]:
        """Give Muon the matrices that act on every token, oblong or not. The others see one vector for an example."""
        layers = self.denoiser.transformer.transformer_blocks
        hidden = {
            one for layer in layers for one in (*layer.attn1.parameters(), *layer.ff.parameters()) if one.dim() == 2
        }
        learning_rate = self.scheduled["learning_rate"]
        return [Optimiser(self.model.parameters(), self.train, learning_rate, self.half, hidden.__contains__)]

    def batch(self, examples: Batch, generator: torch.Generator) -> Batch:
        batch = self._noisy(examples, generator)
        if (labels := batch.get("labels")) is not None:
            dropped = torch.rand(len(labels), generator=generator, device=labels.device) < WITHOUT_LABEL
            batch["labels"] = labels.masked_fill(dropped, len(self.denoiser.classes))
        return batch

    def _noisy(self, examples: Batch, generator: torch.Generator) -> Batch:
        mean, std = examples["posteriors"].unbind(1)
        sampled, noise = torch.randn(2, *mean.shape, generator=generator, device=mean.device)
        # Middling times, which are the hardest, come most often (Esser et al. 2024).
        time = torch.randn(len(mean), generator=generator, device=mean.device).sigmoid()
        given = {"labels": examples["labels"]} if self.denoiser.classes else {}
        return {"latents": (mean + std * sampled - self.mean) / self.std, "noise": noise, "time": time, **given}

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        error = self.denoiser.error(**batch)
        return error.mean(), error.detach().sum(0, keepdim=True)

    def divergence_advice(self) -> str:
        return f"Lower denoiser.learning_rate from {self.train.learning_rate:g}."

    @torch.no_grad()
    def validate(self) -> tuple[float, dict[str, float]]:
        generator = torch.Generator().manual_seed(VALIDATION_SEED)
        batches = (self._noisy(some, generator) for some in split(self.validation, VALIDATION_BATCH))
        total = sum(float(self.loss({k: x.to(self.device) for k, x in batch.items()})[1]) for batch in batches)
        return total / length(self.validation), {"loss": total / length(self.validation)}
