"""Plot what a search found: its trials' curves, each param's effect, and rate against distortion."""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from latentry.config.space import SECTIONS
from latentry.evaluation.selection import Rule
from latentry.record import Record, show
from latentry.reporting.charts import BLUE, GREY, ORANGE, chart

MOST_LABELS = 12
Used = dict[str, Any]  # the searched values that a trial's schedule and components read


def searched(trials: pd.DataFrame) -> list[str]:
    """Return the params that differ between trials."""
    return [name for name in trials.columns if name.startswith(SECTIONS) and trials[name].nunique(dropna=False) > 1]


def curves(path: Path, trials: Sequence[Record], winners: Collection[str], rule: Rule) -> None:
    """Plot each trial's validation metric, up to where it stopped. `winners` are keys."""
    ends = []
    with chart(path, "share of the final run", f"validation {rule.label}", height=3.8) as axes:
        for trial in (trial for trial in trials if trial.curves):
            x = [trial.params["tune.share"] * epoch["progress"] for epoch in trial.curves]
            y = [epoch[f"validation_{rule.metric}"] for epoch in trial.curves]
            colour = ORANGE if trial.key in winners else BLUE if trial.choice == trials[0].choice else GREY
            marker = "x" if trial.status == "FAILED" else "o"
            axes.plot(
                x, y, color=colour, lw=1, marker=marker, ms=4, markevery=[len(x) - 1], zorder=2 + (colour != GREY)
            )
            ends.append(y[-1])
        if (span := np.ptp(ends)) > 0:  # the first epochs would flatten all the rest
            below, above = (0.5, 0.08) if rule.higher_is_better else (0.08, 0.5)
            axes.set_ylim(min(ends) - below * span, max(ends) + above * span)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        labels = {ORANGE: "winner", BLUE: "start", GREY: "others"}
        drawn = {line.get_color() for line in axes.lines}
        keys = [Line2D([], [], color=colour, label=label) for colour, label in labels.items() if colour in drawn]
        axes.figure.legend(handles=keys, loc="outside upper center", ncols=3, fontsize=9)


def pairs(trials: Sequence[tuple[Record, Used]], name: str) -> list[tuple[Record, Record]]:
    """Pair the longest trials that use `name` and differ in it alone, each with those at the next value."""
    found = []
    using = [(trial, used) for trial, used in trials if name in used and trial.status == "FINISHED"]
    using = [(trial, used) for trial, used in using if trial.curves[-1]["progress"] == 1]
    for one, ours in using:
        alike = [
            other
            for other, theirs in using
            if _order(theirs[name]) > _order(ours[name])
            and all(one.params[key] == other.params[key] for key in ("seed", "tune.share"))
            and all(ours[key] == theirs[key] for key in ours.keys() & theirs.keys() - {name})
        ]
        nearest = min((_order(other.choice[name]) for other in alike), default=None)
        found += [(one, other) for other in alike if _order(other.choice[name]) == nearest]
    longest = max((one.params["tune.share"] for one, _ in found), default=0)
    return [(one, other) for one, other in found if one.params["tune.share"] == longest]


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (math.inf, str(value))


def effect(path: Path, matched: Sequence[tuple[Record, Record]], name: str, rule: Rule) -> None:
    values = sorted({show(t.choice[name]): t.choice[name] for pair in matched for t in pair}.values(), key=_order)
    with chart(path, name, f"validation {rule.label}", height=3) as axes:
        for pair in matched:
            x = [values.index(trial.choice[name]) for trial in pair]
            axes.plot(x, [trial.results[f"validation_{rule.metric}"] for trial in pair], "o-", color=BLUE, alpha=0.7)
        step = math.ceil(len(values) / 8)
        axes.set_xticks(range(0, len(values), step), [show(value) for value in values[::step]])
        axes.set_xlim(-0.5, len(values) - 0.5)


def pareto(rate: np.ndarray, distortion: np.ndarray) -> list[int]:
    """Return the points that no other beats in both, by rising rate."""
    front: list[int] = []
    for point in np.lexsort((distortion, rate)):
        if not front or distortion[point] < distortion[front[-1]]:
            front.append(int(point))
    return front


def by_choice(trials: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each choice of params, with the mean and the standard deviation over its seeds."""
    figures: Any = {
        f"{term}{suffix}": (term, how)
        for term in ("kl", "reconstruction", "neg_elbo")
        for suffix, how in (("", "mean"), ("_std", "std"))
    }
    names = list(dict.fromkeys(["objective.beta", *searched(trials)]))
    groups = trials.groupby(names, dropna=False)
    return groups.agg(seeds=("seed", "size"), **figures, active_units=("active_units", "mean")).reset_index()


def rate_distortion(path: Path, trials: pd.DataFrame, rule: Rule) -> None:
    choices = by_choice(trials)
    rate, distortion = choices["kl"].to_numpy(), choices["reconstruction"].to_numpy()
    front = pareto(rate, distortion)
    with chart(path, "rate: KL, nats", "distortion: reconstruction, nats", height=3.8) as axes:
        axes.plot(rate[front], distortion[front], color=GREY, label="Pareto front", zorder=1)
        spread = (
            {"xerr": choices["kl_std"], "yerr": choices["reconstruction_std"]} if choices["seeds"].max() > 1 else {}
        )
        label = "mean ± s.d. over seeds" if spread else "trial"
        axes.errorbar(rate, distortion, fmt="o", markersize=4, color=BLUE, capsize=3, label=label, **spread)
        labelled = choices.iloc[front].drop_duplicates("objective.beta")
        for _, row in labelled.iterrows() if len(labelled) <= MOST_LABELS else ():
            place = (row["kl"], row["reconstruction"])
            axes.annotate(f"β {row['objective.beta']:g}", place, (5, 5), textcoords="offset points", fontsize=9)
        if rule.kl_budget is not None:
            axes.axvline(rule.kl_budget, color=ORANGE, linestyle=":", label="KL budget")
        if rate.max() > 10 * rate.min() > 0:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(0.12)
        axes.figure.legend(loc="outside upper center", ncols=3, fontsize=9)
