"""Successive halving: how a budget is spent, and which choices go on to longer trials.

Each rung waits for the one before it, so no decision depends on which trial ends first. A trial is a whole run with
its schedules scaled to its length, since a run cannot be judged during its KL warm-up.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from latentry.config.schema import Tune

FACTOR = 3  # by which each rung's trials are longer
SHORTEST = 1 / 9  # of the final run. Only a budget too small for two rungs goes below it
FULL_LENGTH_FROM, THIRD_FROM = 6, 1.5  # the budgets that pay for a last rung of that length
LAST_RUNG, MIDDLE_RUNG = 0.45, 0.4  # of the budget, and of what the last rung leaves
TRIALS_PER_REPEAT = 4  # of the last rung's trials, one in so many is a finalist with another seed
# A short trial favours small latents, a small beta and a high learning rate. These are the other directions.
SLOWER = {"model.latent_size": 1, "objective.beta": 1, "train.learning_rate": -1}
SLACK = 1e-9


@dataclass(frozen=True)
class Rung:
    share: float  # a trial's length, as a share of the final run
    choices: int
    seeds: int = 1
    repeats: int = 0  # further trials of the best choice and the starting params, which measure the seed noise

    @property
    def trials(self) -> int:
        return self.choices * self.seeds + self.repeats


def rungs(tune: Tune, available: int, kept: int) -> list[Rung]:
    """Plan the rungs for `available` choices, of which `kept` are in the first and last rung whatever they score."""
    budget = tune.budget
    top = tune.share or (1.0 if budget >= FULL_LENGTH_FROM else min(budget / THIRD_FROM, 1) / FACTOR)
    units = budget / top + SLACK  # in trials of the last rung
    available = min(available, available if tune.trials == "auto" else max(tune.trials, kept))

    def last(trials: int) -> Rung:
        repeats = trials // TRIALS_PER_REPEAT if tune.seeds == 1 else 0
        return Rung(top, min(max((trials - repeats) // tune.seeds, kept + 1), available), tune.seeds, repeats)

    if available <= kept + 1 or available * tune.seeds <= units:
        spare = min(int(units) - available, 4) if tune.seeds == 1 and available > 1 else 0
        return [Rung(top, available, tune.seeds, max(spare, 0))]
    final = last(int(LAST_RUNG * units))
    left, middle = units - final.trials, []
    if top / FACTOR**2 >= SHORTEST - SLACK and (count := int(MIDDLE_RUNG * left * FACTOR)) >= final.choices:
        middle = [Rung(top / FACTOR, count)] if count < available else []
        left -= sum(rung.choices for rung in middle) / FACTOR
    shorter = FACTOR ** (1 + len(middle))
    wanted = available if tune.trials != "auto" else max(int(left * shorter), final.choices + 1)
    first = Rung(top / shorter, min(wanted, available))
    if (spare := math.floor(left - first.choices / shorter)) > 0:  # a small space leaves more for the last rung
        final = last(final.trials + spare)
    return [first, *middle, final]


def advance(ranked: list[dict[str, Any]], places: int) -> list[dict[str, Any]]:
    """Pick the choices that go on to the next rung, from those of this one, which are `ranked` best first.

    Every second place goes to the best choice that is slower to learn than all before it, by each param of SLOWER in
    turn. A param by which no choice is slower gives its turn to the next.
    """
    chosen: list[dict[str, Any]] = []
    waiting, turns = list(ranked), deque(name for name in SLOWER if ranked and name in ranked[0])
    while waiting and len(chosen) < places:
        slower = []
        for _ in range(len(turns) if len(chosen) % 2 else 0):
            name = turns[0]
            turns.rotate(-1)
            slowest = max(SLOWER[name] * choice[name] for choice in chosen)
            if slower := [choice for choice in waiting if SLOWER[name] * choice[name] > slowest]:
                break
        chosen.append((slower or waiting)[0])
        waiting.remove(chosen[-1])
    return chosen
