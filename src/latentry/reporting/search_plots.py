"""What a search found: each param's effect, and rate against distortion."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from latentry.evaluation.selection import Rule
from latentry.record import show
from latentry.reporting.charts import BLUE, GREY, ORANGE, TERM_NAMES, chart

MOST_LABELS = 12


def searched(trials: pd.DataFrame) -> list[str]:
    """The params that differ between trials."""
    return [name for name in trials.columns if "." in name and trials[name].nunique(dropna=False) > 1]


def effect(path: Path, trials: pd.DataFrame, name: str, rule: Rule) -> None:
    with chart(path, name, f"validation {TERM_NAMES[rule.metric]}", height=3) as axes:
        values = sorted(trials[name].dropna().unique().tolist())
        if len(values) <= 8:
            x = trials[name].map(dict(zip(values, range(len(values)), strict=True)))
            axes.set_xticks(range(len(values)), [show(v) for v in values])
            axes.set_xlim(-0.5, len(values) - 0.5)
        else:
            x = trials[name]
            axes.set_xscale("log" if 0 < 10 * values[0] < values[-1] else "linear")
        won = trials["winner"] == 1
        axes.scatter(x[~won], trials[rule.metric][~won], color=BLUE, alpha=0.7)
        axes.scatter(x[won], trials[rule.metric][won], color=ORANGE, marker="*", s=140)


def pareto(rate: np.ndarray, distortion: np.ndarray) -> list[int]:
    """The points that no other beats in both, by rising rate."""
    front: list[int] = []
    for point in np.lexsort((distortion, rate)):
        if not front or distortion[point] < distortion[front[-1]]:
            front.append(int(point))
    return front


def by_choice(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each choice of params, with the mean and the standard deviation over its seeds."""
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
