"""Schedules, as pure functions of progress: the share of the run done once the current step ends, in (0, 1]."""

import math

from latentry.config.schema import Objective, Train

LEARNING_RATE_WARMUP = 0.03


def kl_weight(objective: Objective, progress: float) -> float:
    """Return the weight on the KL term, which rises from 0 to beta over `warmup` of the run, or of each cycle."""
    if objective.schedule == "constant" or progress > warmup_end(objective):
        return objective.beta
    if objective.schedule == "cyclical":
        progress = progress * objective.cycles % 1 or float(progress > 0)
    ramp = min(progress / objective.warmup, 1.0) if objective.warmup else 1.0
    if objective.schedule == "sigmoid":
        ramp = 0.5 + 0.5 * math.tanh(6 * (ramp - 0.5)) / math.tanh(3)
    return objective.beta * ramp


def warmup_end(objective: Objective) -> float:
    """Return the progress after which the weight stays at beta. It is always below 1."""
    if objective.schedule == "constant" or objective.warmup == 0:
        return 0.0
    cycles = objective.cycles if objective.schedule == "cyclical" else 1
    return (cycles - 1 + objective.warmup) / cycles


def learning_rate(train: Train, step: int, steps: int) -> float:
    """Return the learning rate of step `step` (from 1) of `steps`. `linear` rises briefly, then falls towards 0."""
    if train.rate_schedule == "constant":
        return train.learning_rate
    rise = math.ceil(LEARNING_RATE_WARMUP * steps)
    return train.learning_rate * min(step / rise, (steps + 1 - step) / (steps + 1 - rise))
