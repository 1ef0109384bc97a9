"""A list or a range in a param's own place: its first entry becomes the param, and the whole goes to `tune.space`."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from latentry.config.components import known_options
from latentry.config.schema import NonNegative, Params
from latentry.config.validation import convert, flatten, hints, validated
from latentry.errors import UserError

SECTIONS = ("objective", "model", "train")
ENDS = {"start": "its first trial's value", "low": "a low end", "high": "a high end"}


def with_lists_searched(values: Any) -> Params:
    """Params from plain values. If `tune.space` has choices of its own, they replace all the lists."""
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
        params = validated(Params, values)
        options = {}
        with contextlib.suppress(UserError):  # the check of the components reports it
            options = known_options(params)
        take({name: option.hint for name, (option, _) in options.items()})
    params = validated(Params, values)
    explicit = dict(flatten(params.tune.space))
    if any(entry is not None for entry in explicit.values()):
        return params
    return params.replace({f"tune.space.{name}": space[name] for name in several if name in space.keys() - explicit})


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
