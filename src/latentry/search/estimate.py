"""Estimate what a search will cost, before its first trial."""

import contextlib
import math
import time

import torch

from latentry.cluster.session import Inputs
from latentry.search.halving import SLACK
from latentry.search.history import TrialHistory
from latentry.training.devices import cuda_flags
from latentry.training.plan import length
from latentry.training.vae_run import VaeRun

TIMED_STEPS = 3


def announcement(inputs: Inputs, history: TrialHistory, at_once: int) -> str:
    """Say how many trials will run and how long they may take. `at_once` is how many run together."""
    params, rungs, cost = inputs.params, history.rungs, history.planned_cost
    lengths = ", then ".join(f"{rung.trials} at {rung.share:.0%}" for rung in rungs)
    text = (
        f"The search runs up to {lengths.replace(' at ', ' trials at ', 1)} of a run: {cost:.3g} training runs in all"
    )
    if cost > params.tune.budget + SLACK and params.tune.search == "halving":
        text += ", which is the least that the other tune params allow"
    if history.cost:
        return f"{text}, of which {history.cost:.3g} are done."
    with contextlib.suppress(Exception):  # whatever is wrong with the starting params, their trial reports it
        if params.train.device != "cpu":  # trials that share a card take turns on it
            at_once = min(at_once, math.ceil(at_once * params.cluster.gpus_per_trial))
        runs = sum(rung.share * math.ceil(rung.trials / at_once) for rung in rungs)
        text += f", about {duration(runs * _seconds_of_a_run(inputs))} of updates at this machine's speed"
    torch.cuda.empty_cache()
    return f"{text}."


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def _seconds_of_a_run(inputs: Inputs) -> float:
    """Estimate the time of a whole run's updates from the quickest of a few steps, with every loss term on."""
    torch.set_num_threads(inputs.params.cluster.cpus_per_trial)
    run = VaeRun.on(inputs.params, inputs.data, train=inputs.data.split("train") | inputs.precomputed)
    plan, times = run.loops[0].plan, []
    chosen = torch.arange(plan.batch_size) % length(plan.data)
    examples = {name: rows[chosen].to(plan.device) for name, rows in plan.data.items()}
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        with cuda_flags(plan.tf32):
            plan.step(plan.batch(examples, torch.Generator(plan.device)))
        plan.take_sums()
        times.append(time.perf_counter() - start)
    return run.steps * min(times)
