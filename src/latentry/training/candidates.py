"""What the default search tries. It is all drawn beforehand, so the order in which trials finish cannot matter."""

import itertools
import math
import random
from typing import Any

from latentry.params.schema import Params
from latentry.params.space import Range, Space

Choice = dict[str, Any]


def untuned(params: Params, space: Space) -> Choice:
    values = params.flat()
    return {name: values[name] for name in space}


def candidates(params: Params, space: Space) -> list[Choice]:
    """The untuned params, then up to `tune.trials` in all: the whole grid if it fits, else evenly spread draws."""
    first, count = untuned(params, space), params.tune.trials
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
    chosen: dict[tuple[Any, ...], Choice] = {}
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


def _effect(params: Params, choice: Choice) -> tuple[Any, ...]:
    """A choice without the values that its schedule and parts do not read, so that no run is made twice."""
    values = params.flat("model", "objective") | choice
    posterior, prior, schedule = (values[name] for name in ("model.posterior", "model.prior", "objective.schedule"))
    flow, weighted = posterior == "iaf" or prior == "flow", posterior != "codebook"
    read = {
        **dict.fromkeys(("objective.beta", "objective.schedule", "objective.free_bits"), weighted),
        "objective.warmup": weighted and schedule != "constant",
        "objective.cycles": weighted and schedule == "cyclical",
        "objective.commitment": posterior == "codebook",
        "objective.temperature": posterior == "categorical" and values["objective.estimator"] == "pathwise",
        "model.classes": posterior in ("categorical", "codebook"),
        "model.pseudo_inputs": prior == "vamp",
        "model.flow_steps": flow,
        "model.latent_width": flow or prior == "autoregressive" or values["model.hierarchy"] > 1,
        "model.pixelcnn_width": values["model.pixelcnn"],
    }
    return tuple(value if read.get(name, True) else None for name, value in choice.items())
