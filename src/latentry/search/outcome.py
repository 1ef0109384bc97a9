"""Decide whether a search found a gain. The starting params stay unless a choice beats them by more than the noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from latentry.errors import UserError
from latentry.evaluation.gate import TOLERANCES
from latentry.evaluation.selection import Rule
from latentry.record import Record, describe
from latentry.search.candidates import Choice

# The standard deviation over seeds, as a share of the metric: the quickstart's for nats, and for samples that of
# `folder`'s short runs in benchmarks/search_samples.py.
RECORDED_NOISE = dict.fromkeys(TOLERANCES, 0.0037) | {"sample_kid": 0.1}


@dataclass(frozen=True)
class SearchDecision:
    winner: list[Record]  # its longest trials, one for each seed
    gain: float  # of the best other choice over the starting params. NaN if they do not compare in the metric
    lasting_gain: float  # what is left of that at the final run's length
    std: float  # of one trial's metric over seeds
    measured: bool  # whether that is from repeated seeds
    error: float  # the standard error of the gain

    def words(self, rule: Rule, start: Choice) -> str:
        choice, share = self.winner[0].choice, self.winner[0].params["tune.share"]
        if math.isnan(self.gain) and choice == start:
            return "kept the starting params"
        if math.isnan(self.gain):
            return f"chose {describe(choice)}, since the starting params failed or were ruled out"
        kind, source = "seed noise", "measured" if self.measured else "as recorded"
        if not self.measured and rule.metric not in RECORDED_NOISE:
            kind, source = "noise", "the paired error over images"
        noise = f"± {rule.format(self.error)}, {source}"
        gain = f"{rule.format(self.gain)} in {rule.label}" + (f" at {share:.0%} of a run" if share < 1 else "")
        if choice != start:
            return f"gained {gain} ({kind} {noise}) with {describe(choice)}"
        if self.gain > self.error:
            return f"found no gain that lasts: a lead of {gain} shrinks as trials lengthen. The starting params stay"
        return f"found no gain beyond {kind} ({noise}). The starting params stay"


def by_choice(trials: Sequence[Record]) -> list[list[Record]]:
    """Group trials by choice, best mean score first. A tie goes to the earlier, and a failed choice is left out."""
    groups: dict[str, dict[int, Record]] = {}
    for trial in trials:  # Optuna can suggest a choice again, and with the same seed that is no second measurement
        groups.setdefault(repr(sorted(trial.choice.items())), {}).setdefault(trial.params["seed"], trial)
    whole = [[*group.values()] for group in groups.values() if all(t.status == "FINISHED" for t in group.values())]
    return sorted(whole, key=lambda group: statistics.fmean(trial.results["score"] for trial in group))


def values(trials: Sequence[Record], rule: Rule) -> list[float]:
    return [trial.results[f"validation_{rule.metric}"] for trial in trials]


def _validation(trial: Record) -> dict[str, float]:
    return {name.removeprefix("validation_"): value for name, value in trial.results.items()}


def _paired_error(one: Record, other: Record) -> float:
    """Return the standard error, over validation images, of the difference between two trials' best epochs."""
    best = (
        next(epoch for epoch in trial.curves[::-1] if epoch["score"] == trial.results["score"])
        for trial in (one, other)
    )
    differences = [a - b for a, b in zip(*(epoch["group_means"] for epoch in best), strict=True)]
    return statistics.stdev(differences) / math.sqrt(len(differences)) if len(differences) > 1 else 0.0


def decide(trials: Sequence[Record], rule: Rule) -> SearchDecision:
    """Pick the winner from all of a search's trials, of which the first has the starting params."""
    first, start = trials[0].params["tune.share"], trials[0].choice
    last = max(trial.params["tune.share"] for trial in trials)
    if not (ranked := by_choice([trial for trial in trials if trial.params["tune.share"] == last])):
        cause = next(trial.tags["error"] for trial in trials if "error" in trial.tags)
        raise UserError(f"Every choice that the search tried failed. The first: {cause}")
    ours = next((group for group in ranked if group[0].choice == start), [])
    theirs = next((group for group in ranked if group[0].choice != start), [])
    if not (ours and theirs) or not all(rule.allows(_validation(trial)) for trial in ours + theirs):
        return SearchDecision(ranked[0], math.nan, math.nan, math.nan, False, math.nan)

    def lead(ours: Sequence[Record], theirs: Sequence[Record]) -> float:
        return rule.sign * (statistics.fmean(values(ours, rule)) - statistics.fmean(values(theirs, rule)))

    gain = lasting = lead(ours, theirs)
    short = by_choice([t for t in trials if t.params["tune.share"] == first and t.choice in (start, theirs[0].choice)])
    if first < last and len(short) == 2:
        # A lead that comes from learning early fades. It is taken to be linear in 1 / length.
        early = lead(*sorted(short, key=lambda group: group[0].choice != start))
        lasting = min(gain, gain - (early - gain) * (1 / last - 1) / (1 / first - 1 / last))
    if freedom := len(ours) + len(theirs) - 2:
        squares = sum(len(group) * statistics.pvariance(values(group, rule)) for group in (ours, theirs))
        std = math.sqrt(squares / freedom)
    elif rule.metric in RECORDED_NOISE:
        std = RECORDED_NOISE[rule.metric] * abs(values(ours, rule)[0])
    else:
        std = _paired_error(ours[0], theirs[0]) / math.sqrt(2)
    error = std * math.sqrt(1 / len(ours) + 1 / len(theirs))
    return SearchDecision(theirs if lasting > error else ours, gain, lasting, std, freedom > 0, error)
