"""The search space: for each searched param, a list of choices or a range."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentry.errors import UserError
from latentry.params.schema import Params
from latentry.params.typed import convert, leaves, unknown

SECTIONS = ("model.", "objective.", "train.")
NOT_SEARCHED = ("train.device", "train.cuda_graph", "train.workers")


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


def read_space(params: Params) -> Space:
    """`tune.space` by dotted name, each value checked as the param itself is. A null entry is not searched."""
    hints = {name: hint for name, hint in leaves(Params).items() if name.startswith(SECTIONS)}
    space: Space = {}
    for name, entry in _entries(params.tune.space):
        if name in NOT_SEARCHED or not name.startswith(SECTIONS):
            raise UserError(f"tune.space cannot search {name}. It takes model, objective and train params.")
        if name not in hints:
            raise unknown(f"tune.space.{name}", [f"tune.space.{known}" for known in hints])
        space[name] = _dimension(entry, hints[name], f"tune.space.{name}")
    return space


def _entries(space: Mapping[str, Any]) -> list[tuple[str, Any]]:
    entries = []
    for key, value in space.items():
        if "." in str(key):
            # `dvc exp run -S` cannot reach a key with a dot in it, so that param could never be pinned.
            raise UserError("tune.space.{0}.{1} must be nested: `{1}:` under `{0}:`.".format(*key.split(".")))
        entries += [(f"{key}.{name}", v) for name, v in value.items()] if isinstance(value, Mapping) else [(key, value)]
    return [(str(name), entry) for name, entry in entries if entry is not None]


def _dimension(entry: Any, hint: Any, where: str) -> list[Any] | Range:
    if isinstance(entry, list | tuple) and entry:
        return list(dict.fromkeys(convert(hint, choice, where) for choice in entry))
    if not isinstance(entry, Mapping) or set(entry) - {"log"} != {"low", "high"}:
        raise UserError(f"{where} must be a list of choices, a range such as {{low: 1, high: 4, log: true}}, or null.")
    low, high = (convert(hint, entry[end], f"{where}.{end}") for end in ("low", "high"))
    log = convert(bool, entry.get("log", False), f"{where}.log")
    if {type(low), type(high)} - {int, float} or low >= high or (log and low <= 0):
        raise UserError(f"{where} needs numbers with low below high, and low above 0 on a log scale.")
    return Range(low, high, log)
