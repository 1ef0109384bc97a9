"""Read the search space: the lists and ranges that are written in params' own places."""

import contextlib
import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentry.config.components import components, known_options
from latentry.config.schema import NonNegative, Params
from latentry.config.validation import convert, hints, validated
from latentry.errors import UserError

SECTIONS = ("objective", "model", "train")
ENDS = {"start": "its first trial's value", "low": "a low end", "high": "a high end"}
NOT_SEARCHED = (
    "model.sampler",
    "train.init_from",
    "train.device",
    "train.cuda_graph",
    "train.workers",
    "objective.losses",
)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def at(self, share: float) -> float:
        """Return the value `share` of the way from low to high: whole if the param is, else to three digits."""
        if self.log:
            value = math.exp((1 - share) * math.log(self.low) + share * math.log(self.high))
        else:
            value = (1 - share) * self.low + share * self.high
        return min(max(round(value) if isinstance(self.low, int) else float(f"{value:.3g}"), self.low), self.high)


Space = dict[str, list[Any] | Range]


def with_lists_searched(values: Any) -> Params:
    """Return the params of plain values. A list's first entry becomes its param, and the whole goes to `space`."""
    if not isinstance(values, Mapping):
        return validated(Params, values)
    values, space = copy.deepcopy(values), {}
    places = {name: values[name] for name in SECTIONS if isinstance(values.get(name), dict)}
    if isinstance(losses := places.get("objective", {}).get("losses"), dict):
        places["objective.losses"] = losses
    several = {
        f"{where}.{key}": (place, key)
        for where, place in places.items()
        for key, value in place.items()
        if (isinstance(value, list | tuple) and value) or (isinstance(value, Mapping) and {"low", "high"} & set(value))
    }

    def take(known: Mapping[str, Any]) -> None:
        for name, (place, key) in several.items():
            if name in known and name not in space and not _takes(known[name], place[key]):
                place[key], space[name] = _start_and_choices(name, place[key])

    take(hints(Params) | {name: NonNegative for name in several if name.startswith("objective.losses.")})
    if several.keys() - space.keys():  # only its component can say whether an option's value is itself a list
        params = validated(Params, values).model_copy(update={"space": space})  # which may name more components
        options = {}
        with contextlib.suppress(UserError):  # the check of the components reports it
            options = known_options(params)
        take({name: option.hint for name, (option, _) in options.items()})
    in_order = {name: space[name] for name in several if name in space}
    return validated(Params, values).model_copy(update={"space": in_order})


def _takes(hint: Any, value: Any) -> bool:
    try:
        convert(hint, value, "")
    except UserError:
        return False
    return True


def _start_and_choices(name: str, entry: Any) -> tuple[Any, Any]:
    if not isinstance(entry, Mapping):
        numbers = all(type(choice) in (int, float) for choice in entry)
        return entry[0], sorted(entry) if numbers else list(entry)
    example = "as in {start: 2, low: 1, high: 4, log: true}"
    if odd := [key for key in entry if key not in (*ENDS, "log")]:
        raise UserError(f"The range of {name} has no setting {odd[0]!r}. Write it {example}.")
    if missing := [meaning for key, meaning in ENDS.items() if key not in entry]:
        raise UserError(f"The range of {name} needs {missing[0]}, {example}.")
    start, low, high = (entry[key] for key in ENDS)
    if all(isinstance(x, int | float) for x in (start, low, high)) and low < high and not low <= start <= high:
        raise UserError(f"The range of {name} starts at {start}, outside {low} to {high}. Move its start, or widen it.")
    return entry["start"], {key: value for key, value in entry.items() if key != "start"}


def searched(params: Params) -> dict[str, Any]:
    """Return the lists and ranges that a search will try, unchecked. With `tune.trials: 0` there are none."""
    return params.space if params.tune.trials else {}


def read_space(params: Params) -> Space:
    """Return the lists and ranges in `params` by dotted name, each value checked as the param itself is."""
    known = {name: option.hint for name, (option, _) in known_options(params).items()} | hints(Params)
    space: Space = {}
    for name, entry in params.space.items():
        if name in NOT_SEARCHED:
            raise UserError(f"latentry cannot search {name}. Give it one value.")
        hint = NonNegative if name.startswith("objective.losses.") else known[name]
        space[name] = _dimension(entry, hint, f"The search's {name}")
    return space


def starting_values(params: Params, space: Space) -> dict[str, Any]:
    """Return what each searched param is without the search."""
    return {name: params.flat()[name] for name in space}


def used(params: Params, choice: dict[str, Any]) -> dict[str, Any]:
    """Return a choice without the values that its schedule and components do not read."""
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
    if isinstance(entry, list):
        choices = [convert(hint, choice, where) for choice in entry]
        return [choice for number, choice in enumerate(choices) if choice not in choices[:number]]
    low, high = (convert(hint, entry[end], f"{where}.{end}") for end in ("low", "high"))
    log = convert(bool, entry.get("log", False), f"{where}.log")
    if {type(low), type(high)} - {int, float} or low >= high:
        raise UserError(f"{where} needs numbers with low below high, not {low} and {high}.")
    if log and low <= 0:
        raise UserError(f"{where} needs low above 0 on a log scale, not {low}.")
    return Range(low, high, log)
