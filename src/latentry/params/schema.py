"""Every param, its type, its bounds and its default. templates/params.yaml says what each one does."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Annotated, Any, Literal

from latentry.errors import UserError
from latentry.params.combinations import SPATIAL, conflict, require_few
from latentry.params.typed import Within, build, flatten

Count = Annotated[int, Within(1)]
Width = Annotated[int, Within(1, 16384)]
Side = Annotated[int, Within(2, 1024)]
Positive = Annotated[float, Within(0, open_low=True)]
NonNegative = Annotated[float, Within(0)]
Share = Annotated[float, Within(0, 1)]
Ramp = Annotated[float, Within(0, 0.9)]
Pixels = Literal["dynamic", "threshold", "levels"]
Networks = Literal["mlp", "residual-mlp", "conv", "conv-grid", "autoencoder-kl"]
Likelihoods = Literal["auto", "bernoulli", "logistic", "logistic-mixture", "categorical", "gaussian"]
Posteriors = Literal["gaussian", "iaf", "uniform", "exponential", "categorical", "codebook"]
Priors = Literal["standard", "full-gaussian", "vamp", "flow", "autoregressive"]


@dataclass(frozen=True)
class Data:
    source: str = "mnist-sample"
    pixels: Pixels = "dynamic"
    size: Side | tuple[Side, Side] | None = None
    channels: Literal[1, 3] | None = None
    bit_depth: Annotated[int, Within(1, 16)] | None = None

    @property
    def sides(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size


@dataclass(frozen=True)
class Checks:
    min_images: Count = 20
    max_blank_share: Share = 0.01
    max_unreadable_share: Share = 0.05
    max_class_ratio: Annotated[float, Within(1)] | None = 20.0


@dataclass(frozen=True)
class Model:
    network: Networks = "conv"
    latent_size: Width = 24
    width: Annotated[int, Within(2, 4096)] = 32
    blocks: Annotated[int, Within(1, 64)] = 2
    likelihood: Likelihoods = "auto"
    pixel_scale: Annotated[float, Within(0.002, 10)] | None = None
    downsample: Literal[4, 8] = 4
    pretrained: str | None = None
    posterior: Posteriors = "gaussian"
    prior: Priors = "standard"
    hierarchy: Annotated[int, Within(1, 32)] = 1
    skip: bool = False
    pixelcnn: Annotated[int, Within(0, 32)] = 0
    pixelcnn_width: Annotated[int, Within(2, 512)] = 32
    classes: Annotated[int, Within(2, 4096)] = 16
    pseudo_inputs: Annotated[int, Within(1, 2000)] = 100
    flow_steps: Annotated[int, Within(1, 32)] = 2
    latent_width: Annotated[int, Within(2, 2048)] = 128

    def likelihood_for(self, pixels: Pixels) -> str:
        if self.likelihood != "auto":
            return self.likelihood
        if pixels != "levels":
            return "bernoulli"
        return "gaussian" if self.network == "autoencoder-kl" else "logistic"


@dataclass(frozen=True)
class Objective:
    beta: NonNegative = 1.0
    schedule: Literal["constant", "linear", "sigmoid", "cyclical"] = "linear"
    warmup: Ramp = 0.05
    cycles: Count = 4
    free_bits: NonNegative = 0.0
    perceptual: NonNegative = 0.0
    bound: Literal["elbo", "iwae"] = "elbo"
    samples: Annotated[int, Within(1, 1000)] = 1
    estimator: Literal["pathwise", "score"] = "pathwise"
    temperature: Positive = 1.0
    commitment: NonNegative = 0.25


@dataclass(frozen=True)
class Train:
    epochs: Annotated[int, Within(0)] = 15
    max_steps: Count | None = None
    batch_size: Count | None = 256
    accumulate: Count = 1
    optimiser: Literal["adam", "muon"] = "muon"
    learning_rate: Positive = 6e-3
    rate_schedule: Literal["constant", "linear"] = "linear"
    weight_decay: NonNegative = 0.15
    adam_beta2: Annotated[float, Within(0.5, 0.9999)] = 0.99
    clip_norm: Positive | None = 100.0
    crop: Side | None = None
    flip: bool = False
    freeze_encoder: bool = False
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    cuda_graph: bool = False
    workers: Annotated[int, Within(1, 1024)] = 1

    def __post_init__(self) -> None:
        if self.batch_size and self.accumulate * self.workers > self.batch_size:
            raise UserError("train.accumulate times train.workers must be at most train.batch_size, which they share.")
        if self.cuda_graph and self.workers > 1:
            raise UserError("train.cuda_graph needs train.workers 1.")


@dataclass(frozen=True)
class Train2d:
    steps: Count = 1500


@dataclass(frozen=True)
class Selection:
    rule: Literal["elbo", "distortion"] = "elbo"
    kl_budget: Positive | None = None
    budget_per: Literal["image", "pixel"] = "image"

    def __post_init__(self) -> None:
        if self.rule == "distortion" and self.kl_budget is None:
            raise UserError("selection.rule `distortion` needs a budget: set selection.kl_budget, in nats.")
        if self.rule == "elbo" and self.kl_budget is not None:
            raise UserError("selection.kl_budget needs selection.rule `distortion`. Set that, or the budget to null.")


@dataclass(frozen=True)
class Tune:
    trials: Annotated[int, Within(0, 10000)] = 0
    search: Literal["random", "asha"] = "random"
    share: Annotated[float, Within(0, 1, open_low=True)] = 0.4
    seeds: Annotated[int, Within(1, 100)] = 1
    show_betas: tuple[NonNegative, ...] = ()
    space: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.search == "asha" and (self.seeds > 1 or self.show_betas):
            raise UserError("tune.seeds and tune.show_betas need each trial run to its end: set tune.search to random.")


@dataclass(frozen=True)
class Evaluate:
    elbo_samples: Annotated[int, Within(1, 10_000)] = 4
    nll_samples: Annotated[int, Within(1, 1_000_000)] = 100


@dataclass(frozen=True)
class Cluster:
    cpus_per_trial: Count = 1
    gpus_per_trial: Share = 0.25
    storage: str | None = None


@dataclass(frozen=True)
class Denoiser:
    width: Annotated[int, Within(2, 1024)] = 64
    blocks: Annotated[int, Within(1, 16)] = 1
    steps: Count = 2000
    batch_size: Count | None = None
    learning_rate: Positive = 4e-3


@dataclass(frozen=True)
class Generate:
    images: Annotated[int, Within(2, 100_000)] = 1000
    steps: Annotated[int, Within(1, 1000)] = 50
    frechet: bool = False


@dataclass(frozen=True)
class Registry:
    name: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"\w[\w.-]{0,199}", self.name):
            raise UserError(f"registry.name must be up to 200 letters, digits, `.`, `_` and `-`, not {self.name!r}.")


@dataclass(frozen=True)
class Params:
    seed: Annotated[int, Within(0, 2**31 - 1)] = 0
    data: Data = Data()
    checks: Checks = Checks()
    model: Model = Model()
    objective: Objective = Objective()
    train: Train = Train()
    train_2d: Train2d = Train2d()
    selection: Selection = Selection()
    tune: Tune = field(default_factory=Tune)
    evaluate: Evaluate = Evaluate()
    registry: Registry = Registry()
    cluster: Cluster = Cluster()
    denoiser: Denoiser = Denoiser()
    generate: Generate = Generate()

    def __post_init__(self) -> None:
        model, train, levels = self.model, self.train, self.data.pixels == "levels"
        likelihood, spatial = model.likelihood_for(self.data.pixels), model.network in SPATIAL
        diffusers = model.network == "autoencoder-kl"
        faults = {
            f"model.likelihood {likelihood} does not suit data.pixels {self.data.pixels}: bernoulli is for dynamic and "
            "threshold, and the others are for levels.": levels == (likelihood == "bernoulli"),
            "model.pixel_scale needs model.likelihood gaussian.": model.pixel_scale and likelihood != "gaussian",
            "model.pretrained needs model.network autoencoder-kl, data.pixels levels and the gaussian likelihood.": (
                model.pretrained and not (diffusers and likelihood == "gaussian")
            ),
            "train.epochs must be at least 1, unless model.pretrained is set.": not (train.epochs or model.pretrained),
            "train.epochs is 0, so there is nothing to search: set tune.trials to 0.": (
                self.tune.trials and not train.epochs
            ),
            "train.freeze_encoder needs model.pretrained.": train.freeze_encoder and not model.pretrained,
            "objective.perceptual needs data.pixels levels.": self.objective.perceptual and not levels,
            f"data.size must be a multiple of model.downsample ({model.downsample}).": (
                diffusers and not model.pretrained and any(side % model.downsample for side in self.data.sides or ())
            ),
            "autoencoder-kl needs a model.width of at least 4.": diffusers and model.width < 4,
            "conv-grid needs a train.crop of at least twice model.downsample.": (
                model.network == "conv-grid" and train.crop and train.crop < 2 * model.downsample
            ),
            f"train.crop must be a multiple of model.downsample ({model.downsample}).": (
                spatial and train.crop and train.crop % model.downsample
            ),
        }
        for message, found in faults.items():
            if found:
                raise UserError(message)
        if reason_and_mend := conflict(self.flat("data", "model", "objective", "train")):
            raise UserError(" ".join(reason_and_mend))
        if model.pixelcnn and self.data.sides:
            require_few("model.pixelcnn draws pixels", self.data.sides)

    def flat(self, *sections: str) -> dict[str, Any]:
        """Values by dotted name: all of them, or those of the top-level keys given."""
        values = dataclasses.asdict(self)
        return dict(flatten({key: values[key] for key in sections or values}))

    def replace(self, changes: Mapping[str, Any]) -> "Params":
        """A checked copy with `changes`, such as {"objective.beta": 4}."""
        values = dataclasses.asdict(self)
        for name, value in changes.items():
            section, _, key = name.rpartition(".")
            (values.setdefault(section, {}) if section else values)[key] = value
        return build(Params, values)

    @property
    def experiment(self) -> str:
        """Named for the data set and the pixel treatment, so that its runs can be compared."""
        source = re.sub(r"\W+", "-", PurePath(self.data.source).stem).strip("-").lower() or "images"
        treatment = "" if self.data.pixels == "dynamic" else f"-{self.data.pixels}"
        return f"vae-{source}{treatment}"

    @property
    def model_name(self) -> str:
        return self.registry.name or self.experiment
