"""Define the sections of params.yaml, with their types, bounds and defaults. The template says what each param does.

The options of components are not here: each is a keyword argument of its component's constructor.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from latentry.config.added_and_removed import without_removed
from latentry.config.validation import Section, flatten, hints, set_dotted, unknown, validated
from latentry.errors import UserError

MAX_EPOCHS, MAX_STEPS = 100_000, 100_000_000
MAX_CHANNELS = 16
PROBE = "probe_accuracy"  # a key of metrics.json, and the selection.rule that ranks by it


def _name_of(component: Any) -> Any:
    """Return the `module:Class` of a class, which can stand for its name in a call from Python."""
    return f"{component.__module__}:{component.__qualname__}" if isinstance(component, type) else component


def _null_as(empty: Any) -> BeforeValidator:
    return BeforeValidator(lambda given: empty if given is None else given)


Name = Annotated[str, BeforeValidator(_name_of)]  # of a built-in component, or module:Class
Count = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Side = Annotated[int, Field(ge=2, le=1024)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Pixels = Literal["dynamic", "threshold", "levels"]
Resize = Literal["crop", "pad", "stretch"]
Shape = tuple[int, int, int]


class OpenSection(Section):
    """A section that names components. Its other keys are their options, which config/components.py checks."""

    model_config = ConfigDict(extra="allow")


def _class_names(given: Any) -> Any:
    """Take one class for a list of one, and a number for the class of that name."""
    if given is None or given == "auto":
        return given
    return tuple(map(str, given if isinstance(given, list | tuple) else [given]))


class Data(OpenSection):
    source: Name = "mnist-sample"
    pixels: Literal["auto", Pixels] = "auto"
    size: Side | tuple[Side, Side] | None = None
    resize: Resize = "crop"
    channels: Annotated[int, Field(ge=1, le=MAX_CHANNELS)] | None = None
    bit_depth: Annotated[int, Field(ge=1, le=16)] | None = None
    crops: Annotated[int, Field(ge=0, le=1024)] | Literal["auto"] = 0
    exclude: Annotated[
        tuple[str, ...], BeforeValidator(lambda given: (given,) if isinstance(given, str) else given or ())
    ] = ()
    good: Annotated[Literal["auto"] | tuple[str, ...] | None, BeforeValidator(_class_names)] = None

    @property
    def sides(self) -> tuple[int, int] | None:
        return (self.size, self.size) if isinstance(self.size, int) else self.size


class Checks(Section):
    min_images: Count = 20
    max_blank_share: Share = 0.01
    max_unreadable_share: Share = 0.05
    max_class_ratio: Annotated[float, Field(ge=1)] | None = 20.0


class Model(OpenSection):
    network: Name = "conv"
    posterior: Name = "gaussian"
    prior: Name = "standard"
    likelihood: Name = "auto"
    sampler: Name = "prior"
    latent_size: int = Field(default=24, ge=1, le=16384)
    hierarchy: int = Field(default=1, ge=1, le=32)
    skip: bool = False
    conditional: bool = False
    pixelcnn: int = Field(default=0, ge=0, le=32)
    pretrained: str | None = None


class Objective(OpenSection):
    beta: NonNegative = 1.0
    schedule: Literal["constant", "linear", "sigmoid", "cyclical"] = "linear"
    warmup: float = Field(default=0.05, ge=0, le=0.9)
    cycles: Count = 4
    free_bits: NonNegative = 0.0
    reconstruction_weight: NonNegative = 1.0
    losses: Annotated[dict[Name, NonNegative], _null_as({})] = Field(default={})
    bound: Literal["elbo", "iwae"] = "elbo"
    samples: int = Field(default=1, ge=1, le=1000)
    estimator: Literal["pathwise", "score"] = "pathwise"
    temperature: Positive = 1.0
    commitment: NonNegative = 0.25

    @property
    def loss_weights(self) -> dict[str, float]:
        """Return the weights of the extra loss terms that are on."""
        return {name: weight for name, weight in self.losses.items() if weight}


class Train(Section):
    init_from: str | None = None
    epochs: Annotated[int, Field(ge=0)] | None = 15
    max_steps: Count | None = None
    budget: Annotated[float, Field(gt=0, le=1e9)] | None = None
    batch_size: Count | None = 256
    gpu_scale: int = Field(default=1, ge=1, le=1024)
    accumulate: Count = 1
    optimiser: Literal["adam", "muon"] = "muon"
    learning_rate: Positive = 6e-3
    rate_schedule: Literal["constant", "linear"] = "linear"
    weight_decay: NonNegative = 0.15
    adam_beta1: float = Field(default=0.9, ge=0, le=0.999)
    adam_beta2: float = Field(default=0.99, ge=0.5, le=0.9999)
    clip_norm: Positive | None = 100.0
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    crop: Side | Literal["auto"] | None = None
    flip: bool = False
    freeze_encoder: bool = False
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = "auto"
    cuda_graph: bool = False
    workers: int = Field(default=1, ge=1, le=1024)

    @property
    def crop_side(self) -> int | None:
        """Return the side of a training crop, or None if there is none or `auto` has yet to be resolved."""
        return None if self.crop == "auto" else self.crop


class Train2d(Section):
    steps: int = Field(default=1500, ge=0, le=MAX_STEPS)


class Selection(Section):
    rule: Name = "auto"
    kl_budget: Positive | None = None
    budget_per: Literal["image", "pixel"] = "image"
    nll_samples: int = Field(default=16, ge=1, le=1_000_000)


class Tune(Section):
    trials: Annotated[int, Field(ge=0, le=10000)] | Literal["auto"] = "auto"
    budget: float = Field(default=1.5, gt=0, le=10000)
    search: Literal["halving", "random", "asha"] = "halving"
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    seeds: int = Field(default=1, ge=1, le=100)
    show_betas: tuple[NonNegative, ...] = ()


class Evaluate(OpenSection):
    elbo_samples: int = Field(default=4, ge=1, le=10_000)
    nll_samples: int = Field(default=100, ge=1, le=1_000_000)
    metrics: Annotated[tuple[Name, ...], _null_as(())] = ()
    references: Annotated[tuple[str, ...], _null_as(())] = ()


class Cluster(Section):
    cpus_per_trial: Count = 1
    gpus_per_trial: Share = 0.25
    storage: str | None = None


class Denoiser(Section):
    width: int = Field(default=64, ge=2, le=1024)
    blocks: int = Field(default=1, ge=1, le=16)
    steps: Count = 2000
    batch_size: Count | None = None
    learning_rate: Positive = 4e-3


class Generate(Section):
    images: int = Field(default=1000, ge=2, le=100_000)
    steps: int = Field(default=50, ge=1, le=1000)
    guidance: float = Field(default=2.0, ge=0, le=20)
    kid: bool = False


class Registry(Section):
    name: str | None = None
    promote: Literal["auto", "always", "never"] = "auto"


class Params(Section):
    """The values of params.yaml. A param that is written as a list or a range has its starting value here."""

    seed: int = Field(default=0, ge=0, le=2**31 - 1)
    data: Data = Data()
    checks: Checks = Checks()
    model: Model = Model()
    objective: Objective = Objective()
    train: Train = Train()
    train_2d: Train2d = Train2d()
    selection: Selection = Selection()
    tune: Tune = Tune()
    evaluate: Evaluate = Evaluate()
    registry: Registry = Registry()
    cluster: Cluster = Cluster()
    denoiser: Denoiser = Denoiser()
    generate: Generate = Generate()
    space: dict[str, Any] = Field(default={}, exclude=True)  # those lists and ranges, by dotted name, for the search

    @model_validator(mode="before")
    @classmethod
    def _without_the_users_sections(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        known = [name for name, field in cls.model_fields.items() if not field.exclude]
        for key, value in values.items():
            if key not in known:
                _require_own_section(str(key), value, values)
        given = [key for key in known if key in values and (values[key] is not None or key == "seed")]
        return {key: without_removed(key, values[key]) for key in given}

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for message in self._conflicts():
            raise UserError(message)
        return self

    def _conflicts(self) -> Iterator[str]:
        """Yield a message for each rule across params that these break."""
        model, objective, train, selection, tune = self.model, self.objective, self.train, self.selection, self.tune
        if train.epochs == 0 and not (model.pretrained or train.init_from):
            yield "train.epochs must be at least 1, unless model.pretrained or train.init_from is set."
        if (train.epochs is None or train.epochs > MAX_EPOCHS) and not (train.max_steps or train.budget):
            yield f"train.epochs must be from 1 to {MAX_EPOCHS:,}, unless train.max_steps or train.budget ends the run."
        if not (objective.reconstruction_weight or objective.loss_weights):
            yield "With objective.reconstruction_weight 0, nothing trains the decoder. Add a term to objective.losses."
        if train.freeze_encoder and not model.pretrained:
            yield "train.freeze_encoder needs model.pretrained."
        if train.batch_size and train.accumulate * train.workers > train.batch_size:
            yield "train.accumulate times train.workers must be at most train.batch_size, which they share."
        if self.evaluate.references and (self.data.pixels in ("dynamic", "threshold") or model.pixelcnn):
            yield "evaluate.references needs reconstructions at 256 levels: data.pixels levels, and model.pixelcnn 0."
        if train.cuda_graph and train.workers > 1:
            yield "train.cuda_graph needs train.workers 1."
        if objective.bound == "iwae" and objective.free_bits:
            yield "objective.bound iwae has no KL term for free bits to act on. Set objective.free_bits to 0."
        if objective.bound == "iwae" and objective.estimator == "score":
            yield "objective.bound iwae needs exact gradients through its samples. Set objective.estimator to pathwise."
        if objective.estimator == "score" and objective.samples < 2:
            yield "objective.estimator score compares each sample with the others. Set objective.samples to 2 or more."
        if selection.rule == "distortion" and selection.kl_budget is None:
            yield "selection.rule `distortion` needs a budget: set selection.kl_budget, in nats."
        if selection.rule == "elbo" and selection.kl_budget is not None:
            yield "selection.kl_budget needs selection.rule `distortion`, or a metric. Set that, or the budget to null."
        if tune.search == "asha" and (tune.seeds > 1 or tune.show_betas):
            yield "tune.seeds and tune.show_betas need each trial run to its end: set tune.search to halving or random."
        if self.registry.name is not None and not re.fullmatch(r"\w[\w.-]{0,199}", self.registry.name):
            yield f"registry.name must be up to 200 letters, digits, `.`, `_` and `-`, not {self.registry.name!r}."

    def flat(self, *sections: str) -> dict[str, Any]:
        """Return values by dotted name: all of them, or those of the top-level keys given."""
        values = self.model_dump()
        return dict(flatten({key: values[key] for key in sections or values}))

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """Return a checked copy with `changes`, such as {"objective.beta": 4}."""
        kept = {name: getattr(self, name) for name, field in type(self).model_fields.items() if field.exclude}
        return validated(type(self), with_changes(self.model_dump(), changes)).model_copy(update=kept)

    @property
    def pixels(self) -> Pixels:
        """Return `data.pixels`, once `auto` has been resolved."""
        assert self.data.pixels != "auto"
        return self.data.pixels

    @property
    def experiment(self) -> str:
        """Name the MLflow experiment for the data set and the pixel treatment, so that its runs can be compared."""
        source = (
            re.sub(r"\W+", "-", PurePath(re.split(r"[*?]", self.data.source)[0]).stem).strip("-").lower() or "images"
        )
        return f"vae-{source}" + ("" if self.pixels == "dynamic" else f"-{self.pixels}")

    @property
    def model_name(self) -> str:
        return self.registry.name or self.experiment


class Config(Params):
    """The resolved params of a run, which `config.resolve.resolve` makes. Training and evaluation take these."""

    parent_folder: Path | None = Field(default=None, exclude=True)  # has the weights that train.init_from stands for

    @model_validator(mode="after")
    def _resolved(self) -> Self:
        if "auto" in (self.data.pixels, self.selection.rule, self.train.crop):
            raise RuntimeError("A config cannot hold `auto` in data.pixels, selection.rule or train.crop.")
        return self


def with_changes(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Set dotted names in the plain `values` of every section."""
    for name, value in changes.items():
        if isinstance(values.get(name), dict):
            raise UserError(f"{name} is a section. Name each of its params, as in {name}.KEY.")
        if name.partition(".")[0] not in values:
            raise unknown(name, hints(Params))
        set_dotted(values, name, value)
    return values


def _require_own_section(name: str, content: Any, file: Mapping[str, Any]) -> None:
    """Refuse an unknown section that looks like one of latentry's, misspelt. Any other is the user's own."""
    if not isinstance(content, Mapping):
        raise unknown(name, [*Params().model_dump(), *hints(Params)])
    for ours, field in Params.model_fields.items():
        likeness = 1 if ours.startswith(name.lower()) else difflib.SequenceMatcher(None, name.lower(), ours).ratio()
        same_keys = set(content) & set(getattr(field.annotation, "model_fields", ()))
        if not field.exclude and ((likeness >= 0.7 and same_keys) or (likeness >= 0.8 and ours not in file)):
            raise UserError(f"{name} is not a param. The nearest is {ours}. If the section is your own, rename it.")
