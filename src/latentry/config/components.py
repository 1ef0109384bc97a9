"""Find the components that params name, and check their options against their constructors."""

import difflib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_type_hints

from latentry.config.imports import import_object, reported
from latentry.config.schema import Model, Params
from latentry.config.validation import convert
from latentry.errors import UserError

REQUIRED = inspect.Parameter.empty
IMPORT_PATH = r"[\w.]+:\w+"  # module:Class, where a path could also stand
RULES = ("auto", "elbo", "distortion")  # any other selection.rule names a metric


class Kind(NamedTuple):
    package: str  # a file for each built-in, and the contract in base.py
    base: str
    param: str


KINDS = {
    "source": Kind("latentry.data.sources", "SourceReader", "data.source"),
    "network": Kind("latentry.components.networks", "Network", "model.network"),
    "posterior": Kind("latentry.components.posteriors", "PosteriorModule", "model.posterior"),
    "prior": Kind("latentry.components.priors", "PriorModule", "model.prior"),
    "likelihood": Kind("latentry.components.likelihoods", "Likelihood", "model.likelihood"),
    "sampler": Kind("latentry.components.samplers", "Sampler", "model.sampler"),
    "loss": Kind("latentry.components.losses", "Loss", "objective.losses"),
    "metric": Kind("latentry.metrics", "Metric", "evaluate.metrics"),
}


class Option(NamedTuple):
    hint: Any
    default: Any


@dataclass(frozen=True)
class SelectedComponent:
    """A component's class, with the section of params that holds its options."""

    kind: str
    name: str
    cls: Any
    section: Mapping[str, Any]  # of params.yaml, where its options are
    label: str  # how a message names it

    @classmethod
    def of(cls, kind: str, name: str, section: Mapping[str, Any]) -> "SelectedComponent":
        return cls(kind, name, find(kind, name), section, f"{KINDS[kind].param} {name}")

    @property
    def options(self) -> dict[str, Option]:
        """Return the constructor's options by dotted name."""
        section = KINDS[self.kind].param.partition(".")[0]
        return {f"{section}.{key}": option for key, option in _options(self.cls).items()}

    @property
    def values(self) -> dict[str, Any]:
        """Return what each option is set to, or its default where params.yaml could hold that."""
        found = {name: self.section.get(_key(name), option.default) for name, option in self.options.items()}
        return {name: value for name, value in found.items() if _is_plain(value)}

    def arguments(self) -> dict[str, Any]:
        """Return the options that params set, checked and converted."""
        checked = {}
        for name, (hint, default) in self.options.items():
            if _key(name) in self.section:
                checked[_key(name)] = convert(hint, self.section[_key(name)], f"For {self.label}, {name}")
            elif default is REQUIRED:
                given = f" Besides options, its constructor can ask for {', '.join(self.cls.context)}."
                raise UserError(f"{self.label} needs {name}. Set it, or give it a default.{given}")
        return checked

    def build(self, **context: Any) -> Any:
        """Construct the component from its options, and from whatever of `context` its constructor names."""
        wanted = {key: value for key, value in context.items() if key in inspect.signature(self.cls).parameters}
        with reported(self.label):
            return self.cls(**wanted, **self.arguments())


def model_components(model: Model, binary: bool) -> dict[str, SelectedComponent]:
    """Select the network, posterior, prior and likelihood, and with `model.pixelcnn` a likelihood around that one."""
    section = model.model_dump()
    names = {"network": model.network, "posterior": model.posterior, "prior": model.prior}
    found = {kind: SelectedComponent.of(kind, name, section) for kind, name in names.items()}
    default = "bernoulli" if binary else found["network"].cls.default_likelihood
    found["likelihood"] = SelectedComponent.of(
        "likelihood", default if model.likelihood == "auto" else model.likelihood, section
    )
    if own := found["network"].cls.own_posterior:
        found["posterior"] = SelectedComponent("posterior", "top-down", own, section, found["network"].label)
    elif model.hierarchy > 1:
        found["posterior"] = _by_own_param("posterior", "hierarchy", section)
    if model.pixelcnn:
        found["pixelcnn"] = _by_own_param("likelihood", "pixelcnn", section)
    return found


def _by_own_param(kind: str, name: str, section: Mapping[str, Any]) -> SelectedComponent:
    return SelectedComponent(kind, name, _built_in(kind, name), section, f"model.{name}")


def sampler_of(model: Model) -> SelectedComponent:
    return SelectedComponent.of("sampler", model.sampler, model.model_dump())


def losses(params: Params) -> list[SelectedComponent]:
    return [SelectedComponent.of("loss", name, params.objective.model_dump()) for name in params.objective.loss_weights]


def metrics(params: Params) -> list[SelectedComponent]:
    """Select the metrics of `evaluate.metrics`, and that of `selection.rule`."""
    listed = [SelectedComponent.of("metric", name, params.evaluate.model_dump()) for name in params.evaluate.metrics]
    rule = rule_metric(params)
    return [*listed, rule] if rule and rule.name not in params.evaluate.metrics else listed


def rule_metric(params: Params) -> SelectedComponent | None:
    if (name := params.selection.rule) in RULES:
        return None
    if ":" not in name and name not in built_ins("metric"):
        known = ", ".join([*RULES, *built_ins("metric")])
        raise UserError(f"selection.rule must be one of {known}, or module:Class, not {name!r}.")
    section = params.evaluate.model_dump() | {"nll_samples": params.selection.nll_samples}
    return SelectedComponent("metric", name, find("metric", name), section, f"selection.rule {name}")


def components(params: Params) -> list[SelectedComponent]:
    model = model_components(params.model, params.data.pixels != "levels")
    return [*model.values(), sampler_of(params.model), *losses(params), *metrics(params)]


def option_values(chosen: list[SelectedComponent]) -> dict[str, Any]:
    """Return the components' options by dotted name, except an unset one to which two give different defaults."""
    pairs = [pair for one in chosen for pair in one.values.items()]
    return {name: value for name, value in pairs if all(value == other for key, other in pairs if key == name)}


def named(params: Params) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of every `module:Class` in params, the search space included. Nothing is imported."""
    values = [*params.flat("model", "objective", "evaluate").items(), *params.space.items()]
    values.append((KINDS["metric"].param, params.selection.rule))
    for kind, (_, _, param) in KINDS.items():
        for key, value in values:
            names = [key.removeprefix(f"{param}.")] if key.startswith(f"{param}.") else []
            names += (list(value) if isinstance(value, list | tuple) else [value]) if key == param else []
            yield from ((kind, name) for name in names if isinstance(name, str) and ":" in name)


def known_options(params: Params) -> dict[str, tuple[Option, SelectedComponent]]:
    """Return the options of all the components that params could use, each with the first that takes it."""
    kinds = [kind for kind in KINDS if kind != "source" or params.data.model_extra]  # sources need the image decoders
    every = [*components(params), *(SelectedComponent.of(kind, name, {}) for kind, name in named(params))]
    every += built_in_components(kinds)
    if "source" in kinds and re.fullmatch(IMPORT_PATH, params.data.source):
        every.insert(0, SelectedComponent.of("source", params.data.source, {}))
    return {name: (option, one) for one in reversed(every) for name, option in one.options.items()}


def built_in_components(kinds: Iterable[str]) -> list[SelectedComponent]:
    """Return every built-in component of these kinds, with no option set."""
    return [
        SelectedComponent(kind, name, cls, {}, f"{KINDS[kind].param} {name}")
        for kind in kinds
        for name, cls in _all(kind).items()
    ]


def built_ins(kind: str) -> dict[str, Any]:
    """Return the classes that the kind's param can name."""
    return {name: cls for name, cls in _all(kind).items() if cls.selectable}


def find(kind: str, name: str) -> Any:
    """Return a component's class. A user's class that lacks its kind's base class is given it, with its defaults."""
    if ":" not in name:
        if (cls := _built_in(kind, name)) and cls.selectable:
            return cls
        near = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, built_ins(kind), 1))
        known = ", ".join(built_ins(kind))
        raise UserError(f"{KINDS[kind].param} must be one of {known}, or module:Class, not {name!r}.{near}")
    cls, base = import_object(name), _base(kind)
    if kind == "source":
        if not isinstance(cls, type):
            raise UserError(f"data.source {name} is not a class. Make it one, whose __iter__ yields the records.")
    elif not (isinstance(cls, type) and issubclass(cls, import_module("torch").nn.Module)):
        raise UserError(f"{KINDS[kind].param} {name} is not a subclass of torch.nn.Module. Make it one.")
    return cls if issubclass(cls, base) else _with_base(cls, base)


@cache
def _with_base(cls: type, base: type) -> type:
    return type(cls.__name__, (cls, base), {"__module__": cls.__module__})


def _base(kind: str) -> Any:
    return getattr(import_module(f"{KINDS[kind].package}.base"), KINDS[kind].base)


@cache
def _names(kind: str) -> list[str]:
    files = pkgutil.iter_modules(import_module(KINDS[kind].package).__path__)
    separator = "_" if kind == "metric" else "-"  # a metric's name is its key in metrics.json
    return [file.name.replace("_", separator) for file in files if file.name != "base"]


def _all(kind: str) -> dict[str, Any]:
    return {name: cls for name in _names(kind) if (cls := _built_in(kind, name))}


@cache
def _built_in(kind: str, name: str) -> Any:
    """Return the component in the file of that name: the last, if the file defines several."""
    if name not in _names(kind):
        return None
    module = import_module(f"{KINDS[kind].package}.{name.replace('-', '_')}")
    own = [cls for cls in vars(module).values() if isinstance(cls, type) and cls.__module__ == module.__name__]
    return next((cls for cls in reversed(own) if issubclass(cls, _base(kind))), None)


@cache
def _options(cls: Any) -> dict[str, Option]:
    try:
        types = get_type_hints(cls.__init__, include_extras=True)
    except NameError as error:
        raise UserError(f"A type in the constructor of {cls.__name__} cannot be found: {error}. Import it.") from None
    return {
        key: Option(types.get(key, Any), argument.default)
        for key, argument in inspect.signature(cls).parameters.items()
        if key not in cls.context and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    }


def _key(name: str) -> str:
    return name.partition(".")[2]


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
