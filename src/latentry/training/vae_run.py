"""Train a VAE from params and images. `latentry.fit`, a trial and the train stage all come through here."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from latentry.anomaly.splits import learn_normal
from latentry.components.distributions import seeded
from latentry.components.priors.standard import Standard
from latentry.config.combinations import check_components
from latentry.config.components import losses
from latentry.config.schema import Config
from latentry.data.batches import ImageBatches
from latentry.data.crops import Crops
from latentry.data.prepared import Prepared
from latentry.data.split import Split, evenly_spaced, subset
from latentry.evaluation.protocol import make_protocol
from latentry.metrics.elbo import elbo, latent_statistics
from latentry.models.build import initial_vae
from latentry.models.classes import NO_CLASSES, Classes
from latentry.models.saved import require_reloadable
from latentry.models.vae import VAE
from latentry.training.adversarial_plan import AdversarialPlan
from latentry.training.devices import cuda_flags
from latentry.training.init_from import all_trained_on, load_parent
from latentry.training.precompute import with_precomputed
from latentry.training.run import TrainingRun
from latentry.training.sampler import fit_sampler
from latentry.training.vae_plan import VaePlan

VALUES_FOR_MEAN, VALUES_FOR_STATISTICS = 2_000_000, 4_000_000
# The prior's phase minimises the plain KL, and nothing else has a gradient then.
PRIOR_PHASE = {"objective.beta": 1, "objective.schedule": "constant", "objective.free_bits": 0}


class VaeRun(TrainingRun):
    """A run that trains a VAE. Once `epochs()` has ended, `vae` is the trained model."""

    def __init__(
        self,
        params: Config,
        train: Split,
        validation: Split,
        share: float = 1,
        checkpoint: Path | None = None,
        crops: Crops | None = None,
        class_names: Sequence[str] = (),
    ) -> None:
        images = train["images"]
        classes = Classes.counted(class_names, train.get("labels")) if params.model.conditional else NO_CLASSES
        check_components(params)
        vae = load_parent(params, images.shape[1:], classes) if params.train.init_from else None
        some = torch.from_numpy(evenly_spaced(images, max(8, VALUES_FOR_MEAN // images[0].size))) / 255
        if vae is None:
            seen = ImageBatches(params.train, images.shape[1:], params.pixels, any_size=True).shape
            vae = initial_vae(params.model, images.shape[1:], params.pixels, params.seed, seen, classes)
            require_reloadable(vae)
            _start(vae, params, some)
        vae.network.measure(some)
        self.vae: VAE = vae
        vae.reference = None  # a parent's describes other weights
        self.params, train = params, with_precomputed(params, train)
        plan_type = AdversarialPlan if any(chosen.cls.adversarial for chosen in losses(params)) else VaePlan
        with seeded(params.seed + 1):  # a loss term may have weights of its own
            if vae.prior_module.second_phase:
                prior = Standard(vae.latent_shape)
                rest = VAE(
                    vae.network, vae.posterior_module, prior, vae.likelihood, vae.shape, vae.pixels, vae.conditioning
                )
                plain = params.replace(PRIOR_PHASE | {"objective.losses": {}})
                phases = [
                    plan_type(params, rest, train, validation, rest),
                    VaePlan(plain, vae, train, validation, vae.prior_module),
                ]
            else:
                phases = [plan_type(params, vae, train, validation, vae)]
        self.cropped = crops is not None
        if crops:
            for plan in phases:
                plan.draw_from(crops)
        super().__init__(phases, params.seed, share, checkpoint)

    @classmethod
    def on(cls, params: Config, data: Prepared, checkpoint: Path | None = None, train: Split | None = None) -> "VaeRun":
        """Make a run on prepared images. `train` is their training split, if it has precomputed columns."""
        splits = train or data.split("train"), data.split("validation")
        return cls(params, *splits, checkpoint=checkpoint, crops=data.crops(params), class_names=data.classes)

    @cuda_flags()
    def finished_model(self, data: Prepared) -> VAE:
        """Return the model with its sampler fitted, and with what it must say of itself when it is saved."""
        vae = self.vae
        count = max(64, VALUES_FOR_STATISTICS // math.prod(vae.shape))
        train = data.split("train")
        fit_sampler(vae, self.params.model, train, data.classes, self.params.seed)
        given = data.labels_fingerprint() if vae.classes else ""
        vae.trained_on = all_trained_on(vae, train)
        learn_normal(vae, data)
        vae.about |= {
            **data.image_settings,
            "own_resolution": self.cropped,
            "protocol": make_protocol(vae.pixels, str(vae.likelihood.measure), vae.shape, data.fingerprints, given),
            "latents": latent_statistics(elbo(vae, subset(train, count), samples=0)),
        }
        return vae.requires_grad_(True) if len(self.loops) > 1 else vae


def _start(vae: VAE, params: Config, x: Tensor) -> None:
    """Fit the untrained model to the training images `x`, where its components can."""
    if (output := vae.likelihood.output_for(x.mean(0))) is not None:
        vae.network.start_from(output)
    vae.prior_module.start_from(x.mean(0))
    if params.model.pretrained:
        if params.train.freeze_encoder:
            vae.network.freeze_encoder()
        vae.about["encoder_unchanged"] = params.train.freeze_encoder or params.train.epochs == 0
        some = x[:: math.ceil(len(x) / 8)]
        vae.likelihood.start_at(float((vae.reconstruct(some) - some).square().mean().sqrt()))
