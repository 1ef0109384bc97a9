"""A record is what a training run leaves beside its weights. Its run in MLflow can be rebuilt from that alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from latentry.config.components import components, option_values
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.config.validation import flatten

NAMING = ("model.network", "model.latent_size", "objective.beta", "objective.schedule")
UNUSUAL = (
    "model.posterior",
    "model.prior",
    "model.hierarchy",
    "model.skip",
    "model.pixelcnn",
    "model.conditional",
    "objective.bound",
)


@dataclass
class Record:
    key: str  # finds the MLflow run again
    name: str
    params: dict[str, Any]
    tags: dict[str, str]
    status: str = "RUNNING"  # then FINISHED, FAILED or KILLED, as in MLflow
    curves: list[dict[str, Any]] = field(default_factory=list)  # the loop's record of each epoch
    results: dict[str, float] = field(default_factory=dict)
    choice: dict[str, Any] = field(default_factory=dict)  # the values that a search gave it


def logged_params(params: Params) -> dict[str, Any]:
    """Return the params that decide a training, with every option of the components in use, given or not."""
    chosen = [one for one in components(params) if one.kind != "metric"]
    network, likelihood = (next(one for one in chosen if one.kind == kind) for kind in ("network", "likelihood"))
    values = params.flat("seed", "data", "model", "objective", "train", "selection") | option_values(chosen)
    return values | {
        "model.conditional": params.model.conditional and network.cls.takes_classes,
        "model.likelihood": likelihood.name,
        "likelihood.measure": likelihood.cls.measure or likelihood.name,
    }


def search_params(params: Params) -> dict[str, Any]:
    """Return the params that decide a search: the `tune` section, and the values to try for each searched param."""
    return params.flat("tune") | dict(flatten(searched(params), "tune.space."))


def run_name(values: dict[str, Any], also: Iterable[str] = ()) -> str:
    """Describe a run in a line, by NAMING, the components that are not the plain VAE's, `also` and the seed."""
    network, size, beta, schedule = (values[name] for name in NAMING)
    plain = Params().flat("model", "objective")
    also = dict.fromkeys([*(name for name in UNUSUAL if values[name] != plain[name]), *also])
    more = "".join(f" {name.split('.')[-1]}={show(values[name])}" for name in also if name not in NAMING)
    return f"{network} z={size} beta={beta:g} {schedule}{more} seed={values['seed']}"


def describe(values: Mapping[str, Any]) -> str:
    """Write params briefly, as in `learning_rate=0.00213 latent_size=16`."""
    return " ".join(
        f"{name}={format(value, '.3g') if isinstance(value, float) else show(value)}"
        for name, value in zip(short_names(list(values)), values.values(), strict=True)
    )


def short_names(names: list[str]) -> list[str]:
    """Drop the sections from params' names, unless two would then be the same."""
    ends = [name.rpartition(".")[2] for name in names]
    return [end if ends.count(end) == 1 else name for end, name in zip(ends, names, strict=True)]


def show(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
