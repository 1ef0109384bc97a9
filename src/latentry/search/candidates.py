"""What the default search tries. It is all chosen beforehand, so the order in which trials finish cannot matter."""

import itertools
import math
import random
from typing import Any

from latentry.config.components import components
from latentry.config.schema import Params
from latentry.config.space import Range, Space, starting_values
from latentry.config.validation import hints
from latentry.errors import UserError

Choice = dict[str, Any]


def candidates(params: Params, space: Space) -> list[Choice]:
    """The untuned params, then up to `tune.trials` in all: the whole grid if it fits, else an even spread."""
    first, count = starting_values(params, space), params.tune.trials
    lists = {name: values for name, values in space.items() if isinstance(values, list)}
    wanted = [
        first,
        *(first | {"objective.beta": beta} for beta in params.tune.show_betas if "objective.beta" in space),
    ]
    if len(lists) == len(space) and math.prod(map(len, lists.values())) <= count:
        count += 1  # the whole grid, even if the untuned params lie outside it
        drawn = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    else:
        rng = random.Random(params.seed)
        drawn = (choice for _ in range(20) for choice in _latin_hypercube(space, max(count - 1, 1), rng))
    chosen: dict[str, Choice] = {}
    for choice in itertools.chain(wanted, drawn):
        chosen.setdefault(_effect(params, choice), choice)
        if len(chosen) == count:
            break
    return list(chosen.values())


def _latin_hypercube(space: Space, count: int, rng: random.Random) -> list[Choice]:
    """`count` choices in which each param's values are spread evenly."""
    columns = []
    for values in space.values():
        shares = [(slot + rng.random()) / count for slot in rng.sample(range(count), count)]
        columns.append([values.at(s) if isinstance(values, Range) else values[int(s * len(values))] for s in shares])
    return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]


def _effect(params: Params, choice: Choice) -> str:
    """A choice without the values that its schedule and components do not read, so that no run is made twice."""
    try:
        params = params.replace(choice)
    except UserError:  # its trial fails with this message
        return repr(choice)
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
    return repr([value if read.get(name) else None for name, value in choice.items()])
