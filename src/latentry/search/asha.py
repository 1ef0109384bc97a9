"""Asynchronous successive halving (Li et al. 2020), for trials whose KL warm-ups differ."""

import statistics
from typing import Any

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

RUNGS = (0.2, 0.4, 0.8)  # shares of a trial


class WarmupASHA(FIFOScheduler):
    """At each rung after its warm-up, a trial stops if it is worse than the median of those that got there before.

    It is compared only with trials whose warm-ups ended between the same two rungs, and never at its last epoch.
    Trial 0 always runs to its end, since a gain is measured against it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.scores: dict[tuple[float, float], dict[str, float]] = {}

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if "failure" in result or result["progress"] >= 1:
            return self.CONTINUE
        if not (passed := [rung for rung in RUNGS if result["warm"] < rung <= result["progress"]]):
            return self.CONTINUE
        scores = self.scores.setdefault((passed[0], passed[-1]), {})
        if trial.trial_id in scores:
            return self.CONTINUE
        worse = bool(scores) and result["score"] > statistics.median(scores.values())
        scores[trial.trial_id] = result["score"]
        return self.STOP if worse and trial.config["number"] else self.CONTINUE
