"""The search space: for each searched param, a list of choices or a range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentry.config.components import components, known_options
from latentry.config.schema import NonNegative, Params
from latentry.config.validation import convert, hints, unknown
from latentry.errors import UserError

SECTIONS = ("model.", "objective.", "train.")
NOT_SEARCHED = ("train.init_from", "train.device", "train.cuda_graph", "train.workers", "objective.losses")


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def at(self, share: float) -> float:
        """The value `share` of the way from low to high: whole if the param is, else to three digits."""
        if self.log:
            value = math.exp((1 - share) * math.log(self.low) + share * math.log(self.high))
        else:
            value = (1 - share) * self.low + share * self.high
        return min(max(round(value) if isinstance(self.low, int) else float(f"{value:.3g}"), self.low), self.high)


Space = dict[str, list[Any] | Range]


def searched(params: Params) -> dict[str, Any]:
    """The entries of `tune.space` by dotted name, unchecked, with the lists in params' places. Null is not searched."""
    entries: dict[str, Any] = {}
    for section, content in params.tune.space.items():
        if "." in section:
            # `dvc exp run -S` cannot reach a key with a dot in it, so that param could never be pinned.
            raise UserError("tune.space.{0}.{1} must be nested: `{1}:` under `{0}:`.".format(*section.split(".")))
        for key, entry in content.items() if isinstance(content, Mapping) else [("", content)]:
            if (name := f"{section}.{key}".rstrip(".")) == "objective.losses" and isinstance(entry, Mapping):
                entries |= {f"{name}.{loss}": weights for loss, weights in entry.items()}
            else:
                entries[name] = entry
    return {name: entry for name, entry in entries.items() if entry is not None}


def read_space(params: Params) -> Space:
    """`tune.space` by dotted name, each value checked as the param itself is."""
    known = {name: option.hint for name, (option, _) in known_options(params).items()} | hints(Params)
    known = {name: hint for name, hint in known.items() if name.startswith(SECTIONS)}
    space: Space = {}
    for name, entry in searched(params).items():
        if name in NOT_SEARCHED or not name.startswith(SECTIONS):
            raise UserError(f"latentry cannot search {name}. Give it one value, and take it out of tune.space.")
        hint = NonNegative if name.startswith("objective.losses.") else known.get(name)
        if hint is None:
            raise unknown(f"tune.space.{name}", [f"tune.space.{other}" for other in known])
        space[name] = _dimension(entry, hint, f"The search's {name}")
    return space


def starting_values(params: Params, space: Space) -> dict[str, Any]:
    """What each searched param is without the search. A loss term that is not listed has a weight of 0."""
    defaults = {name: option.default for name, (option, _) in known_options(params).items()}
    return {name: (defaults | params.flat()).get(name, 0.0) for name in space}


def used(params: Params, choice: dict[str, Any]) -> dict[str, Any]:
    """A choice without the values that its schedule and components do not read."""
    try:
        params = params.replace(choice)
    except UserError:  # its trial fails with this message
        return choice
    chosen, objective = components(params), params.objective
    posterior = next(one.cls for one in chosen if one.kind == "posterior")
    weighted = posterior.stochastic  # no KL weight acts on a point mass
    read = dict.fromkeys(hints(Params), True) | {
        **dict.fromkeys(("objective.beta", "objective.schedule", "objective.free_bits"), weighted),
        "objective.warmup": weighted and objective.schedule != "constant",
        "objective.cycles": weighted and objective.schedule == "cyclical",
        "objective.commitment": "commitment" in posterior.objective_params,
        "objective.temperature": "temperature" in posterior.objective_params and objective.estimator == "pathwise",
        **{f"objective.losses.{name}": True for name in objective.losses},
        **{name: True for one in chosen for name in one.options},
    }
    return {name: value for name, value in choice.items() if read.get(name)}


def _dimension(entry: Any, hint: Any, where: str) -> list[Any] | Range:
    if isinstance(entry, list | tuple) and entry:
        choices = [convert(hint, choice, where) for choice in entry]
        return [choice for number, choice in enumerate(choices) if choice not in choices[:number]]
    if not isinstance(entry, Mapping) or set(entry) - {"log"} != {"low", "high"}:
        raise UserError(f"{where} must be a list of choices, a range such as {{low: 1, high: 4, log: true}}, or null.")
    low, high = (convert(hint, entry[end], f"{where}.{end}") for end in ("low", "high"))
    log = convert(bool, entry.get("log", False), f"{where}.log")
    if {type(low), type(high)} - {int, float} or low >= high:
        raise UserError(f"{where} needs numbers with low below high, not {low} and {high}.")
    if log and low <= 0:
        raise UserError(f"{where} needs low above 0 on a log scale, not {low}.")
    return Range(low, high, log)
