"""Show what each way of searching finds, against a grid that was trained in full.

The grid's runs have seed 0 and the searches seeds 1 to 3, so no search sees the run by which its choice is judged.
Arguments, if any, name the data sets.
"""

import math
import sys
from statistics import fmean

import pandas as pd
from search_replay import replay
from search_runs import GRID, SETS, SETTINGS, params_of, run

from latentry.search.outcome import by_choice

SEEDS = (1, 2, 3)
QUARTER = 8.9  # training runs: 9 is a quarter of the grid, and a trial's steps are rounded up
HALVING = {"tune.trials": "auto", "tune.search": "halving", "tune.share": None}
RELEASED = {"tune.trials": 4, "tune.search": "random", "tune.share": 0.4}
POOR = SETTINGS[0] | {"model.latent_size": 2, "objective.beta": 4.0, "train.learning_rate": 6e-4}


def truth(data, setting):
    return run(data, setting)["neg_elbo"]


def search(data, changes, released=False):
    """Over the seeds: the mean negative ELBO of the chosen setting's full run, and the mean cost in full runs."""
    found, costs = [], []
    for seed in SEEDS:
        params = params_of(data).replace(changes | {"seed": seed}).model_copy(update={"space": GRID})
        trials, outcome = replay(params, lambda *trial: run(data, *trial))
        winner = by_choice(trials)[0] if released else outcome.winner  # 0.2.0 took the best, however small its lead
        found.append(truth(data, winner[0].choice))
        costs.append(sum(trial.results["validation_updates"] for trial in trials) / run(data, SETTINGS[0])["updates"])
    return fmean(found), fmean(costs)


def random_search(data, count):
    """The exact expectation for the start and `count - 1` other settings, each run in full. It sees the grid itself."""
    start, *others = (truth(data, setting) for setting in SETTINGS)
    chances = [math.comb(len(others) - 1 - rank, count - 2) for rank in range(len(others))]
    return fmean([min(start, value) for value in sorted(others)], chances), count


def column(data):
    grid = pd.DataFrame(SETTINGS).assign(full=[truth(data, setting) for setting in SETTINGS])
    best, poor = grid["full"].min(), truth(data, POOR)

    def above(value, cost=0):
        return f"{value / best - 1:z.2%}" + (f" ({cost:.1f})" if cost else "")

    def recovered(value, cost):
        return f"{(poor - value) / (poor - best):.0%} ({cost:.1f})"

    cells = {
        "Core-seconds of a full run": f"{fmean(run(data, setting)['core_seconds'] for setting in SETTINGS):.1f}",
        "The grid's best negative ELBO": f"{best:.2f}",
        "Settings within 0.5% of it, of 36": str((grid["full"] <= 1.005 * best).sum()),
        "Above the best: no search": above(grid["full"][0]),
        f"Halving, `tune.budget: {QUARTER}`": above(*search(data, HALVING | {"tune.budget": QUARTER})),
        "Random search of full runs": above(*random_search(data, 9)),
        "Halving, default budget": above(*search(data, HALVING)),
        "The search of 0.2.0": above(*search(data, RELEASED, released=True)),
        "Gap recovered from a poor start, default budget": recovered(*search(data, HALVING | POOR)),
    }
    for label, share in (("a ninth", 1 / 9), ("a third", 1 / 3)):
        short = pd.Series([run(data, setting, share, SEEDS[0])["neg_elbo"] for setting in SETTINGS])
        cells[f"Rank correlation with full runs at {label}"] = f"{short.corr(grid['full'], 'spearman'):.2f}"
        flattered = grid["full"].rank() - short.rank()
        gains = [flattered[grid[name] == min(GRID[name])].mean() for name in ("model.latent_size", "objective.beta")]
        cells[f"Places gained at {label} by the least latent size, and beta"] = "{:+.1f}, {:+.1f}".format(*gains)
    return cells


if __name__ == "__main__":
    columns = {data: column(data) for data in sys.argv[1:] or SETS}
    print("| | " + " | ".join(columns) + " |\n|---|" + "--:|" * len(columns))
    for label in next(iter(columns.values())):
        print(f"| {label} | " + " | ".join(cells[label] for cells in columns.values()) + " |")
