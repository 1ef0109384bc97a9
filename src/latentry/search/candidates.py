"""Choose what a search tries first. It is all chosen beforehand, so the order in which trials finish cannot matter."""

import itertools
import math
import random
from typing import Any

from latentry.config.schema import Params
from latentry.config.space import Range, Space, starting_values, used

Choice = dict[str, Any]


def always_tried(params: Params, space: Space) -> list[Choice]:
    """Return the starting params, and those with each other beta that the report shows."""
    first = starting_values(params, space)
    betas = dict.fromkeys(params.tune.show_betas if "objective.beta" in space else ())
    return [first, *(first | {"objective.beta": beta} for beta in betas if beta != params.objective.beta)]


def candidates(params: Params, space: Space, count: int) -> list[Choice]:
    """Return the choices that are always tried, then up to `count` in all: the whole grid if it fits, else a sample."""
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    if len(lists) == len(space) and math.prod(map(len, lists.values())) <= count:
        count += 1  # the whole grid, even if the untuned params lie outside it
        drawn = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    else:
        rng = random.Random(params.seed)
        drawn = (choice for _ in range(20) for choice in _latin_hypercube(space, max(count - 1, 1), rng))
    chosen: dict[str, Choice] = {}
    seen = set()
    for choice in itertools.chain(always_tried(params, space), drawn):
        if repr(choice) not in seen:  # values that it does not use are left out, so that no run is made twice
            seen.add(repr(choice))
            chosen.setdefault(repr(used(params, choice)), choice)
        if len(chosen) == count:
            break
    return list(chosen.values())


def _latin_hypercube(space: Space, count: int, rng: random.Random) -> list[Choice]:
    """Return `count` choices in which each param's values are spread evenly."""
    columns = []
    for values in space.values():
        shares = [(slot + rng.random()) / count for slot in rng.sample(range(count), count)]
        columns.append([values.at(s) if isinstance(values, Range) else values[int(s * len(values))] for s in shares])
    return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
